"""After a change to any input, a cached run and a cold one give the same bytes."""

import os
import shutil
import subprocess
import sys

import pytest

from codegen import generate

SPEC = """\
version: 1
ops:
  - func: a::pool(Tensor x, SymInt k, bool with_indices=False) -> Tensor
    flagged: [missing-fake-kernel]
    returns: x.new_empty((*x.shape[:-1], ceil_div(x.shape[-1], k)))
"""
RULES = "version: 1\nrules:\n  - {name: missing-fake-kernel, generate: [fake, guard]}\n"


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name[0] != ".")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def edit(path, old, new):
    """Leaves the file's times as they were: only the content may tell a cache."""
    before, text = path.stat(), path.read_text(encoding="utf-8")
    assert old in text
    path.write_text(text.replace(old, new), encoding="utf-8")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


CHANGES = {
    "spec": lambda root: edit(root / "ops.yaml", "[-1]", "[-2]"),
    "rules": lambda root: edit(root / "rules.yaml", "fake, guard", "fake,      "),
    "no rules": lambda root: {"rules": ()},
    "library": lambda root: {"library": "fbgemm", "format": False},
    "name": lambda root: {"name": "other"},
    "shards": lambda root: {"shards": 1},
    "format": lambda root: {"format": False},
    "edited output": lambda root: edit(root / "gen/python/fakes/_primitives.py", "int", "str"),
    "deleted output": lambda root: (root / "gen/cpp/Kernels_0.cpp").unlink(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_by_the_user(change, write, tmp_path):
    options = {"spec": write("ops.yaml", SPEC), "rules": write("rules.yaml", RULES), "shards": 2}
    generate(tmp_path / "gen", **options)
    assert not generate(tmp_path / "gen", **options).changed
    options |= CHANGES[change](tmp_path) or {}
    assert bool(generate(tmp_path / "gen", **options).changed) == (change != "no rules")
    generate(tmp_path / "cold", **options)
    assert contents(tmp_path / "gen") == contents(tmp_path / "cold")


@pytest.mark.parametrize("name", [".fakegen-run", ".fakegen-format", ".fakegen-manifest.json"])
def test_damaged_bookkeeping(name, write, tmp_path):
    generate(tmp_path / "gen", write("ops.yaml", SPEC))
    before = contents(tmp_path / "gen")
    edit(tmp_path / "gen" / name, *(("return", "yield") if "format" in name else ("cpp/", "../")))
    generate(tmp_path / "gen", write("ops.yaml", f"{SPEC}# another input\n"))
    assert contents(tmp_path / "gen") == before


def test_a_change_to_the_tool(write, tmp_path, request):
    for name in ("codegen", "templates", "yaml"):
        ignored = shutil.ignore_patterns("__pycache__", "gallery")
        shutil.copytree(request.config.rootpath / name, tmp_path / name, ignore=ignored)
    write("ops.yaml", SPEC)

    def run(folder):
        """Whether it took the cache's word, and so never loaded the spec reader."""
        command = ["-B", "-v", "-m", "codegen", "--spec", "ops.yaml", "--install-dir", folder]
        done = subprocess.run([sys.executable, *command], cwd=tmp_path, capture_output=True)
        assert done.returncode == 0, done.stderr[-2000:]
        return b"codegen.spec.reader" not in done.stderr

    assert [run("gen"), run("gen")] == [False, True]
    for name, old, new in [
        ("codegen/__init__.py", '__version__ = "', '__version__ = "1'),
        ("templates/cpp/Kernels.h.jinja", "#pragma once", "#pragma  once"),
        ("codegen/runtime/_errors.py", "How a rule", "When a rule"),
        ("yaml/rules.yaml", "name: no-rule", "name: no-rule "),
        (
            "codegen/emit/formatting.py",
            "PY310}, width)",
            "PY310}, width - 20)",
        ),
    ]:
        edit(tmp_path / name, old, new)
        assert not run("gen"), name
    run("cold")
    assert contents(tmp_path / "gen") == contents(tmp_path / "cold")
