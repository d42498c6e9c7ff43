"""Imports point down the list of layers."""

import ast
from pathlib import Path

import codegen

PACKAGE = Path(codegen.__file__).parent
LAYERS = """cli gallery repair examine infer probe observe process evidence
    emit spec diagnostics files runtime""".split()
MODULES = [
    path.relative_to(PACKAGE)
    for path in PACKAGE.glob("*/**/*.py")
    if not {"examples", "cmake"} & set(path.relative_to(PACKAGE).parent.parts)
]


def imports():
    """(module, the parts of a name that it imports)"""
    for path in MODULES:
        for node in ast.walk(ast.parse((PACKAGE / path).read_text(encoding="utf-8"))):
            if isinstance(node, (ast.Import, ast.ImportFrom)) and not getattr(node, "level", 0):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((path, (prefix + alias.name).split(".")) for alias in node.names)


def test_no_import_points_up():
    assert {path.parts[0] for path in MODULES} == set(LAYERS)
    assert any(len(path.parts) > 2 for path, _ in imports())
    upward = [
        (path, parts)
        for path, parts in imports()
        if parts[0] == "codegen" and parts[1] in LAYERS[: LAYERS.index(path.parts[0])]
    ]
    assert upward == []


def test_inference_and_the_runtime_stand_alone():
    used = {(path.parts[0], *parts[:2]) for path, parts in imports()}
    assert (
        not {(a, "codegen", b) for a in ("infer", "probe") for b in ("observe", "process")} & used
    )
    assert not [each for each in used if each[:2] == ("runtime", "codegen")]


def test_few_layers_import_torch():
    users = {path for path, parts in imports() if parts[0] == "torch"}
    others = {str(p) for p in users if p.parts[0] not in ("observe", "process", "runtime")}
    assert others == {"diagnostics/stacks.py"}


def test_every_public_name_resolves():
    assert all(getattr(codegen, name).__doc__ for name in codegen.__all__)
