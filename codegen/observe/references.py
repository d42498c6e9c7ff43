"""Replacing a function wherever it was imported, with the generated runtime's own code."""

import contextlib
import functools
import runpy
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from codegen.files.resources import resource


@functools.cache
def _replace() -> Callable[[Any], None]:
    path = resource("templates") / "python" / "_references.py"
    function: Callable[[Any], None] = runpy.run_path(str(path))["replace_references"]
    return function


@contextlib.contextmanager
def replaced(pairs: Sequence[tuple[Any, Any]]) -> Iterator[None]:
    """Puts each (old, new) pair's second in the place of its first.

    A tuple is one of the few holders whose references are left alone, so `new` must keep
    `old` in one.
    """
    if pairs:
        _replace()(pairs)
    try:
        yield
    finally:
        if pairs:
            _replace()([(new, old) for old, new in pairs])
