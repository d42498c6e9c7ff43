"""Paths as the Python API takes them."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Union

PathLike = Union[str, "os.PathLike[str]"]
Paths = Union[PathLike, Iterable[PathLike]]


def as_paths(paths: Paths) -> list[Path]:
    """Returns one path or several as a list, with each file only once."""
    many = [paths] if isinstance(paths, (str, os.PathLike)) else paths
    return list({Path(path).resolve(): Path(path) for path in many}.values())
