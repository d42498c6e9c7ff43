"""Importing a generated package, and hiding one."""

import importlib.util
import itertools
import sys
import warnings
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from codegen.files.errors import FakegenError


class Package(NamedTuple):
    """A generated package on disk. An import cannot be undone, so try one only in a job."""

    install_dir: Path
    name: str
    standalone: bool = False

    def load(self) -> ModuleType:
        """Imports the package from its folder, replacing any module that has its name."""
        return _import(*self)


def _import(install_dir: Path, name: str, standalone: bool) -> ModuleType:
    _set_aside(name)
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


def _set_aside(name: str) -> None:
    """Gives the modules of an earlier package of this name other names.

    What that package has wrapped still runs its code, and Dynamo imports that by its name.
    """
    free = next(each for n in itertools.count() if (each := f"_{name}_{n}") not in sys.modules)
    for old in [m for m in sys.modules if m == name or m.startswith(f"{name}.")]:
        if type(module := sys.modules.pop(old)) is ModuleType:
            module.__name__ = free + old.removeprefix(name)
            sys.modules[module.__name__] = module


class _Hidden(ModuleType):
    @staticmethod
    def insert_guards(program: object) -> object:
        return program


def hide_package(name: str) -> None:
    """Makes importing the package do nothing, so that a model is examined without it."""
    sys.modules[name] = _Hidden(name)


def hidden() -> list[str]:
    """Returns the names of the packages that `hide_package` has hidden."""
    return [name for name, module in list(sys.modules.items()) if type(module) is _Hidden]
