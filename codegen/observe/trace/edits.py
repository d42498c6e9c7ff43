"""The edits to a user's own line that would let a trace go on."""

import enum
import re
from types import FrameType
from typing import Any, NamedTuple

import torch

from codegen.diagnostics.stacks import frame_at
from codegen.files.source import Location
from codegen.observe import stacks


class Kind(enum.Enum):
    """What an edit does."""

    LENGTH = "`len(t)` becomes `t.shape[0]`"
    INT = "`int(t)` becomes `t.item()`"
    TRUNCATED = "`int(t)` of a float becomes `t.long().item()`"
    ARGUMENT = "a tensor that is passed for an int gets `.item()`"
    MOVE = "lines that leave torch move into a function"


class Edit(NamedTuple):
    """An edit to the expression at `location`. `names` are the variables that hold one integer."""

    kind: Kind
    location: Location
    names: tuple[str, ...] = ()


def for_number(frame: FrameType, expression: Any) -> Edit | None:
    """Returns an edit that keeps `expression` symbolic, if the frame's line is the user's."""
    location = frame_at(frame).location
    if not stacks.is_users(location.path):
        return None
    # Before Python 3.11 the location is the whole line.
    text = location.text[location.column - 1 :][: location.length]
    cast = re.match(r"(len|int)\(", text) or re.search(r"(?<![\w.])(len|int)\(", text)
    if cast and cast[1] == "len":
        return Edit(Kind.LENGTH, location)
    if cast:
        is_integer = all(symbol.is_integer for symbol in expression.free_symbols)
        return Edit(Kind.INT if is_integer else Kind.TRUNCATED, location)
    names = [name for name, value in frame.f_locals.items() if _is_one_integer(value)]
    return Edit(Kind.ARGUMENT, location, tuple(names))


def _is_one_integer(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.ndim == 0 and not value.is_floating_point()
