"""A rule that corrects part of an op's own fake, and leaves the rest to that."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import _torch_corrections, _torch_rules
from ._entry import RuntimeEntry
from ._primitives import LENIENT, call_fake, dim_order

Function = Callable[..., Any]

_REFUSED = object()


class Correction:
    """Takes `parts` of each result from the rule. Where one of the two raises, the other answers.

    With `shape` among them, the whole result is the rule's.
    """

    def __init__(self, *parts: str) -> None:
        self.parts = parts
        self.own_fake: Function | None = None

    def register(self, entry: RuntimeEntry) -> None:
        """Keeps the op's own fake, which the entry is about to replace."""
        self.own_fake = _torch_corrections.own_fake(entry.name)

    def run(self, entry: RuntimeEntry, /, *args: Any, **kwargs: Any) -> Any:
        """Returns the corrected results. It takes the arguments of the entry's rule."""
        if (own_fake := self.own_fake) is None:
            return entry.rule(*args, **kwargs)
        names = zip(entry.parameters, entry.parsed.arguments)
        named = {
            argument.name: kwargs[name] for name, argument in names if name in kwargs
        }

        if "shape" in self.parts:
            ours = _by_rule(entry, args, kwargs)
            return call_fake(own_fake, *args, **named) if ours is _REFUSED else ours
        try:
            theirs = call_fake(own_fake, *args, **named)
        except Exception:
            return entry.rule(*args, **kwargs)
        ours = _by_rule(entry, args, kwargs) if self.parts else _REFUSED
        return theirs if ours is _REFUSED else self._corrected(theirs, ours)

    def _corrected(self, theirs: Any, ours: Any) -> Any:
        if isinstance(theirs, (list, tuple)) and isinstance(ours, (list, tuple)):
            if len(theirs) != len(ours):
                return theirs
            return type(ours)(map(self._corrected, theirs, ours))
        if not (isinstance(theirs, Tensor) and isinstance(ours, Tensor)):
            return theirs
        dtype = (ours if "dtype" in self.parts else theirs).dtype
        device = (ours if "device" in self.parts else theirs).device
        if "strides" not in self.parts or ours.ndim != theirs.ndim:
            strides: Any = theirs.stride()
        elif all(
            _torch_rules.statically_known_true(a == b)
            for a, b in zip(ours.shape, theirs.shape)
        ):
            strides = ours.stride()
        else:
            order = list(dim_order(ours))
            return torch.empty_permuted(theirs.shape, order, dtype=dtype, device=device)
        return torch.empty_strided(theirs.shape, strides, dtype=dtype, device=device)


def _by_rule(entry: RuntimeEntry, args: Any, kwargs: Any) -> Any:
    """Returns the rule's results, or _REFUSED. A guard must take the side that the trace took."""
    token = LENIENT.set(False)
    try:
        return entry.rule(*args, **kwargs)
    except (RuntimeError, IndexError, ArithmeticError, ValueError):
        return _REFUSED
    finally:
        LENIENT.reset(token)
