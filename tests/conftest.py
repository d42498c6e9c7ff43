"""Fixtures that every part of the suite uses."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent

# Both cost more than they save when a process compiles one small graph.
os.environ.setdefault("TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS", "0")
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
# Inductor takes most of a small `fix`. The tests of the proof and of the contract ask for it.
os.environ.setdefault("FAKEGEN_BACKEND", "aot_eager")
# torch makes this an error only where `CI` is set.
os.environ.setdefault("TORCHINDUCTOR_ERROR_ON_CUSTOM_OP_ALIASING", "1")


@pytest.fixture(scope="session")
def shared():
    """The acceptance material that may lie beside the repository."""
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        pytest.skip("there is no ../shared beside this clone")
    return folder


@pytest.fixture
def write(tmp_path):
    """Writes dedented text to a file under tmp_path."""

    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return path

    return write


@pytest.fixture
def python(tmp_path):
    """Runs Python in tmp_path. Ops cannot be unregistered, so most tests need a process."""

    def python(*arguments, status=0, path=()):
        paths = [str(tmp_path / folder) for folder in path]
        done = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": os.pathsep.join([*paths, str(ROOT)])},
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return python


@pytest.fixture
def fakegen(python):
    """Runs the command line, and checks its exit status."""

    def fakegen(*arguments, **options):
        return python("-m", "codegen", *arguments, **options)

    return fakegen
