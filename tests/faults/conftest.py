"""Real processes at little cost: each is a fork of this one, which has imported the generator."""

import contextlib
import os
import signal
import sys
import traceback
import warnings

import pytest

from codegen.cli.main import main


class Process:
    """Runs `work` in a child. `wait` gives its exit code, or minus the signal that ended it."""

    def __init__(self, work):
        reading, writing = os.pipe()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # about idle threads
            self.pid = os.fork()
        if self.pid == 0:
            status = 70
            try:
                sys.stdout = sys.stderr = open(writing, "w", buffering=1)
                signal.signal(signal.SIGINT, signal.default_int_handler)
                status = int(work() or 0)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(status)
        os.close(writing)
        self._reading, self.output = reading, ""

    def send(self, number):
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.pid, number)

    def wait(self):
        with open(self._reading) as pipe:
            self.output = pipe.read()
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])


def snapshot(folder):
    """Every file and folder, but for the bookkeeping of a finished run."""
    kept = (".fakegen-manifest.json", ".fakegen-run", ".fakegen-format")
    paths = (path for path in folder.rglob("*") if path.name not in kept)
    return {p.relative_to(folder).as_posix(): p.is_file() and p.read_bytes() for p in paths}


class Variants:
    """Two runs, `old` and `new`, that differ in their rules, shard count and package name."""

    def __init__(self, root):
        self.root, self.folder, self.trees = root, root / "gen", {}
        for size, name in enumerate(("old", "new")):
            ops = (
                f"  - func: a::op{i}(Tensor x) -> Tensor\n    returns: x.new_empty({size})\n"
                for i in range(4)
            )
            (root / f"{name}.yaml").write_text("version: 1\nops:\n" + "".join(ops))
            assert self.run(name, name) == 0
            self.trees[name] = snapshot(root / name)

    def arguments(self, name, folder="gen"):
        options = ["--name", name, "--shards", "2" if name == "old" else "1", "--no-format"]
        return ["--spec", f"{name}.yaml", "--install-dir", folder, *options]

    def run(self, name, folder="gen"):
        return main(self.arguments(name, folder))

    def state(self):
        """`old`, `new` or `mixed`, after checking that each file is whole."""
        found = snapshot(self.folder)
        for path, content in found.items():
            whole = [tree[path] for tree in self.trees.values() if path in tree]
            assert content in whole or path.endswith(".partial"), path
        return next((name for name, tree in self.trees.items() if tree == found), "mixed")


@pytest.fixture
def variants(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    made = Variants(tmp_path)
    assert made.run("old") == 0
    return made


@pytest.fixture
def fork():
    if not hasattr(os, "fork"):
        pytest.skip("this platform cannot fork")
    return Process
