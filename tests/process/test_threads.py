"""Programs and kernels with threads and children of their own, which a fork does not have."""

import os
import re
import signal
import subprocess

import pytest
import yaml

OPENMP = """
    void fill(float *out, long count) {
    #pragma omp parallel for num_threads(3) if(count > 0)
      for (long i = 0; i < count; i++) out[i] = i;
    }
"""
KERNELS = """
    import ctypes, os, queue, threading
    from concurrent.futures import ThreadPoolExecutor
    import torch

    native = ctypes.CDLL(os.path.join(os.path.dirname(__file__), "fill.so"))
    pool, requests, answers = ThreadPoolExecutor(1), queue.Queue(), queue.Queue()

    def serve():
        while True:
            answers.put(requests.get()())

    threading.Thread(target=serve, daemon=True).start()

    @torch.library.custom_op("kit::openmp", mutates_args=())
    def openmp(x: torch.Tensor) -> torch.Tensor:
        out = torch.empty(len(x) + 1)
        native.fill(ctypes.c_void_p(out.data_ptr()), ctypes.c_long(len(out)))
        return out

    @torch.library.custom_op("kit::pooled", mutates_args=())
    def pooled(x: torch.Tensor) -> torch.Tensor:
        return pool.submit(x.new_zeros, len(x) + 1).result()

    @torch.library.custom_op("kit::only_if_large", mutates_args=())
    def only_if_large(x: torch.Tensor) -> torch.Tensor:
        if len(x) < 6:
            return x.new_zeros(len(x) + 1)
        requests.put(lambda size=len(x): torch.zeros(size + 1, dtype=x.dtype))
        return answers.get()

    EXTRA = 1

    @torch.library.custom_op("kit::configured", mutates_args=())
    def configured(x: torch.Tensor) -> torch.Tensor:
        return pool.submit(x.new_zeros, len(x) + EXTRA).result()

    def run(x):
        return openmp(x), pooled(x), only_if_large(x)
"""


@pytest.fixture
def entries(tmp_path):
    def entries():
        ops = yaml.safe_load((tmp_path / "ops.yaml").read_text())["ops"]
        return {re.search(r"::(\w+)", op["func"])[1]: op for op in ops}

    return entries


@pytest.fixture
def kernels(write, tmp_path):
    write("kernels.py", KERNELS)
    flags = ["-shared", "-fPIC", "-fopenmp", "-o", tmp_path / "fill.so"]
    subprocess.run(["gcc", write("fill.c", OPENMP), *flags], check=True)


def is_general(entry):
    return "x.shape[0] + 1" in entry["returns"] and "x.shape[0] " not in str(entry.get("domain"))


def test_record_probes_kernels_with_threads_and_fails_fast_on_a_scripts_own(
    kernels, write, fakegen, entries
):
    program = """
        import torch, kernels
        from concurrent.futures import ThreadPoolExecutor

        left_open = ThreadPoolExecutor(1)

        @torch.library.custom_op("main::stuck", mutates_args=())
        def stuck(x: torch.Tensor) -> torch.Tensor:
            return left_open.submit(x.clone).result()

        @torch.library.custom_op("main::brief", mutates_args=())
        def brief(x: torch.Tensor) -> torch.Tensor:
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(x.new_zeros, len(x) + 1).result()

        kernels.EXTRA = 5
        kernels.run(x := torch.ones(4)), stuck(x), brief(x), kernels.configured(x)
    """
    done = fakegen("record", "--out", "ops.yaml", "--budget", 150, write("main.py", program))
    found = entries()
    assert all(is_general(found[name]) for name in ("openmp", "pooled", "only_if_large", "brief"))
    assert "x.shape[0] + 5" in found["configured"]["returns"]
    assert re.search(r"main::stuck was not probed.*to a module", done.stdout)


