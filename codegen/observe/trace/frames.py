"""What a frame's variables hold while it is traced."""

from __future__ import annotations

import linecache
import re
from types import FrameType
from typing import Any

import torch

from codegen.observe import private, values


def shown_locals(frame: FrameType) -> tuple[tuple[str, str], ...]:
    """Those on the frame's current line, as far as they can be shown without forcing a value."""
    words = set(
        re.findall(r"\w+", linecache.getline(frame.f_code.co_filename, frame.f_lineno or 1))
    )
    found = []
    for name, value in frame.f_locals.items():
        if name in words and isinstance(value, torch.Tensor):
            found.append((name, f"{values.describe(value.dtype)}{list(value.shape)}"))
        elif name in words and isinstance(
            value, (int, float, str, torch.SymInt, torch.SymFloat, torch.SymBool)
        ):
            found.append((name, repr(value)[:100]))
    return tuple(found)


def symbol_names(frame: FrameType) -> dict[Any, str]:
    """How the user's code can spell each symbol."""
    names: dict[Any, str] = {}
    for name, value in frame.f_locals.items():
        items = enumerate(value) if isinstance(value, (list, tuple)) else ()
        for text, each in ((name, value), *((f"{name}[{i}]", item) for i, item in items)):
            spellings = [(text, each)]
            if isinstance(each, torch.Tensor):
                spellings = [(f"{text}.shape[{dim}]", size) for dim, size in enumerate(each.shape)]
            for spelling, number in spellings:
                if getattr(expression := private.expression_of(number), "is_Symbol", False):
                    names.setdefault(expression, spelling)
    return names
