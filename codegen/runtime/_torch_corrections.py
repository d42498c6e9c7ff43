"""The uses of torch's private API that only a correction of an op's own fake needs."""

from collections.abc import Callable
from typing import Any, cast

import torch

from ._torch import _checked, _private, _registered, has_fake, has_own_fake, pytree


@_checked
def own_fake(name: str) -> Callable[..., Any] | None:
    """Returns the op's present fake, in Python or C++, as a function; None if it has none."""
    if has_own_fake(name):
        return cast(Callable[..., Any], _registered(name).fake_impl.kernel)
    if not has_fake(name):
        return None
    kernel: Any = torch.library.get_kernel(name, "Meta")
    keys = _private("_C.DispatchKeySet")(_private("_C.DispatchKey").Meta)

    def run(*args: Any, **kwargs: Any) -> Any:
        given = pytree.tree_leaves((args, kwargs))
        device = next((v.device for v in given if isinstance(v, torch.Tensor)), "meta")
        # Under a mode, or for a fake tensor, torch would call the latest kernel in Python.
        with _private("utils._python_dispatch._disable_current_modes")():
            args, kwargs = _blank_on("meta", (args, kwargs))
            results = kernel.call_boxed(keys, *args, **kwargs)
        return _blank_on(device, results)

    return run


def _blank_on(device: Any, values: Any) -> Any:
    def blank(t: torch.Tensor) -> torch.Tensor:
        return torch.empty_strided(t.shape, t.stride(), dtype=t.dtype, device=device)

    return pytree.tree_map_only(torch.Tensor, blank, values)
