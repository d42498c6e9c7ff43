"""Keeps the arguments of observed calls in the run's folder, where any worker can read them."""

import contextlib
import functools
import hashlib
import os
import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from codegen.evidence.capture import Data

#: Bytes from which a tensor gets a file of its own, so that calls can share a weight.
_LARGE = 2**16
#: Arguments that do not pickle. Only a fork of the process that saw them has them.
_UNSENT: dict[bytes, Any] = {}


class _Stored(NamedTuple):
    """A large tensor, whose bytes are in the file at `path`."""

    meta: Any
    path: str


class _Pickled(NamedTuple):
    """A large object, whose pickle is in the file at `path`."""

    path: str


class _Unsent(NamedTuple):
    key: bytes


def save(values: Sequence[Any], folder: str) -> str:
    """Writes one call's frozen arguments, and returns the path that `load` takes."""

    def stored(value: Any) -> Any:
        if isinstance(value, Data):
            is_large = len(value.raw) > _LARGE
            return _Stored(value.meta, _write(value.raw, folder)) if is_large else value
        if isinstance(value, list):
            return [stored(item) for item in value]
        if not isinstance(value, torch.ScriptObject):
            with contextlib.suppress(Exception):
                copy = pickle.loads(content := pickle.dumps(value))
                return _Pickled(_write(content, folder)) if len(content) > _LARGE else copy
        _UNSENT[key := os.urandom(8)] = value
        return _Unsent(key)

    return _write(pickle.dumps(stored(list(values))), folder)


def _write(content: bytes, folder: str) -> str:
    path = os.path.join(folder, f"{hashlib.sha256(content).hexdigest()[:32]}.input")
    if not os.path.exists(path):
        partial = f"{path}.{os.urandom(4).hex()}"
        with open(partial, "wb") as file:
            file.write(content)
        os.replace(partial, path)
    return path


def load(paths: Sequence[str]) -> list[list[Any]]:
    """Reads the arguments of saved calls. Raises LookupError if only another process has one."""
    contents: dict[str, bytes] = {}

    def read(path: str) -> bytes:
        if path not in contents:
            with open(path, "rb") as file:
                contents[path] = file.read()
        return contents[path]

    unpickled = functools.cache(lambda path: pickle.loads(read(path)))

    def restored(value: Any) -> Any:
        if isinstance(value, _Stored):
            return Data(value.meta, read(value.path))
        if isinstance(value, _Pickled):
            return unpickled(value.path)
        if isinstance(value, _Unsent):
            if value.key not in _UNSENT:
                raise LookupError("it takes an argument that cannot be sent to another process")
            return _UNSENT[value.key]
        return [restored(item) for item in value] if isinstance(value, list) else value

    return [restored(pickle.loads(read(path))) for path in paths]
