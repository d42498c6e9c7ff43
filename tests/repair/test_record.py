"""`fakegen record`, run as a user runs it."""

import ctypes
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml

OPS = """
    import ledger
    import torch

    @torch.library.custom_op("shop::pad", mutates_args=())
    def pad(x: torch.Tensor, extra: int) -> torch.Tensor:
        ledger.note(x.numpy().size, extra)
        return x.new_zeros(len(x) + extra)

    @torch.library.custom_op("shop::right", mutates_args=())
    def right(x: torch.Tensor) -> torch.Tensor:
        return x.clone()

    right.register_fake(torch.empty_like)

    @torch.library.custom_op("shop::lucky", mutates_args=())
    def lucky(x: torch.Tensor) -> torch.Tensor:
        return x.new_zeros(2 * len(x))

    lucky.register_fake(lambda x: x.new_empty(x.shape[0] + 4))
"""
CALL = "import os, sys, torch, shop\nshop.pad(torch.ones(5), 3)\n"
PAD = "shop::pad(Tensor x, SymInt extra) -> Tensor"


#: Notes calls in any process. A confined kernel can write to no file, so it uses shared memory.
LEDGER = """
    import ctypes

    libc = ctypes.CDLL(None)
    libc.shmat.restype = ctypes.c_void_p
    cells = (ctypes.c_long * 20_000).from_address(libc.shmat({segment}, None, 0))

    def note(*pair):
        cells[0] += 2
        cells[cells[0] : cells[0] + 2] = pair
"""


@pytest.fixture
def kernel_calls(write):
    libc, ledger = ctypes.CDLL(None), {}
    segment = libc.shmget(0, 8 * 20_000, 0o600)
    exec(write("ledger.py", LEDGER.format(segment=segment)).read_text(), ledger)
    cells = ledger["cells"]
    yield lambda: [(cells[at], cells[at + 1]) for at in range(2, cells[0] + 1, 2)]
    libc.shmctl(segment, 0, None)  # IPC_RMID


@pytest.fixture
def record(fakegen, write, kernel_calls):
    write("shop.py", OPS)

    def record(*arguments, budget=150, **options):
        return fakegen("record", "--out", "ops.yaml", "--budget", budget, *arguments, **options)

    return record


def entries(folder):
    spec = yaml.safe_load((folder / "ops.yaml").read_text())
    return {entry["func"].partition("(")[0]: entry for entry in spec["ops"]}


def test_a_script_gives_rules_that_hold_at_new_sizes(record, write, fakegen, python, tmp_path):
    write(
        "main.py",
        """
        import atexit, sys, threading, time, torch, shop

        assert __name__ == "__main__" and sys.argv[1:] == ["--budget", "x"]
        atexit.register(print, "goodbye")
        shop.pad(torch.ones(5), 3)
        shop.right(torch.ones(5))
        threading.Timer(0.2, shop.lucky, [torch.ones(4)]).start()
        """,
    )
    done = record("main.py", "--budget", "x")
    assert "goodbye" in done.stdout and "[3/3]" in done.stderr
    rows = dict(line.split(None, 1) for line in done.stdout.splitlines() if "shop::" in line)
    assert rows["shop::right"] == "nothing to repair" and rows["shop::pad"].startswith("added")
    assert {name: entry["flagged"] for name, entry in entries(tmp_path).items()} == {
        "shop::pad": ["missing-fake-kernel"],
        "shop::lucky": ["mismatched-fake-kernel"],
    }

    fakegen("--spec", "ops.yaml", "--install-dir", "gen")
    check = """
import fakes, torch
x = torch.empty(50, device="meta")
print(len(torch.ops.shop.pad(x, 11)), len(torch.ops.shop.lucky(x)))
"""
    assert python("-c", check, path=["gen/python"]).stdout.split() == ["61", "100"]

    first = (tmp_path / "ops.yaml").read_bytes()
    (tmp_path / "ops.yaml").unlink()
    record("main.py", "--budget", "x")
    assert (tmp_path / "ops.yaml").read_bytes() == first


def test_pytest_with_ops_that_live_inside_one_test(record, write, tmp_path):
    write(
        "test_it.py",
        """
        import pytest, torch

        @pytest.mark.parametrize("size", [3, 4, 5])
        def test_scoped(size):
            with torch.library._scoped_library("brief", "DEF") as library:
                library.define("twice(Tensor x) -> Tensor")
                library.impl("twice", lambda x: torch.cat([x, x]), "CPU")
                assert len(torch.ops.brief.twice(torch.ones(size))) == 2 * size

        def test_collected():
            library = torch.library.Library("lost", "DEF")
            library.define("head(Tensor x) -> Tensor")
            library.impl("head", lambda x: x.new_zeros(x.shape[:1]), "CPU")
            torch.ops.lost.head(torch.ones(3, 2))

        def test_failing():
            assert False
        """,
    )
    done = record("-m", "pytest", "-q", "-p", "no:cacheprovider", "test_it.py", status=1)
    assert "1 failed, 4 passed" in done.stdout and "exited with status 1" in done.stderr
    assert done.stderr.count("brief::twice: ") == 1
    found = entries(tmp_path)
    assert found.keys() == {"brief::twice", "lost::head"}
    assert all(entry["inferred"]["probes"] > 30 for entry in found.values())
    assert "imports" not in (tmp_path / "ops.yaml").read_text()


