"""A kill, Ctrl-C or another run at the same time leaves each file whole."""

import os
import random
import signal
import sys
import time
from pathlib import Path

import pytest

from codegen.spec.entry import Entry
from codegen.spec.merge import merge_into
from codegen.spec.reader import load_spec
from codegen.spec.schema_parser import parse_schema

MINE = "# mine\nversion: 1\nops:\n  - func: a::mine(Tensor x) -> Tensor  # keep\n"
CALLS = {"open", "write", "flush", "fsync", "chmod", "replace", "unlink", "rmdir", "mkdir"}


def signalled_at(step, number, work):
    """`work`, signalled before or after its `step`th file operation once it holds the lock.

    A signal on a timer would seldom land in the few milliseconds of writing.
    """

    def run():
        left, is_locked = step, False

        def watch(frame, event, function):
            nonlocal left, is_locked
            name = function.__name__ if event.startswith("c_") else ""
            is_locked |= name == "flock"
            if is_locked and name in CALLS and not isinstance(function.__self__, str):
                left -= 1
                if left == 0:
                    os.kill(os.getpid(), number)

        sys.setprofile(watch)
        return work()

    return run


def entry(name):
    schema = parse_schema(f"a::{name}(Tensor x) -> Tensor")
    return Entry(schema, cases=[(None, ("torch.empty_like(x)",))])


@pytest.mark.parametrize(
    "number, status", [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGINT, 130)], ids=["kill", "^C"]
)
def test_a_signal_while_writing(variants, fork, number, status):
    draw, states = random.Random(number), set()
    for step in [*range(1, 13, 2), *draw.sample(range(13, 450), 14)]:
        process = fork(signalled_at(step, number, lambda: variants.run("new")))
        assert process.wait() in (status, 0) and "Traceback" not in process.output
        states.add(variants.state())
        for name in ["new", "old"][draw.randrange(2) :]:
            assert variants.run(name) == 0 and variants.state() == name
    assert "mixed" in states


def test_a_kill_at_a_random_time(variants, fork):
    draw, started, statuses = random.Random(0), time.monotonic(), set()
    assert fork(lambda: variants.run("new")).wait() == 0
    duration = time.monotonic() - started
    for _ in range(10):
        assert variants.run("old") == 0 and variants.state() == "old"
        process = fork(lambda: variants.run("new"))
        time.sleep(draw.uniform(0, duration))
        process.send(signal.SIGKILL)
        statuses.add(process.wait())
        variants.state()
    assert -signal.SIGKILL in statuses


def test_a_kill_at_each_step_of_a_merge(tmp_path, fork):
    spec, seen = tmp_path / "ops.yaml", set()

    def merge():
        merge_into(spec, [entry("added")], ["library"])

    spec.write_text(MINE)
    merge()
    merged = spec.read_text()
    for step in range(1, 200):
        spec.write_text(MINE)
        if fork(signalled_at(step, signal.SIGKILL, merge)).wait() == 0:
            break
        seen.add(spec.read_text())
        merge()
        assert spec.read_text() == merged and os.listdir(tmp_path) == ["ops.yaml"]
    assert seen == {MINE, merged}


CASE = """
    import torch

    @torch.library.custom_op("a::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    model, example_args = lambda x: twice(x), (torch.ones(3),)
    model(*example_args)
"""
KILLER = """
    import os, pathlib, signal, sys
    from codegen.cli.main import main
    from codegen.observe import private

    def is_spec(frame):
        return str(frame.f_locals.get("path")).endswith("ops.yaml")

    def run(after):
        def watch(frame, event, function):
            if event == "c_return" and frame.f_globals.get("__name__") == "codegen.files.disk":
                if function.__name__ == after and (after == "close" or is_spec(frame)):
                    os.kill(os.getpid(), signal.SIGKILL)

        spec.write_text(mine)
        if (pid := os.fork()) == 0:
            os.register_at_fork(after_in_child=lambda: sys.setprofile(None))
            sys.setprofile(watch)
            os._exit(main(sys.argv[1:]))
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), spec.read_text()

    private.preload()
    spec, mine = pathlib.Path("ops.yaml"), "version: 1  # mine\\n"
    late, early, whole = run("close"), run("write"), run(None)
    assert whole[0] == 0 and whole[1].startswith(mine) and "a::twice" in whole[1]
    assert (early, late) == ((-signal.SIGKILL, mine), (-signal.SIGKILL, whole[1]))
    assert not list(spec.parent.rglob("*.partial"))
"""


@pytest.mark.parametrize(
    "command",
    ["record --out ops.yaml", "fix --out ops.yaml --install-dir gen"],
    ids=["record", "fix"],
)
def test_a_kill_while_a_command_merges(write, python, command):
    python(write("kill.py", KILLER), *command.split(), "--budget", 0, write("case.py", CASE))


def test_200_pairs_of_runs_into_one_folder(variants, fork):
    """Two long-lived processes start each pair of runs together: a fork costs more than a run."""
    names = ("old", "new")
    starts, (done, report) = {name: os.pipe() for name in names}, os.pipe()

    def serve(name):
        while os.read(starts[name][0], 1) == b"1":
            status = 70
            try:
                status = variants.run(name)
            finally:
                os.write(report, bytes([status]))

    processes = [fork(lambda name=name: serve(name)) for name in names]
    states = set()
    try:
        for _ in range(200):
            # Neither may stop early at the cache.
            Path("gen/.fakegen-run").unlink()
            for _, start in starts.values():
                os.write(start, b"1")
            assert os.read(done, 1) + os.read(done, 1) == b"\0\0"
            states.add(variants.state())
    finally:
        for _, start in starts.values():
            os.write(start, b"0")
        statuses = [process.wait() for process in processes]
    assert statuses == [0, 0] and states == {"old", "new"}
    for name in names:
        assert variants.run(name) == 0 and variants.state() == name


def test_merges_at_the_same_time_lose_no_entry(tmp_path, fork):
    (spec := tmp_path / "ops.yaml").write_text(MINE)

    def merge(prefix):
        for index in range(10):
            merge_into(spec, [entry(f"{prefix}{index}")], [])

    processes = [fork(lambda prefix=prefix: merge(prefix)) for prefix in "abc"]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert len(load_spec([spec]).ops) == 31 and spec.read_text().startswith(MINE)
