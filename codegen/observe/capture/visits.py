"""One call of a function that may have to become an op, and the name by which a spec finds it."""

import inspect
import time
import types
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import torch

from codegen.observe import private
from codegen.observe.capture.attributes import dotted
from codegen.runtime._methods import Variables
from codegen.runtime._names import Nested, find_function


@dataclass(eq=False)
class FunctionCall:
    """One call of a Python or pybind function. A method's `function` is bound to its class."""

    function: Any
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    frame: FrameType | None = None
    #: Copies of the arguments from before anything outside torch could write to them.
    before: Any = None
    #: The attributes that a method's instance had when it was called.
    attributes: Mapping[str, Any] = field(default_factory=dict)
    escape: str = ""
    #: Where a tensor first left torch.
    stack: Any = ()
    op: str = ""
    has_read: bool = False
    #: It is the `forward` of an `autograd.Function` whose backward the model needs.
    is_trained: bool = False
    #: The state of the global generators when a tensor first left torch.
    generators: tuple[int, int] | None = None
    started: float = field(default_factory=time.monotonic)
    #: Why a function that this one called could not be made an op, and where.
    refusals: list[tuple[str, str, Any]] = field(default_factory=list)


def named(frame: FrameType, has_methods: bool) -> tuple[Any, str]:
    """Returns the function, autograd.Function or method running in `frame`, and its name.

    The function is None if no spec could name it.
    """
    code, module = frame.f_code, frame.f_globals.get("__name__", "")

    def runs_here(function: Any) -> bool:
        return getattr(inspect.unwrap(function), "__code__", None) is code

    function = private.python_source(frame.f_globals.get(code.co_name))
    if inspect.isfunction(function) and runs_here(function):
        return inspect.unwrap(function), f"{module}.{code.co_name}"
    for name, value in list(frame.f_globals.items()) if code.co_name == "forward" else ():
        is_class = issubclass(type(value), type) and issubclass(value, torch.autograd.Function)
        if is_class and runs_here(value.forward):
            return value, f"{module}.{name}"
    owner = type(frame.f_locals.get(code.co_varnames[0])) if code.co_argcount else object
    method = inspect.getattr_static(owner, code.co_name, None)
    if (
        has_methods
        and inspect.isfunction(method)
        and runs_here(method)
        and "<" not in dotted(owner)
    ):
        return types.MethodType(inspect.unwrap(method), owner), f"{dotted(owner)}.{code.co_name}"
    return None, getattr(code, "co_qualname", code.co_name)


def named_closure(closure: types.FunctionType) -> tuple[Any, str]:
    """Does what `named` does for a closure, which counts as a method of its Variables."""
    code = closure.__code__
    factory = getattr(code, "co_qualname", closure.__qualname__).rpartition(".<locals>.")[0]
    own = code.co_name.replace("<lambda>", "lambda_")
    name = f"{closure.__globals__.get('__name__')}.{factory}.{own}"
    found = None if "<" in name else find_function(name)
    if not (isinstance(found, Nested) and found.code is code):
        return None, closure.__qualname__

    def method(*args: Any) -> None:
        """Carries the closure's signature, without defaults: each closure has its own."""

    bare = types.FunctionType(code, {}, closure=closure.__closure__)
    first = inspect.Parameter("__variables", inspect.Parameter.POSITIONAL_ONLY)
    parameters = [first, *inspect.signature(bare).parameters.values()]
    vars(method)["__signature__"] = inspect.Signature(parameters)
    return types.MethodType(method, Variables), name
