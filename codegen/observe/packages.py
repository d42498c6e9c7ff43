"""Importing a generated package, for good or on trial."""

import contextlib
import importlib.util
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from codegen.files.errors import FakegenError


def import_package(install_dir: Path, name: str, standalone: bool = False) -> ModuleType:
    """From this folder, and afresh, whatever had the name before."""
    _forget(name)
    path = install_dir / (f"{name}.py" if standalone else f"python/{name}/__init__.py")
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    importlib.invalidate_caches()
    # A cached module is keyed on its size and the second of its last change, which a loop can beat.
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        with warnings.catch_warnings():
            # A spec may well cover ops that this model does not load.
            warnings.filterwarnings("ignore", f"{name}: ")
            spec.loader.exec_module(module)
    except ImportError as error:
        raise FakegenError(f"the generated package does not import: {error}") from None
    finally:
        sys.dont_write_bytecode = before
    return module


@contextlib.contextmanager
def trying_package(install_dir: Path, name: str, standalone: bool = False) -> Iterator[None]:
    """Imports the package, which stays registered until the process ends."""
    import_package(install_dir, name, standalone)
    yield


def _forget(name: str) -> None:
    for loaded in [m for m in sys.modules if m == name or m.startswith(f"{name}.")]:
        del sys.modules[loaded]


class _Hidden(ModuleType):
    @staticmethod
    def insert_guards(program: object) -> object:
        return program


def hide_package(name: str) -> None:
    """Lets a model that already imports the package be examined as it is without it."""
    sys.modules[name] = _Hidden(name)


def hidden() -> list[str]:
    return [name for name, module in list(sys.modules.items()) if type(module) is _Hidden]
