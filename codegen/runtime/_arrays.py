"""NumPy arrays at the edge of a wrapped function. Inside the op and the graph they are tensors."""

from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from . import _torch_routing


def as_tensor(array: Any) -> Any:
    """Returns the tensor of a real or traced array, or a list of them for a list."""
    if array is None or isinstance(array, (list, tuple)):
        return array and [as_tensor(each) for each in array]
    if torch.compiler.is_dynamo_compiling():
        return torch.from_numpy(array)
    if isinstance(array, _torch_routing.traced_array()):
        return array.tensor
    is_shareable = array.flags.writeable and min(array.strides, default=0) >= 0
    return torch.from_numpy(array if is_shareable else array.copy())


def as_array(tensor: Any) -> Any:
    """Returns the tensor as a real or traced array: the reverse of `as_tensor`."""
    if tensor is None or isinstance(tensor, (list, tuple)):
        return tensor and [as_array(each) for each in tensor]
    if torch.compiler.is_dynamo_compiling() or not _torch_routing.is_tracing():
        return tensor.detach().numpy()
    return _torch_routing.traced_array()(tensor)


class _Unwrapping(TorchFunctionMode):
    """Lets `torch.as_tensor` and `torch.tensor` take the placeholder of an array."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if args and isinstance(args[0], _torch_routing.traced_array()):
            tensor: Tensor = args[0].tensor
            if func is torch.tensor:
                func, tensor = torch.as_tensor, tensor.clone()
            args = (tensor, *args[1:])
        return func(*args, **(kwargs or {}))


def accepting_arrays(export: Callable[..., Any]) -> Callable[..., Any]:
    """Returns `export`, made so that `torch.from_numpy` takes a traced array in it.

    No mode sees that function, so it is replaced. Dynamo needs none of this.
    """
    from_numpy = torch.from_numpy

    def unwrapping(array: Any) -> Any:
        is_traced = isinstance(array, _torch_routing.traced_array())
        return array.tensor if is_traced else from_numpy(array)

    def run(*args: Any, **kwargs: Any) -> Any:
        if kwargs.get("strict"):
            return export(*args, **kwargs)
        _torch_routing.fill_dynamo_tables()
        with mock.patch.object(torch, "from_numpy", unwrapping), _Unwrapping():
            return export(*args, **kwargs)

    return run
