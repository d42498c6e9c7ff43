"""Sends a trace to a wrapper op, and leaves every other call, and every identity, as it was.

The dispatcher specialises a size that is passed as `int` before any kernel or mode sees the
call. So the choice is made in Python, where the op or the function is called.
"""

import contextlib
import functools
import inspect
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from . import _arrays, _closures, _objects, _torch, _torch_routing
from ._methods import Attributes, Boundary, Variables
from ._names import Nested, find_function
from ._references import holders_of, replace_references

Function = Callable[..., Any]


def _wants_wrapper(args: Any, kwargs: Any) -> bool:
    """Whether a call should go to the wrapper op: not if it has a traceable subclass.

    A subclass such as DTensor knows the original, and calls it again on plain parts.
    """
    leaves = _torch.pytree.tree_leaves((args, kwargs))
    return not any(hasattr(leaf, "__tensor_flatten__") for leaf in leaves)


def route_op(name: str, call_wrapper: Function) -> Function:
    """Sends traced calls of the op to `call_wrapper`, and returns the unpatched op."""
    qualified, _, overload = name.partition(".")
    op, packet = _torch.find_op(name), _torch_routing.find_packet(name)

    def resolves_here(args: Any, kwargs: Any) -> bool:
        if len(packet.overloads()) > 1:
            # Matching a SymInt against `int` would specialise it.
            plain = _torch.pytree.tree_map_only(
                torch.SymInt, lambda _: 1, (args, kwargs)
            )
            found = _torch_routing.resolve_overload(qualified, *plain)
            return found == (overload or "default") and _wants_wrapper(args, kwargs)
        return _wants_wrapper(args, kwargs)

    _torch_routing.reroute(op, _wants_wrapper, call_wrapper)
    _torch_routing.reroute(packet, resolves_here, call_wrapper)
    return _torch.unrouted(op)


def _in_a_trace() -> bool:
    return torch.compiler.is_dynamo_compiling() or _torch_routing.is_tracing()


def boundary_of(
    function: str,
    names: Sequence[str],
    kinds: Mapping[str, str] | None,
    live: Sequence[str],
    arrays: Sequence[str],
) -> Boundary:
    """Returns the Boundary of the function so named. `kinds` are a method's attributes."""
    owner = find_function(function.rpartition(".")[0])
    owner = owner if isinstance(owner, type) else Variables
    return Boundary(
        names, None if kinds is None else Attributes(owner, kinds), live, arrays
    )


def route_function(
    name: str,
    boundary: Boundary,
    call_wrapper: Function,
    is_wanted: Callable[[], bool] = _in_a_trace,
) -> tuple[Function, Callable[[], object]]:
    """Sends traced calls of what has this name to `call_wrapper`.

    It may be a function, a method, a closure or an `autograd.Function`. Returns the
    original, and a function that ends the routing.
    """

    def make(original: Function) -> Function:
        def route(*args: Any, **kwargs: Any) -> Any:
            if is_wanted():
                results = boundary.call_op(call_wrapper, args, kwargs)
                if results is not NotImplemented:
                    return results
            return original(*args, **kwargs)

        return route

    undo = contextlib.ExitStack()
    original, end = intercept(find_function(name), make)
    undo.callback(end)
    if boundary.arrays:
        undo.callback(_intercept_once(torch.export.export, _arrays.accepting_arrays))
    if boundary.live:
        _objects.prepare_dynamo()
        undo.callback(_intercept_once(torch.export.load, _objects.announcing_needs))
    return original, undo.pop_all().close


def _intercept_once(
    target: Any, make: Callable[[Function], Function]
) -> Callable[[], object]:
    """Calls `intercept`, unless some package has. Returns a function that undoes that."""
    is_done = "__fakegen_route_" in "".join(target.__code__.co_names)
    return (lambda: None) if is_done else intercept(target, make)[1]


def intercept(
    target: Any, make: Callable[[Function], Function]
) -> tuple[Function, Callable[[], object]]:
    """Sends calls to `make(the original)`. Returns the original, and a function that ends that."""
    if isinstance(target, type):
        return _intercept_apply(target, make)
    if isinstance(target, Nested):
        return _closures.intercept(target, make)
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
    """Puts a class between `target` and `autograd.Function`, whose `apply` is only called.

    A library often keeps `Class.apply` under a name, so those references are replaced too.
    """
    root, bases = torch.autograd.Function, target.__bases__

    def apply(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
        call = route if cls is target else super(base, cls).apply
        return call(*args, **kwargs)

    def original(*args: Any, **kwargs: Any) -> Any:
        return super(base, target).apply(*args, **kwargs)

    route = make(original)
    earlier = next((b for b in bases if "is_routed" in vars(b)), root)
    held = (vars(earlier)["apply"].__get__(None, target),)
    members = {"apply": classmethod(apply), "is_routed": True}
    base: Any = type(target)("Routed", (earlier,), members)
    # Dynamo would otherwise trace `forward` and never look at `apply`.
    _torch_routing.allow_in_graph(target)
    target.__bases__ = (*(b for b in bases if b is not earlier), base)
    routed = (types.MethodType(apply, target),)
    aliases = [
        (holder, routed[0])
        for holder in holders_of(target)
        if type(holder) is type(held[0]) and holder is not held[0] and holder == held[0]
    ]
    replace_references(aliases)

    def undo() -> None:
        target.__bases__ = bases
        replace_references([(routed[0], held[0])] if aliases else [])

    return original, undo


def _intercept_code(
    target: Any, make: Callable[[Function], Function]
) -> tuple[Function, Callable[[], object]]:
    """Gives a Python function new code. It keeps its identity, so every holder sees that."""
    code, attributes = target.__code__, target.__dict__
    original: Any = types.FunctionType(
        code, target.__globals__, None, target.__defaults__, target.__closure__
    )
    functools.update_wrapper(original, target)
    original.__kwdefaults__, original.__dict__ = target.__kwdefaults__, dict(attributes)
    name = f"__fakegen_route_{id(original)}__"
    target.__globals__[name] = make(original)
    # New code must have as many free variables as the function has cells.
    cells = "".join(f"cell{n}, " for n in range(len(target.__closure__ or ())))
    source = f"lambda {cells}: lambda *a, **k: {name}(*a, **k) if True else ({cells})"
    outer = compile(source, __file__, "eval").co_consts[0]
    routed = next(c for c in outer.co_consts if isinstance(c, types.CodeType))
    dropped = _torch_routing.UNWRAP_ATTRIBUTES
    kept = {key: value for key, value in attributes.items() if key not in dropped}
    target.__dict__ = kept | {
        "__signature__": inspect.signature(target),
        "__wrapped__": original,
        "__prepare_scriptable__": lambda: original,
    }
    target.__code__ = routed.replace(co_name=code.co_name)

    def undo() -> None:
        target.__code__, target.__dict__ = code, attributes
        del target.__globals__[name]

    return original, undo
