"""Generates, infers and checks fake kernels for PyTorch custom ops.

The names in `__all__` are the public API. Every submodule is private.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from codegen.emit.generate import generate
    from codegen.files.errors import FakegenError
    from codegen.files.hashing import stable_hash
    from codegen.files.manager import FileManager
    from codegen.files.namespaces import NamespaceHelper

__version__ = "0.1.0"
__all__ = ["FakegenError", "FileManager", "NamespaceHelper", "generate", "stable_hash"]

# Imported on first use: generating must not pay for importing torch.
_HOMES = {
    "FakegenError": "files.errors",
    "FileManager": "files.manager",
    "NamespaceHelper": "files.namespaces",
    "generate": "emit.generate",
    "stable_hash": "files.hashing",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
