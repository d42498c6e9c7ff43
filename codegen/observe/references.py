"""Replacing a function wherever it was imported, with the generated runtime's own code."""

import contextlib
import functools
import runpy
from collections.abc import Callable, Iterator
from typing import Any

from codegen.files.resources import resource


@functools.cache
def _replace() -> Callable[[Any, Any], None]:
    path = resource("templates") / "python" / "_references.py"
    function: Callable[[Any, Any], None] = runpy.run_path(str(path))["replace_references"]
    return function


@contextlib.contextmanager
def replaced(old: Any, make: Callable[[Any], Any]) -> Iterator[None]:
    """Puts `make(old)` in `old`'s place."""
    new = make(old)
    # A tuple is one of the few holders whose references are not replaced.
    pair = (old, new)
    del old, new
    _replace()(*pair)
    try:
        yield
    finally:
        _replace()(*pair[::-1])
