"""What a method reads from its instance, as far as its code says."""

import dis
import inspect
import types
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from codegen.observe import private
from codegen.observe.capture.signatures import Unrepresentable, is_representable

#: The dispatcher takes 64 arguments, and a guard and a backward need some of them.
_MAX_ARGUMENTS, _MAX_DEPTH = 40, 6


def attributes_of(instance: Any, method: str) -> dict[str, str]:
    """Each one's path and kind, for `wrap.attributes`. Raises Unrepresentable."""
    # A rebuilt module would be in training mode, and any function that is given it may ask.
    kinds = dict(_kinds(instance, {method, "training"}, ""))
    if sum(kind in ("argument", "array") for kind in kinds.values()) > _MAX_ARGUMENTS:
        raise Unrepresentable(f"it reads more than {_MAX_ARGUMENTS} tensors and numbers of `self`")
    return kinds


def _kinds(instance: Any, mentioned: set[str], prefix: str) -> Iterator[tuple[str, str]]:
    own, children = private.attributes(instance)
    read, written = _names(type(instance), mentioned)
    if changed := written & own.keys():
        raise Unrepresentable(f"it sets `self.{prefix}{min(changed)}`, which an op would not keep")
    is_container = isinstance(
        instance, (torch.nn.Sequential, torch.nn.ModuleList, torch.nn.ModuleDict)
    )
    for name, value in own.items():
        if name in read or (is_container and name in children):
            path = prefix + name
            yield path, (kind := _kind(value, path))
            if kind == dotted(type(value)):
                # A rebuilt submodule is in the mode of its parent.
                mode = (
                    {"training"}
                    if getattr(value, "training", None) != own.get("training")
                    else set()
                )
                names = read - {"training"} | mode | {"forward", "__call__"}
                yield from _kinds(value, names, f"{path}.")


def _kind(value: Any, path: str) -> str:
    """Of a submodule only the tensors are arguments, or there would be too many."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "bifc":
        return "array"
    is_plain = value is None or type(value) in (bool, int, float, str)
    is_listed = type(value) in (list, tuple) and all(type(v) in (bool, int, float) for v in value)
    if (is_plain or is_listed) and ("." in path or value is None or value in ((), [])):
        return f"= {value!r}"
    if hasattr(type(value), "__members__"):  # an enum, of Python or of pybind
        return f"{dotted(type(value))}.{value.name}"
    if is_representable(value):
        return "argument"
    is_object = (
        hasattr(value, "__dict__")
        and inspect.getattr_static(type(value), "__new__") is vars(object)["__new__"]
    )
    name = dotted(value if inspect.isroutine(value) else type(value))
    if "<" in name or not (is_object or inspect.isroutine(value)) or path.count(".") > _MAX_DEPTH:
        raise Unrepresentable(
            f"it reads `self.{path}`, of the class {type(value).__name__}, which no schema can hold"
        )
    return name


def dotted(named: Any) -> str:
    name = named.__name__ if inspect.isbuiltin(named) else named.__qualname__
    return f"{named.__module__}.{name}"


def _names(cls: type, mentioned: set[str]) -> tuple[set[str], set[str]]:
    """The names that these methods, and those that they mention, read and set."""
    read, written, pending = set(mentioned), set[str](), list(mentioned)
    while pending:
        name = pending.pop()
        found = (vars(base).get(name) for base in cls.__mro__ if base is not torch.nn.Module)
        for member in filter(None, found if name != "__init__" else ()):
            function = getattr(member, "fget", None) or getattr(member, "__func__", member)
            for step in _instructions(getattr(inspect.unwrap(function), "__code__", None)):
                if step.opname == "STORE_ATTR":
                    written.add(step.argval)
                elif isinstance(step.argval, str) and step.argval not in read:
                    read.add(step.argval)
                    pending.append(step.argval)
    return read, written


def _instructions(code: Any) -> Iterator[dis.Instruction]:
    if isinstance(code, types.CodeType):
        yield from dis.get_instructions(code)
        yield from (step for inner in code.co_consts for step in _instructions(inner))
