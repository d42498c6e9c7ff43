"""Routing for the closures that one factory makes, now or later. They share only their code."""

import inspect
import types
from collections.abc import Callable
from typing import Any

from ._methods import Variables
from ._names import Nested
from ._references import holders_of

Function = Callable[..., Any]


def as_method(nested: Nested) -> Function:
    """Returns the closure as a function whose first argument is its Variables."""
    code, namespace = nested.code, nested.factory.__globals__

    def method(variables: Variables, /, *args: Any, **kwargs: Any) -> Any:
        own = vars(variables)
        if "__cells__" in own:
            cells = own["__cells__"].__closure__
        else:
            cells = tuple(types.CellType(own[name]) for name in code.co_freevars)
        return types.FunctionType(code, namespace, closure=cells)(*args, **kwargs)

    return method


def intercept(
    nested: Nested, make: Callable[[Function], Function]
) -> tuple[Function, Callable[[], object]]:
    """Does what `_routing.intercept` does, for closures. `make` gets one as a method."""
    factory, code = nested
    original = as_method(nested)
    route = make(original)

    def enter(read: Function, /, *args: Any, **kwargs: Any) -> Any:
        """`read` shares the closure's cells, and returns their values."""
        variables: Any = Variables()
        variables.__cells__ = read
        try:
            values = read()
        except (
            NameError
        ):  # its factory left a variable unset, so it is not as described
            return original(variables, *args, **kwargs)
        for name, value in zip(code.co_freevars, values):
            setattr(variables, name, value)
        return route(variables, *args, **kwargs)

    name = f"__fakegen_route_{id(original)}__"
    factory.__globals__[name] = enter
    routed = _calling(name, code)
    _replace_code(factory, code, routed)
    return original, lambda: _replace_code(factory, routed, code)


def _calling(name: str, code: types.CodeType) -> types.CodeType:
    """Returns code with the parameters and cells of `code`, which passes them to a global."""
    names, rest, options = inspect.getargs(code)
    positional, keywords = names[: code.co_argcount], names[code.co_argcount :]
    star = [f"*{rest}"] if rest else []
    tail = [f"**{options}"] if options else []
    declared = [*positional, *(star or ["*"] * bool(keywords)), *keywords, *tail]
    passed = [*positional, *star, *(f"{each}={each}" for each in keywords), *tail]
    cells = "".join(f"{each}, " for each in code.co_freevars)
    call = f"{name}(lambda: ({cells}), {', '.join(passed)})"
    source = f"lambda {cells}: lambda {', '.join(declared)}: {call}"
    outer = compile(source, __file__, "eval").co_consts[0]
    routed = next(c for c in outer.co_consts if isinstance(c, types.CodeType))
    fields = ("co_name", "co_qualname")
    return routed.replace(**{f: getattr(code, f) for f in fields if hasattr(code, f)})


def _replace_code(factory: Any, old: types.CodeType, new: types.CodeType) -> None:
    constants = tuple(new if c is old else c for c in factory.__code__.co_consts)
    factory.__code__ = factory.__code__.replace(co_consts=constants)
    for holder in holders_of(old):
        if isinstance(holder, types.FunctionType) and holder.__code__ is old:
            holder.__code__ = new
