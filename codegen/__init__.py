"""Generates, infers and checks fake kernels for PyTorch custom ops.

The names in `__all__` are the public API. Every submodule is private.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from codegen.diagnostics.engine import DiagnosticEngine
    from codegen.diagnostics.model import Finding, Level, Rule
    from codegen.emit.generate import generate
    from codegen.files.errors import FakegenError
    from codegen.files.hashing import stable_hash
    from codegen.files.manager import FileManager
    from codegen.files.namespaces import NamespaceHelper
    from codegen.observe.cases.export_case import ExportCase, export_case, export_rewrite_case
    from codegen.observe.cases.support import SupportLevel
    from codegen.repair.audit import audit
    from codegen.repair.fix import fix
    from codegen.repair.record import record
    from codegen.repair.scan import scan
    from codegen.repair.verify import verify

__version__ = "0.1.0"
__all__ = [
    "DiagnosticEngine",
    "ExportCase",
    "FakegenError",
    "FileManager",
    "Finding",
    "Level",
    "NamespaceHelper",
    "Rule",
    "SupportLevel",
    "audit",
    "export_case",
    "export_rewrite_case",
    "fix",
    "generate",
    "record",
    "scan",
    "stable_hash",
    "verify",
]

# Imported on first use: generating must not pay for importing torch.
_HOMES = {
    "FakegenError": "files.errors",
    "FileManager": "files.manager",
    "NamespaceHelper": "files.namespaces",
    "generate": "emit.generate",
    "DiagnosticEngine": "diagnostics.engine",
    **dict.fromkeys(("Finding", "Level", "Rule"), "diagnostics.model"),
    **dict.fromkeys(
        ("ExportCase", "export_case", "export_rewrite_case"), "observe.cases.export_case"
    ),
    "SupportLevel": "observe.cases.support",
    **{name: f"repair.{name}" for name in ("audit", "fix", "record", "scan", "verify")},
    "stable_hash": "files.hashing",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
