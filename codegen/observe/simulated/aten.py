"""True values from ATen's CUDA kernels, which the CPU's kernels compute on the same memory.

The kernels are replaced in the dispatcher. Unlike a mode, that reaches every thread and the inside
of a custom op, and tracing does not notice it.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, cast

import torch

from codegen.observe import private, values
from codegen.process import simulation

#: These launch nothing, or are about the device itself.
_LEFT_ALONE = ("empty", "resize_", "set_", "is_set_to", "is_pinned", "_pin_memory", "_efficient")
#: These choose a kernel for the device by themselves.
_ALSO = ("copy_", "convolution", "convolution_backward")


def install() -> None:
    """Replaces ATen's CUDA kernels by ones that compute their values on the CPU."""
    for name in (*private.cuda_ops_with_cpu_kernels(), *_ALSO):
        op = private.find_op(f"aten::{name}")
        if op is not None and not op.is_view and not name.startswith(_LEFT_ALONE):
            private.replace_cuda_kernel(name, functools.partial(_kernel, op))


def _kernel(op: Any, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    state, args = simulation.state(), _with_tensors(op, args)
    if state.rehearsing or (state.inside and state.launches):
        return original(*args, **kwargs)
    if not state.inside:
        with contextlib.suppress(RuntimeError, IndexError):
            return _on_host(op, args, kwargs)
    # In a probe, CUDA's own host code decides the metadata and what is rejected.
    state.rehearsing, state.interrupted = 1, 0
    try:
        results = original(*args, **kwargs)
    except RuntimeError:
        if not state.interrupted:
            raise
        state.rehearsing = 0
        return _on_host(op, args, kwargs)
    finally:
        state.rehearsing = 0
    try:
        _on_host(op, args, kwargs, values.tensors_in(results))
    except (RuntimeError, IndexError):
        state.launches += 1
    return results


def _with_tensors(op: Any, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """Wraps each bare number that is given for a Tensor, keeping its type promotion.

    A number that C++ has wrapped in a tensor reaches Python bare.
    """
    wrapped = [
        at for at in private.tensor_positions(op) if isinstance(args[at], (int, float, complex))
    ]
    if not wrapped:
        return args
    other, changed = (values.tensors_in(args) or [torch.empty(0, dtype=torch.bool)])[-1], [*args]
    for at in wrapped:
        dtype, widest = torch.result_type(other, args[at]), cast(torch.dtype, type(args[at]))
        exact = torch.tensor(args[at], dtype=widest, device="cpu")
        changed[at] = exact if torch.result_type(other, exact) == dtype else exact.to(dtype)
    return tuple(changed)


def _on_host(op: Any, args: Any, kwargs: Any, targets: list[torch.Tensor] | None = None) -> Any:
    """Runs the op on the CPU. Its results go into `targets`, or else into new device tensors."""
    given: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    def moved(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            alias = _alias(value)
            return given.setdefault(id(alias), (alias, value))[0]
        if isinstance(value, (list, tuple)):
            return [*map(moved, value)]
        is_device = isinstance(value, torch.device)
        return "cpu" if is_device else None if isinstance(value, torch.Generator) else value

    def back(result: Any) -> Any:
        if not isinstance(result, torch.Tensor):
            return type(result)(map(back, result)) if isinstance(result, (list, tuple)) else result
        target = targets.pop(0) if targets else None
        if id(result) in given:
            alias, original = given[id(result)]
            # A result given by `out` may have shrunk. To grow, it raises and is rehearsed.
            return original if alias.shape == original.shape else original.resize_(alias.shape)
        if target is None:
            target = torch.empty_like(result, device="cuda")
        _alias(target).copy_(result)
        return target

    with private.outside_functions():
        return back(op(*moved(args), **{name: moved(value) for name, value in kwargs.items()}))


def _alias(tensor: torch.Tensor) -> torch.Tensor:
    return private.on_cpu(tensor) if tensor.is_cuda else tensor