@pytest.mark.parametrize(
    ("ending", "message"),
    [("1 / 0", "raised ZeroDivisionError"), ("os.abort()", "killed by SIGABRT")],
)
def test_a_program_that_fails_still_writes(record, write, tmp_path, ending, message):
    write("main.py", CALL + ending)
    assert message in record("main.py", status=1).stderr
    entry = entries(tmp_path)["shop::pad"]
    assert entry["inferred"]["probes"] > 1


READY = "print('ready', flush=True)"
#: The first signal does not end the sleep, as when it comes a moment before that begins.
#: A handler that runs late may stand for two signals, so it misses none.
MISSES_A_SIGNAL = f"""
import signal, time
def miss(*arguments):
    signal.signal(signal.SIGINT, own)
    if time.time() - float(open("sent").read()) > 0.05:
        own(*arguments)
own = signal.signal(signal.SIGINT, miss)
{READY}"""


@pytest.mark.parametrize(
    ("number", "start"),
    [(signal.SIGINT, READY), (signal.SIGTERM, MISSES_A_SIGNAL)],
    ids=["int", "term"],
)
def test_a_program_that_is_interrupted_still_writes(
    record, write, tmp_path, monkeypatch, number, start
):
    write("main.py", f"{CALL}{start}\nimport time; time.sleep(300)")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    command = [sys.executable, *"-m codegen record --out ops.yaml --budget 100 main.py".split()]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, text=True, **pipes) as process:
        assert process.stdout.readline() == "ready\n"
        write("sent", str(time.time()))
        process.send_signal(number)
        _, errors = process.communicate(timeout=120)
    assert process.returncode == 1 and "was interrupted" in errors
    assert entries(tmp_path)["shop::pad"]["inferred"]["probes"] > 1


def test_no_custom_op_call_is_a_failure_and_a_forks_call_counts(record, write, tmp_path):
    write(
        "main.py",
        """
        import multiprocessing, torch, shop

        child = multiprocessing.get_context("fork").Process(target=shop.pad, args=(torch.ones(2), 1))
        child.start()
        child.join()
        """,
    )
    assert "called no custom op" in record(write("idle.py", "import shop"), status=1).stderr
    assert not (tmp_path / "ops.yaml").exists()
    record("main.py")
    assert list(entries(tmp_path)) == ["shop::pad"]


def test_a_budget_of_zero_calls_nothing(record, write, kernel_calls):
    write("main.py", CALL)
    record("main.py", budget=0)
    assert kernel_calls() == [(5, 3)]


def test_probe_false_and_the_users_own_entry_are_left_alone(record, write, tmp_path, kernel_calls):
    spec = f"""
        # mine
        version: 1
        ops:
          - func: {PAD}
            probe: false
            returns: x.new_empty(x.shape)
    """
    before = write("ops.yaml", spec).read_text()
    write("main.py", CALL)
    assert "spec-disagrees" in record("main.py", status=1).stdout
    assert kernel_calls() == [(5, 3)]
    assert (tmp_path / "ops.yaml").read_text().replace("imports: [shop]\n", "") == before


def test_probe_names_the_arguments_to_keep(record, write, tmp_path, kernel_calls):
    spec = f"""
        version: 1
        ops:
          - func: {PAD}
            inferred: {{probes: 0, device: cpu}}
            probe: [extra]
    """
    write("ops.yaml", spec)
    write("main.py", CALL)
    record("main.py")
    sizes, extras = map(set, zip(*kernel_calls()))
    assert extras == {3} and len(sizes) > 5 and len(kernel_calls()) < 3 * 150
    assert entries(tmp_path)["shop::pad"]["probe"] == ["extra"]


def test_addresses_handles_and_collectives_run_once(record, write, tmp_path, kernel_calls):
    write(
        "main.py",
        """
        import ledger, torch

        library = torch.library.Library("raw", "DEF")
        x = torch.ones(4)
        for schema, number in [
            ("peek(Tensor x, int where)", x.data_ptr()),
            ("use(Tensor x, int blas_handle)", 7),
            ("all_reduce(Tensor x, int rank)", 0),
        ]:
            name = schema.partition("(")[0]

            def kernel(x, number, name=name):
                ledger.note(len(name), 0)
                return x.clone()

            library.define(f"{schema} -> Tensor")
            library.impl(name, kernel, "CPU")
            getattr(torch.ops.raw, name)(x, number)
        """,
    )
    done = record("main.py", status=1)
    assert "baked-address" in done.stdout
    assert kernel_calls() == [(len(name), 0) for name in ("peek", "use", "all_reduce")]
    assert [entry["probe"] for entry in entries(tmp_path).values()] == [False] * 3


def test_a_missing_program_is_bad_usage(record):
    assert "there is no file nowhere.py" in record("nowhere.py", status=2).stderr
    assert "there is no module nowhere" in record("-m", "nowhere", status=2).stderr
