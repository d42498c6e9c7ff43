"""What a method reads from its instance, or a closure from its cells, as far as its code says."""

import dis
import inspect
import types
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from codegen.observe import private
from codegen.observe.capture.signatures import Unrepresentable, is_array, is_representable
from codegen.runtime._methods import SELF, Variables

#: The dispatcher takes 64 arguments, and a guard and a backward need some of them.
_MAX_ARGUMENTS = 40
_ATTRIBUTE_STEPS = ("LOAD_ATTR", "LOAD_METHOD")


def attributes_of(instance: Any, method: str) -> dict[str, str]:
    """Returns each attribute's path and kind, for `wrap.attributes`. Raises Unrepresentable.

    A method that reads only tensors, numbers and arrays gets just those, so that a saved program
    needs no instance. Any other gets the live instance too.
    """
    own = private.attributes(instance)
    if isinstance(instance, Variables):
        kinds = {name: _kind(value) or "argument" for name, value in own.items()}
    else:
        names, passes_self = _names(type(instance), method)
        read = {name: value for name, value in own.items() if name in names or name == "training"}
        kinds = {name: _kind(value) for name, value in read.items()}
        if passes_self or not hasattr(instance, "__dict__") or not all(kinds.values()):
            kinds = {SELF: "argument"} | {n: k for n, k in kinds.items() if k == "argument"}
            kinds |= dict.fromkeys(_trained(own if passes_self else read), "argument")
    if sum(kind in ("argument", "array") for kind in kinds.values()) > _MAX_ARGUMENTS:
        raise Unrepresentable(f"it reads more than {_MAX_ARGUMENTS} tensors and numbers of `self`")
    return kinds


def _kind(value: Any) -> str:
    """Returns how a spec rebuilds an attribute with this value; empty if it cannot."""
    if isinstance(value, np.ndarray) and is_array(value):
        return "array"
    if value is None or (type(value) in (list, tuple) and not value):
        return f"= {value!r}"
    if hasattr(type(value), "__members__"):  # an enum, of Python or of pybind
        return f"{dotted(type(value))}.{value.name}"
    if is_representable(value):
        return "argument"
    is_named = inspect.isfunction(value) and "<" not in dotted(value)
    return dotted(value) if is_named else ""


def _trained(attributes: dict[str, Any]) -> Iterator[str]:
    """Yields the paths of the parameters below these attributes that need a gradient."""
    for name, value in attributes.items() if torch.is_grad_enabled() else ():
        found = value.named_parameters(name) if isinstance(value, torch.nn.Module) else ()
        for path, tensor in (*found, (name, value)):
            if isinstance(tensor, torch.Tensor) and tensor.requires_grad:
                yield path


def dotted(named: Any) -> str:
    """Returns the dotted name of a class or a function."""
    name = named.__name__ if inspect.isbuiltin(named) else named.__qualname__
    return f"{named.__module__}.{name}"


def _names(cls: type, method: str) -> tuple[set[str], bool]:
    """Returns the names that a method uses, and whether it passes `self` on.

    The other methods that it mentions count too.
    """
    names, pending, passes_self = {method}, [method], False
    while pending:
        name = pending.pop()
        for base in cls.__mro__[:-1] if name != "__init__" else ():
            if (member := vars(base).get(name)) is None:
                continue
            function = getattr(member, "fget", None) or getattr(member, "__func__", member)
            code = getattr(inspect.unwrap(function), "__code__", None)
            if code is None or base is torch.nn.Module:
                continue
            steps = list(_instructions(code))
            is_method = code.co_argcount and not isinstance(member, (staticmethod, classmethod))
            passes_self |= bool(is_method and _passes_on(code.co_varnames[0], steps, cls))
            new = {step.argval for step in steps if isinstance(step.argval, str)} - names
            names |= new
            pending += new
    return names, passes_self


def _passes_on(variable: str, steps: list[dis.Instruction], cls: type) -> bool:
    """Returns whether the code does more with an instance than read attributes that it names."""
    inherited = vars(torch.nn.Module) if issubclass(cls, torch.nn.Module) else {}
    for step, following in zip(steps, steps[1:]):
        # One instruction may load two variables, of which the last is on top.
        loaded = step.argval if isinstance(step.argval, tuple) else (step.argval,)
        is_load = "LOAD_FAST" in step.opname or step.opname == "LOAD_DEREF"
        is_read = loaded[-1:] == (variable,) and following.opname in _ATTRIBUTE_STEPS
        # A method of Module, such as `parameters`, may read anything.
        is_read = is_read and following.argval not in inherited
        if is_load and (variable in loaded[:-1] or (variable in loaded and not is_read)):
            return True
    return any(
        step.argval in ("__dict__", "locals") for step in steps if step.opname != "LOAD_CONST"
    )


def _instructions(code: Any) -> Iterator[dis.Instruction]:
    if isinstance(code, types.CodeType):
        yield from dis.get_instructions(code)
        yield from (step for inner in code.co_consts for step in _instructions(inner))
