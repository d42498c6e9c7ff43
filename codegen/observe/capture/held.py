"""The objects that a model holds before it runs. Only those can be live arguments of an op.

An object that `forward` makes exists in a trace only if it was made from real data.
"""

import contextlib
import inspect
import sys
import types
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

#: Objects that are looked at, nearest to the model first, and items of one container.
_MAX_OBJECTS, _MAX_ITEMS = 200_000, 1000
_OPAQUE = (torch.Tensor, types.ModuleType, type, str, bytes, int, float)


class Live:
    """Stands for a live object among a call's arguments, where its op has a key."""

    def __init__(self, target: Any) -> None:
        self.target = target


class Held(NamedTuple):
    """The objects that a model holds.

    `objects` are by id. `closures` has one nested function of each code.
    """

    objects: dict[int, Any]
    closures: dict[types.CodeType, types.FunctionType]


def held_by(model: Any) -> Held:
    """Collects all that the model reaches through its attributes and its modules' globals."""
    held, pending = Held({}, {}), deque([] if model is None else [model])
    parts = list(getattr(model, "modules", tuple)())
    # A model that is a plain function is the `forward` of a module of ours.
    forwards = (vars(part).get("forward") for part in parts)
    homes = {type(part).__module__ for part in parts}
    homes |= {each.__module__ or "" for each in forwards if inspect.isfunction(each)}
    for home in sorted(name for name in homes if name.partition(".")[0] != "torch"):
        pending += getattr(sys.modules.get(home), "__dict__", {}).values()
    while pending and len(held.objects) < _MAX_OBJECTS:
        if id(value := pending.popleft()) not in held.objects:
            held.objects[id(value)] = value
            if type(value) is types.FunctionType and "<locals>" in value.__qualname__:
                held.closures.setdefault(value.__code__, value)
            pending += (part for _, part in zip(range(_MAX_ITEMS), _parts(value)))
    return held


def _parts(value: Any) -> Iterator[Any]:
    kind = type(value)
    if issubclass(kind, (list, tuple, dict)):
        yield from value.values() if issubclass(kind, dict) else value
    elif kind is types.FunctionType:
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # it is empty
                yield cell.cell_contents
        yield from value.__defaults__ or ()
    elif not issubclass(kind, _OPAQUE) and inspect.getattr_static(value, "__dict__", None):
        with contextlib.suppress(AttributeError):
            yield from list(object.__getattribute__(value, "__dict__").values())