def test_fix_loads_a_case_anew_whose_import_starts_threads(kernels, write, fakegen, entries):
    case = """
        import torch, kernels

        model, example_args = lambda x: kernels.pooled(x), (torch.ones(4),)
        model(*example_args)
    """
    places = ("--out", "ops.yaml", "--install-dir", "gen", "--budget", 100, "--standalone")
    fakegen("fix", write("case.py", case), *places, "--timeout", 30)
    assert is_general(entries()["pooled"])


def test_fix_loads_a_case_anew_that_holds_a_process_pool(write, fakegen, entries):
    case = """
        from concurrent.futures import ProcessPoolExecutor
        import numpy as np, torch

        pool = ProcessPoolExecutor(1)

        @torch.library.custom_op("case::pooled", mutates_args=())
        def pooled(x: torch.Tensor) -> torch.Tensor:
            return torch.from_numpy(pool.submit(np.tanh, x.numpy()).result())

        model, example_args = lambda x: pooled(x), (torch.ones(4),)
    """
    places = ("--out", "ops.yaml", "--install-dir", "gen", "--budget", 40)
    done = fakegen("fix", write("case.py", case), *places, "--backend", "aot_eager")
    assert "pooled" in entries() and "Traceback" not in done.stderr


def test_the_program_exits_as_it_would_alone(write, fakegen, tmp_path, entries):
    program = """
        import atexit, os

        os.environ["OMP_NUM_THREADS"] = "1"
        import torch

        library = torch.library.Library("main", "DEF")
        library.define("inner(Tensor x) -> Tensor")
        library.impl("inner", lambda x: x[::2].clone(), "AutogradCPU")
        library.define("outer(Tensor x) -> Tensor")
        library.impl("outer", lambda x: torch.ops.main.inner(x) + 1, "CPU")
        library.define("composite(Tensor x) -> Tensor")
        library.impl("composite", lambda x: torch.ops.main.outer(x), "CompositeImplicitAutograd")

        atexit.register((log := open("out.txt", "w")).close)
        print(torch.get_num_threads(), len(torch.ops.main.composite(torch.ones(6))), file=log)
        atexit.register(print, "goodbye")
    """
    done = fakegen("record", "--out", "ops.yaml", "--budget", 0, write("main.py", program))
    assert (tmp_path / "out.txt").read_text() == "1 3\n" and done.stdout.count("goodbye") == 1
    assert "outer" in entries()


def test_record_ends_when_the_program_crashes_and_its_child_lives(write, python, tmp_path):
    program = """
        import os, time, torch

        @torch.library.custom_op("main::same", mutates_args=())
        def same(x: torch.Tensor) -> torch.Tensor:
            return x.clone()

        same(torch.ones(3))
        if child := os.fork():
            open("child", "w").write(str(child))
            os.abort()
        os.close(1), os.close(2), time.sleep(900)
    """
    write("main.py", program)
    try:
        done = python("-m", "codegen", "record", "--out", "ops.yaml", "main.py", status=1)
    finally:
        os.kill(int((tmp_path / "child").read_text()), signal.SIGKILL)
    assert (
        "killed by SIGABRT" in done.stderr and "main::same" in (tmp_path / "ops.yaml").read_text()
    )


BLOCKS = """
    import torch

    BLOCK = 8

    @torch.library.custom_op("kit::pad", mutates_args=())
    def pad(x: torch.Tensor) -> torch.Tensor:
        return x.new_zeros(-(-len(x) // BLOCK) * BLOCK)
"""


@pytest.mark.parametrize("command", ["record", "fix --install-dir gen --standalone"])
def test_a_setting_that_the_program_changes_reaches_the_probes(write, fakegen, entries, command):
    """At the observed size, both blocks give the same result."""
    write("kit.py", BLOCKS)
    case = """
        import kit, torch

        def model(x):
            kit.BLOCK = 16
            return kit.pad(x)

        example_args = (torch.ones(32),)
        if __name__ == "__main__":
            model(*example_args)
    """
    fakegen(*command.split(), "--out", "ops.yaml", "--budget", 400, write("case.py", case))
    assert "16" in entries()["pad"]["returns"]
