"""Imports point down the list of layers."""

import ast
from pathlib import Path

import codegen

PACKAGE = Path(codegen.__file__).parent
LAYERS = ["cli", "gallery", "repair", "infer", "observe", "emit", "spec", "diagnostics", "files"]


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def modules_by_layer():
    for rank, layer in enumerate(LAYERS):
        for path in (PACKAGE / layer).glob("*.py"):
            yield from ((rank, path, name.split(".")) for name in imported_modules(path))


def test_no_import_points_up():
    upward = [
        (path.name, parts)
        for rank, path, parts in modules_by_layer()
        if parts[0] == "codegen" and parts[1] in LAYERS[:rank]
    ]
    assert upward == []


def test_only_observe_imports_torch():
    users = {(LAYERS[rank], path.name) for rank, path, p in modules_by_layer() if p[0] == "torch"}
    assert {u for u in users if u[0] != "observe"} <= {("diagnostics", "stacks.py")}


def test_every_public_name_resolves():
    assert all(getattr(codegen, name).__doc__ for name in codegen.__all__)
