"""Importing a generated package."""

from __future__ import annotations

import importlib.util
import sys
import warnings
from pathlib import Path
from types import ModuleType

from codegen.files.errors import FakegenError


def import_package(install_dir: Path, name: str) -> ModuleType:
    """From this folder, and afresh, whatever had the name before."""
    for loaded in [m for m in sys.modules if m == name or m.startswith(f"{name}.")]:
        del sys.modules[loaded]
    spec = importlib.util.spec_from_file_location(
        name, install_dir / "python" / name / "__init__.py"
    )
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


def hide_package(name: str) -> None:
    """Lets a model that already imports the package be examined as it is without it."""
    module = sys.modules[name] = ModuleType(name)
    vars(module)["insert_guards"] = lambda program: program
