"""Which module to import so that an op is defined."""

import contextlib
import mmap
import os
import re
import sys
from collections.abc import Collection

import torch

from codegen.evidence.capture import Capture
from codegen.observe import private


def defining(capture: Capture, excluded: Collection[str] = ()) -> list[str]:
    """Nothing if it is the program itself or a test: importing those would run them."""
    if capture.function:
        return []
    files = {
        os.path.realpath(path): name
        for name, module in list(sys.modules.items())
        if isinstance(path := getattr(module, "__dict__", {}).get("__file__"), str)
    }
    name = files.get(os.path.realpath(private.definition(capture.name)[0])) or _native(
        capture, files
    )
    last = name.rpartition(".")[2]
    is_test = last.startswith(("test_", "conftest")) or last.endswith("_test")
    is_program = is_test or name in ("", "__main__", *excluded)
    return [] if is_program or name.partition(".")[0] == "torch" else [name]


def files(capture: Capture) -> list[str]:
    """Those with the op's code: where Python defines it, or else every loaded op library."""
    source = "" if capture.function else private.definition(capture.name)[0]
    if capture.function or source.endswith(".py"):
        return [source]
    return list(torch.ops.loaded_libraries)


def library(capture: Capture) -> str:
    """The installed package that has the op, and its version, if it states one."""
    module = next(iter(defining(capture)), capture.function or "").partition(".")[0]
    version = getattr(sys.modules.get(module), "__version__", None)
    return f"{module} {version}" if re.fullmatch(r"[\w.+-]+", str(version or "")) else ""


def _native(capture: Capture, files: dict[str, str]) -> str:
    """The package around the shared library that holds the op's name."""
    packages = {
        os.path.dirname(path) + os.sep: name
        for path, name in files.items()
        if "." not in name and os.path.basename(path) == "__init__.py" and name != "torch"
    }
    extensions = [path for path in files if path.endswith((".so", ".pyd"))]
    namespace, found = capture.schema.namespace, []
    for path in sorted({*map(os.path.realpath, torch.ops.loaded_libraries), *extensions}):
        around = (name for folder, name in packages.items() if path.startswith(folder))
        owner = next(around, files.get(path, ""))
        if owner and owner.partition(".")[0] not in ("torch", "numpy", *sys.stdlib_module_names):
            found.append((not owner.startswith(namespace), owner, path))
    for is_unrelated, owner, path in sorted(found):
        if not is_unrelated or _mentions(path, (namespace, capture.schema.name, "libc10")):
            return owner
    return ""


def _mentions(path: str, words: tuple[str, ...]) -> bool:
    with contextlib.suppress(OSError, ValueError), open(path, "rb") as file:
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return all(content.find(word.encode()) >= 0 for word in reversed(words))
    return False
