"""Calls a function that takes the original's arguments where a graph calls a wrapper op."""

import inspect
from collections.abc import Callable
from typing import Any

from . import _torch, _torch_decomposition
from ._entry import RuntimeEntry, packed, split
from ._state import shared
from ._tensors import generator_state, with_copies, written_by


def as_wrapper_op(entry: RuntimeEntry, op: Any, function: Any) -> Callable[..., Any]:
    """Returns `function` with the arguments and results of `op`, a wrapper op of `entry`."""
    wrapper, main = entry.wrapper, _torch.find_op(entry.traced)
    copied = [] if op is main else written_by(main)

    def call(*values: Any) -> Any:
        args, kwargs = split(entry, with_copies(values, copied))
        results = entry.results(function(*args, **kwargs))
        if wrapper.random and wrapper.differentiable:
            results.append(generator_state(values))
        return packed(results)

    return call


def original_body(entry: RuntimeEntry, op: Any) -> Callable[..., Any] | None:
    """Returns the Python code that the wrapper op `op` calls, if a trace may run that."""
    wrapper = entry.wrapper
    # A decomposed program has no autocast region, and no ordered call.
    if wrapper.autocast or _torch.has_effects(entry.traced):
        return None
    if wrapper.function:
        body = shared().originals[wrapper.function]
    else:
        original = _torch.find_op(entry.name)
        body = _torch_decomposition.python_body(original, composite=False)
    return as_wrapper_op(entry, op, body) if inspect.isfunction(body) else None
