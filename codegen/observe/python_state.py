"""Shows whether a Python kernel changes what its code can reach: a list, a counter, a generator."""

import collections
import contextlib
import itertools
import logging
import pickle
import random
import sys
import types
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from codegen.observe import private, stacks

#: How far a snapshot looks: attributes and items below a variable, and values in all.
_DEPTH, _VALUES = 4, 5000
#: Items of one container that are looked into, and bytes of an array that are summed.
_ITEMS, _BYTES = 32, 2**26
_NOT_STATE = (types.ModuleType, types.FunctionType, type, logging.Logger, logging.Handler)

Snapshot = dict[str, object]


def generators() -> tuple[int, int]:
    """Returns hashes of the states of Python's and NumPy's global generators."""
    return hash(random.getstate()), zlib.crc32(pickle.dumps(np.random.get_state(legacy=False)))


def drawn_since(before: tuple[int, int]) -> str:
    """Says which global generator has been used since `generators()` gave `before`, if any."""
    names = (name for name, a, b in zip(("Python's", "NumPy's"), before, generators()) if a != b)
    return next((f"it draws from {name} generator" for name in names), "")


class Reach:
    """Tracks the variables that the user's code can reach, to see whether a call changes them."""

    def __init__(self) -> None:
        #: By code: its globals, and the values of its closure, its instance and its modules.
        self._scopes: dict[types.CodeType, tuple[dict[str, Any], dict[str, Any]]] = {}

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        """Notes the scope of each of the user's functions that runs in the block."""

        def on_event(frame: types.FrameType, event: str, _: object) -> None:
            code = frame.f_code
            is_new = event == "call" and code not in self._scopes and code.co_name != "<module>"
            if is_new and not stacks.is_machinery(code.co_filename):
                held = {n: v for n, v in frame.f_locals.items() if _outlives_call(code, n, v)}
                self._scopes[code] = (frame.f_globals, held)

        before = sys.getprofile()
        sys.setprofile(on_event)
        try:
            yield
        finally:
            sys.setprofile(before)

    def snapshot(self) -> Snapshot:
        """Returns a summary of each reachable value, by the expression that names it."""
        found: Snapshot = {}
        for code, (names, held) in self._scopes.items():
            for name, value in (held | {n: names[n] for n in code.co_names if n in names}).items():
                _note(found, name, value, _DEPTH)
                # Of a module, a class or a function, only what this code names counts.
                own = getattr(value, "__dict__", {}) if isinstance(value, _NOT_STATE[:3]) else {}
                if not stacks.is_machinery(str(own.get("__file__"))):
                    for attribute in (each for each in code.co_names if each in own):
                        _note(found, f"{name}.{attribute}", own[attribute], _DEPTH)
        return found


def _outlives_call(code: types.CodeType, name: str, value: object) -> bool:
    """Returns whether a function's variable is of its closure, or is its instance or a module."""
    return name in (*code.co_freevars, "self") or isinstance(value, torch.nn.Module)


def changes(before: Snapshot, after: Snapshot) -> list[str]:
    """Returns the variables that differ, shortest name first."""
    return sorted(
        (name for name in before if after.get(name, before[name]) != before[name]), key=len
    )


def _note(found: Snapshot, name: str, value: Any, depth: int) -> None:
    if len(found) >= _VALUES or isinstance(value, _NOT_STATE):
        return
    found[name] = _summary(value)
    if isinstance(value, torch.nn.Module):
        # However deep a submodule lies, its buffers are state.
        for path, module in value.named_modules(prefix=name):
            for key, item in private.attributes(module).items():
                if depth and not isinstance(item, torch.nn.Module):
                    _note(found, f"{path}.{key}", item, depth - 1)
    elif depth and isinstance(value, (list, tuple, collections.deque)):
        for index, item in zip(range(_ITEMS), value):
            _note(found, f"{name}[{index}]", item, depth - 1)
    elif depth and isinstance(value, dict):
        for index, (key, item) in zip(range(_ITEMS), value.items()):
            _note(found, f"{name}[{key if isinstance(key, str) else index!r}]", item, depth - 1)
    elif depth and not isinstance(value, torch.Tensor):
        for key, item in list(getattr(value, "__dict__", {}).items())[:_ITEMS]:
            _note(found, f"{name}.{key}", item, depth - 1)


def _summary(value: Any) -> object:
    """Returns what tells two states of one value apart, without the values that it holds."""
    if type(value) in (bool, int, float, str, itertools.count):
        return repr(value)
    if isinstance(value, (list, dict, set, collections.deque)):
        return len(value)
    if isinstance(value, np.random.Generator):
        return repr(value.bit_generator.state)
    if isinstance(value, np.random.RandomState):
        return repr(value.get_state())
    if type(value) is random.Random:
        return value.getstate()
    if isinstance(value, torch.Generator):
        value = value.get_state()
    if type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout is torch.strided:
        with contextlib.suppress(RuntimeError, TypeError):
            value = value.detach().numpy() if value.is_cpu else None
    if isinstance(value, np.ndarray) and value.nbytes <= _BYTES and not value.dtype.hasobject:
        return zlib.crc32(value.tobytes())
    return None
