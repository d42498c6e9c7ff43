"""The uses of torch's private API that only the kernels of wrapper ops need."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ._torch import _checked, _is_instance, _private, find_op, pytree, skip_frames


def is_checking_aliases() -> bool:
    """Whether the mode is active that checks custom ops in a compiled program's first run."""
    mode = _private("utils._python_dispatch._get_current_dispatch_mode")()
    module = "_functorch._aot_autograd.runtime_wrappers"
    return _is_instance(mode, module, "_AnalyzeCustomOpInputOutputMode")


def run_composite(op: Any, args: Any, kwargs: Any) -> Any:
    """Calls the op's `CompositeImplicitAutograd` kernel, and returns its results."""
    key = _private("_C.DispatchKey").CompositeImplicitAutograd
    return op._op_dk(key, *args, **kwargs)


@contextlib.contextmanager
def in_autocast(kind: str, dtype: torch.dtype | None) -> Iterator[None]:
    """Enters an autocast region of `dtype`, or turns autocast off for None.

    It also leaves every dispatch mode.

    Below a dispatch mode autocast is off, and a compiled program's first run has one.
    """
    with _private("utils._python_dispatch._disable_current_modes")():
        with torch.autocast(kind, dtype, dtype is not None):
            yield


def autocast_dtype(kind: str) -> torch.dtype | None:
    """Returns the dtype of the autocast region for this device type, or None.

    Strict export records a region without entering it, so recorded regions count too.
    """
    is_dynamo = torch.compiler.is_dynamo_compiling()
    stack = "overrides._get_current_function_mode_stack"
    modes: Any = () if is_dynamo else _private(stack)()
    nodes = [node for m in modes for node in getattr(m, "enter_autocast_nodes", ())]
    for device, dtype, is_on, *_ in (node.args for node in reversed(nodes)):
        if device == kind:
            return (dtype or torch.get_autocast_dtype(kind)) if is_on else None
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None


def below_autograd() -> Any:
    """Returns a context manager in which calls skip their autograd kernels."""
    return _private("_C._AutoDispatchBelowAutograd")()


@_checked
def dtypes_after_autocast(name: str, args: Any, kwargs: Any) -> list[torch.dtype]:
    """Returns the dtype of each tensor argument after the op's autocast rule has cast it.

    Runs an op's autocast rule on empty tensors, and stops where it calls the op.
    """
    op, seen = find_op(name), list[Any]()

    def dispatch(_: Any, called: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        if called is op:
            seen.extend(pytree.tree_leaves((args, kwargs)))
            raise InterruptedError
        return called(*args, **kwargs or {})

    def blank(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return torch.empty(
                (0,) * value.ndim, dtype=value.dtype, device=value.device
            )
        return 1 if isinstance(value, torch.SymInt) else value

    modes = _private("utils._python_dispatch")
    without_functions = _private("_C.DisableTorchFunction")
    spy = type("Spy", (modes.TorchDispatchMode,), {"__torch_dispatch__": dispatch})
    # Without autograd, even a composite op reaches the mode whole.
    with modes._disable_current_modes(), without_functions(), torch.inference_mode():
        args, kwargs = pytree.tree_map(blank, (args, kwargs))
        with contextlib.suppress(InterruptedError), spy():
            op(*args, **kwargs)
    if not seen:
        raise NotImplementedError(f"the autocast rule of {name} does more than cast")
    return [value.dtype for value in seen if isinstance(value, torch.Tensor)]


@contextlib.contextmanager
def with_autograd() -> Iterator[None]:
    """Turns on the autograd dispatch keys, which are excluded while a kernel runs."""
    excluded = _private("_C._dispatch_tls_local_exclude_set")()
    for key in ("AutogradFunctionality", "AutogradOther", "ADInplaceOrView"):
        excluded = excluded.remove(getattr(_private("_C.DispatchKey"), key))
    included = _private("_C._dispatch_tls_local_include_set")()
    with _private("_C._ForceDispatchKeyGuard")(included, excluded):
        yield


def hidden_from_dynamo(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Returns `kernel`, wrapped so that Dynamo traces neither it nor what it calls.

    After a graph break, Dynamo would go on to trace an op's Python kernel.
    """

    def run(*values: Any, **named: Any) -> Any:
        return kernel(*values, **named)

    skip_frames(run, callees="SKIP")
    return run
