"""Which module to import so that an op is defined."""

import contextlib
import functools
import mmap
import os
import re
import sys

import torch

from codegen.evidence.capture import Capture
from codegen.observe import private

_real = functools.cache(os.path.realpath)


def defining(capture: Capture) -> list[str]:
    """Returns the module that a spec must import to define the op, as a list of at most one.

    It is empty for a script or a test, because importing that would run it.
    """
    if capture.function:
        return []
    files = {
        _real(path): name
        for name, module in list(sys.modules.items())
        if isinstance(path := getattr(module, "__dict__", {}).get("__file__"), str)
    }
    source = os.path.realpath(private.definition(capture.name)[0])
    name = files.get(source) or _native(capture, files)
    last = name.rpartition(".")[2]
    is_test = last.startswith(("test_", "conftest")) or last.endswith("_test")
    is_program = is_test or name in ("", "__main__")
    return [] if is_program or name.partition(".")[0] == "torch" else [name]


def homes(capture: Capture, also: str = "") -> dict[str, str]:
    """Returns the modules that define `capture`, and `also`, each with its import folder.

    Unlike a spec's `imports` these may be tests, or `__main__`.
    """
    if capture.function:
        module = capture.function.rpartition(".")[0]
        module = module.rpartition(".")[0] if capture.attributes is not None else module
        names = [module if module in sys.modules else "__main__"]
    elif not (names := defining(capture)):
        source = private.definition(capture.name)[0]
        is_cell = source.startswith("<") or "ipykernel" in source
        found = (n for n in list(sys.modules) if _file(n) == os.path.realpath(source))
        name = "__main__" if is_cell else next(found, "torch")
        names = [] if name.partition(".")[0] == "torch" else [name]
    return {name: _root(name) for name in (also, *names) if name}


def _file(name: str) -> str:
    path = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
    return _real(path) if isinstance(path, str) else ""


def _root(name: str) -> str:
    path = _file(name)
    for _ in range(name.count(".") + 1 + path.endswith("__init__.py")):
        path = os.path.dirname(path)
    return path


def library(capture: Capture) -> str:
    """Returns the installed package that has the op, and its version, if it states one."""
    module = next(iter(defining(capture)), capture.function or "").partition(".")[0]
    version = getattr(sys.modules.get(module), "__version__", None)
    return f"{module} {version}" if re.fullmatch(r"[\w.+-]+", str(version or "")) else ""


def _native(capture: Capture, files: dict[str, str]) -> str:
    """Returns the package around the shared library that holds the op's name."""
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


@functools.cache
def _mentions(path: str, words: tuple[str, ...]) -> bool:
    with contextlib.suppress(OSError, ValueError), open(path, "rb") as file:
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return all(content.find(word.encode()) >= 0 for word in reversed(words))
    return False
