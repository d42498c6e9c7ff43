"""Sends a trace to a twin, and leaves every other call, and every identity, as it was.

The dispatcher pins a size that is passed as `int` before any kernel or mode sees the
call. So the choice is made in Python, where the op or the function is called.
"""

import functools
import types
from collections.abc import Callable, Mapping
from typing import Any

import torch

from . import _torch
from ._methods import Attributes
from ._names import find_function
from ._references import replace_references

Function = Callable[..., Any]


def _wants_twin(args: Any, kwargs: Any) -> bool:
    """A subclass such as DTensor knows the original, and calls it again on plain parts."""
    leaves = _torch.pytree.tree_leaves((args, kwargs))
    return not any(hasattr(leaf, "__tensor_flatten__") for leaf in leaves)


def route_op(name: str, call_twin: Function) -> Function:
    """Returns the original, which no trace is sent away from."""
    qualified, _, overload = name.partition(".")
    op, packet = _torch.find_op(name), _torch.find_packet(name)

    def resolves_here(args: Any, kwargs: Any) -> bool:
        if len(packet.overloads()) > 1:
            # Matching a SymInt against `int` would pin it.
            plain = _torch.pytree.tree_map_only(
                torch.SymInt, lambda _: 1, (args, kwargs)
            )
            found = _torch.resolve_overload(qualified, *plain[0], **plain[1])
            return found == (overload or "default") and _wants_twin(args, kwargs)
        return _wants_twin(args, kwargs)

    _torch.reroute(op, _wants_twin, call_twin)
    _torch.reroute(packet, resolves_here, call_twin)
    return _torch.unrouted(op)


def _in_a_trace() -> bool:
    return torch.compiler.is_dynamo_compiling() or _torch.is_tracing()


def route_function(
    name: str,
    kinds: Mapping[str, str] | None,
    call_twin: Function,
    is_wanted: Callable[[], bool] = _in_a_trace,
) -> tuple[Function, Callable[[], object]]:
    """Returns the original, as the twin is called, and the way back.

    It may be an `autograd.Function`, or with `kinds` a method.
    """
    owner = find_function(name.rpartition(".")[0])
    attributes = None if kinds is None else Attributes(owner, kinds)

    def make(original: Function) -> Function:
        def route(*args: Any, **kwargs: Any) -> Any:
            if is_wanted():
                if attributes is None:
                    return call_twin(*args, **kwargs)
                if (values := attributes.read(args[0])) is not None:
                    return call_twin(*values, *args[1:], **kwargs)
            return original(*args, **kwargs)

        return route

    original, undo = intercept(find_function(name), make)
    return attributes.as_function(original) if attributes else original, undo


def intercept(
    target: Any, make: Callable[[Function], Function]
) -> tuple[Function, Callable[[], object]]:
    """Sends calls to `make(the original)`. Returns the original, and the way back."""
    if isinstance(target, type):
        return _intercept_apply(target, make)
    if isinstance(target, types.FunctionType):
        return _intercept_code(target, make)
    # A native function cannot be changed, so what refers to it is.
    held = (target,)
    route = functools.update_wrapper(make(lambda *a, **k: held[0](*a, **k)), target)
    vars(route)["__prepare_scriptable__"] = lambda: held[0]
    replace_references([(target, route)])
    return target, lambda: replace_references([(route, held[0])])


def _intercept_apply(
    target: Any, make: Callable[[Function], Function]
) -> tuple[Function, Callable[[], object]]:
    """Every `apply`, even one saved under a name, goes on to the next base class's."""
    bases = target.__bases__

    def apply(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
        call = route if cls is target else super(base, cls).apply
        return call(*args, **kwargs)

    def original(*args: Any, **kwargs: Any) -> Any:
        return super(base, target).apply(*args, **kwargs)

    route, last = make(original), torch.autograd.Function.__base__
    base: Any = type(target)("Routed", (last,), {"apply": classmethod(apply)})
    # Dynamo would otherwise trace `forward` and never look at `apply`.
    _torch.allow_in_graph(target)
    target.__bases__ = (*bases, base)
    return original, lambda: setattr(target, "__bases__", bases)


def _intercept_code(
    target: Any, make: Callable[[Function], Function]
) -> tuple[Function, Callable[[], object]]:
    """The function keeps its identity, so whatever holds it gets the new code."""
    names = ("__code__", "__defaults__", "__kwdefaults__", "__dict__")
    before = [getattr(target, name) for name in names]
    original = types.FunctionType(
        before[0], target.__globals__, None, before[1], target.__closure__
    )
    functools.update_wrapper(original, target).__kwdefaults__ = before[2]  # type: ignore[attr-defined]
    original.__dict__ = dict(before[3])
    # New code must have as many free variables as the function has cells.
    cells = "".join(f"cell{n}, " for n in range(len(target.__closure__ or ())))
    source = f"lambda {cells}: lambda *a, _route, **k: _route(*a, **k) if True else ({cells})"
    outer = compile(source, __file__, "eval").co_consts[0]
    code = next(c for c in outer.co_consts if isinstance(c, types.CodeType))
    marks = {"__wrapped__": original, "__prepare_scriptable__": lambda: original}
    after = (
        code.replace(co_name=before[0].co_name),
        None,
        {"_route": make(original)},
        before[3] | marks,
    )

    def become(values: Any) -> None:
        for name, value in zip(names, values):
            setattr(target, name, value)

    become(after)
    return original, lambda: become(before)
