"""Tells real tensors from traced ones, and turns torch's modes off."""

import contextlib
from typing import Any

import torch

from codegen.evidence.comparison import ANY
from codegen.observe.private.lookup import (
    _C,
    _UNBACKED,
    SYMBOLIC,
    _FakeTensor,
    _FunctionalTensor,
    _modes,
    _table,
)
from codegen.observe.private.sizes import evaluated


def is_traced(tensor: torch.Tensor) -> bool:
    """Returns whether it is a fake, meta or functional tensor."""
    is_functional = isinstance(tensor, _FunctionalTensor) or torch._is_functional_tensor(tensor)
    return isinstance(tensor, _FakeTensor) or tensor.is_meta or bool(is_functional)


def has_data(tensor: torch.Tensor) -> bool:
    """Returns whether a kernel gets this very tensor, with its real data.

    It does not if the tensor is traced, or a subclass or a transform unwraps it.
    """
    is_wrapper = _C._dispatch_keys(tensor).has(_C.DispatchKey.Python)
    return not (
        is_wrapper or _C._functorch.is_functorch_wrapped_tensor(tensor) or is_traced(tensor)
    )


def real_value(value: Any) -> Any:
    """Returns a traced value's value in the example, or None if tracing has lost track of it."""
    if isinstance(value, SYMBOLIC):
        number = evaluated(value, _table(value.node.shape_env, *_UNBACKED))
        return None if number is ANY else number
    return value.real_tensor if isinstance(value, _FakeTensor) else value


outside_functions = _C.DisableTorchFunction


def outside_modes() -> Any:
    """Turns off dispatch modes and `__torch_function__` until the returned context exits."""
    stack = contextlib.ExitStack()
    stack.enter_context(_modes._disable_current_modes())
    stack.enter_context(outside_functions())
    return stack
