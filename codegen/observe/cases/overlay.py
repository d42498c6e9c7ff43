"""Makes this process import edited copies of some files, in the place of those on disk."""

import importlib.machinery
import importlib.util
import linecache
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_COPIES: dict[str, bytes] = {}


def install(copies: Mapping[str, bytes]) -> None:
    """Makes imports read `copies`, which are by absolute path, for the rest of the process."""
    if not copies:
        return
    _COPIES.update(copies)
    for path, content in copies.items():
        lines = importlib.util.decode_source(content).splitlines(keepends=True)
        linecache.cache[path] = (len(content), None, lines, path)
    loader: Any = importlib.machinery.SourceFileLoader
    original = loader.get_code

    def get_code(self: Any, name: str) -> Any:
        path = os.path.abspath(self.get_filename(name))
        return self.source_to_code(_COPIES[path], path) if path in _COPIES else original(self, name)

    loader.get_code = get_code


def read(path: Path) -> bytes:
    """Returns the file's edited copy if it has one, and else its content."""
    return _COPIES.get(str(path)) or path.read_bytes()
