"""Builds a spec with both back ends, and loads them side by side."""

import importlib
import itertools
import json
import os
import shlex
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch

from codegen import generate

TORCH = Path(torch.__file__).parent
FLAGS = ["-std=c++20", "-Wall", "-Wextra", "-Werror", "-isystem", str(TORCH / "include")]
COMPILER = shlex.split(os.environ.get("CXX", "c++"))
_NUMBERS = itertools.count()


@pytest.fixture
def namespace():
    return f"registration{next(_NUMBERS)}"


@pytest.fixture
def package(tmp_path, namespace, monkeypatch):
    """Generates and imports a package; `$` in an entry stands for this test's namespace."""

    def package(*entries, head="", rules=None):
        name = f"{namespace}_{next(_NUMBERS)}"
        text = f"version: 1\n{head}\nops:\n" + "".join(f"- {{{e}}}\n" for e in entries)
        (spec := tmp_path / "ops.yaml").write_text(text.replace("$", namespace))
        (policy := tmp_path / "rules.yaml").write_text(f"version: 1\nrules: [{rules or ''}]")
        generate(tmp_path / name, spec, rules=policy, name=name, shards=1, format=False)
        monkeypatch.syspath_prepend(tmp_path / name / "python")
        with warnings.catch_warnings():
            warnings.simplefilter("error", UserWarning)
            return importlib.import_module(name)

    return package


def run(command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:6000]


def compile_object(source):
    source = Path(source)
    run([*COMPILER, *FLAGS, "-fPIC", "-fvisibility=hidden", "-c", source.name], source.parent)
    return source.with_suffix(".o")


@pytest.fixture(scope="session")
def link(tmp_path_factory):
    """Compiles generated sources to a library. The runtime is the same for every spec."""
    runtime = {}

    def link(sources):
        objects = []
        for source in map(Path, sources):
            if source.stem in ("Runtime", "Derived") and source.stem not in runtime:
                runtime[source.stem] = compile_object(source)
            objects.append(runtime.get(source.stem) or compile_object(source))
        library = tmp_path_factory.mktemp("library") / "ops.so"
        torch_flags = [f"-L{TORCH / 'lib'}", "-lc10", "-ltorch_cpu"]
        run([*COMPILER, "-shared", *objects, *torch_flags, "-o", library], library.parent)
        return library

    return link


@pytest.fixture(scope="session")
def clang():
    """Holds sources to clang's warnings, without building them."""
    if not shutil.which("clang++"):
        pytest.skip("clang++ is not installed")
    return lambda sources: run(["clang++", *FLAGS, "-fsyntax-only", *sources], None)


@pytest.fixture(scope="session")
def load(tmp_path_factory, link):
    """Defines `entries`, whose schemas have no namespace, as `<name>_<back end>::...`."""

    def load(name, back_end, entries):
        namespace, folder = f"{name}_{back_end}", tmp_path_factory.mktemp(name)
        ops = [{**entry, "func": f"{namespace}::{entry['func']}"} for entry in entries]
        (folder / "ops.yaml").write_text(json.dumps({"version": 1, "ops": ops}, indent=1))
        for op in ops:
            op_name, parenthesis, rest = op["func"].partition("(")
            torch.library.define(op_name, parenthesis + rest)
        package = namespace if back_end == "python" else "fakes"
        generated = generate(folder, folder / "ops.yaml", name=package, shards=1, format=False)
        if back_end == "cpp":
            torch.ops.load_library(link(generated.cpp_sources))
        else:
            sys.path.insert(0, str(folder / "python"))
            importlib.import_module(package)
            sys.path.remove(str(folder / "python"))
        return getattr(torch.ops, namespace), folder

    return load
