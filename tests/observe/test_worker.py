"""The worker: what a bad kernel costs, and the new interpreter that an accelerator needs."""

import pytest
import yaml

KERNELS = """
    import ctypes, time
    import torch

    @torch.library.custom_op("risky::run", mutates_args=())
    def run(x: torch.Tensor, mode: int) -> torch.Tensor:
        if mode == 1:
            ctypes.string_at(0)
        while mode == 2:
            pass
        if mode == 3:
            return torch.ones(2**31, dtype=torch.uint8)
        if mode == 4:
            time.sleep(600)
        if mode == 5:
            x.zero_()
        return x.new_zeros(len(x) + 1)

    @torch.library.custom_op("risky::grow", mutates_args=())
    def grow(x: torch.Tensor) -> torch.Tensor:
        return x.new_zeros(x.shape[0] + 1)
"""
NO_FORK = "from codegen.observe import isolation\nisolation.can_fork = lambda: False\n"


@pytest.mark.parametrize("forks", [True, False])
def test_a_bad_kernel_costs_one_probe(write, python, forks):
    write("risky.py", KERNELS)
    # Each death costs a new interpreter its import of torch.
    modes = (1, 0, 2, 3, 4, 5, 0) if forks else (1, 3, 5, 0)
    script = f"""
import torch, risky
from codegen.observe import worker
from codegen.observe.probes import Probe
from codegen.observe.watcher import Watcher

worker.PROBE_SECONDS = 0.4
watcher, x = Watcher(), torch.ones(3)
with watcher.watching():
    risky.run(x, 0)
target = watcher.targets["risky::run"]
with worker.Worker(target) as process:
    for mode in {modes}:
        if mode == 2:
            process.limit_time()
        outcome = process.run([Probe((target.calls[0].arguments[0], mode))])[0]
        print(outcome.status.value)
assert x.sum() == target.calls[0].values[0].sum() == 3
"""
    expected = ["returned", "crashed", "hung", "raised", "hung", "returned"]
    statuses = python("-c", NO_FORK * (not forks) + script).stdout.split()
    assert statuses == [expected[mode] for mode in modes]


def test_a_frozen_tensor_keeps_its_values(python):
    script = """
import torch
from codegen.observe.probes import Fill, Probe
from codegen.observe.watcher import Watcher
from codegen.observe.worker import Worker

@torch.library.custom_op("shop::total", mutates_args=())
def total(counts: torch.Tensor) -> torch.Tensor:
    return counts.new_zeros(int(counts.sum()))

watcher = Watcher()
with watcher.watching():
    total(torch.tensor([5, 2, 4]))
target = watcher.targets["shop::total"]
for frozen in ((), (0,)):
    with Worker(target, frozen=frozen) as worker:
        probe = Probe(target.calls[0].arguments, fill=Fill.CONSTANT)
        print(worker.run([probe])[0].results[0].numel)
"""
    assert python("-c", script).stdout.split() == ["0", "11"]


def test_record_without_fork_imports_modules_but_never_the_program(write, python, tmp_path):
    write("risky.py", KERNELS)
    write(
        "main.py",
        """
        import torch, risky

        print("ran", file=open("runs.log", "a"), flush=True)

        @torch.library.custom_op("main::own", mutates_args=())
        def own(x: torch.Tensor) -> torch.Tensor:
            return x.clone()

        own(risky.grow(torch.ones(4)))
        """,
    )
    script = "import codegen\nprint(codegen.record('ops.yaml', 'main.py', budget=150).outcomes)"
    assert "move it to a module" in python("-c", NO_FORK + script).stdout
    assert (tmp_path / "runs.log").read_text() == "ran\n"
    grow, own = yaml.safe_load((tmp_path / "ops.yaml").read_text())["ops"]
    assert grow["inferred"]["probes"] > 30 and "x.shape[0] + 1" in grow["returns"]
    assert own["inferred"]["probes"] == 1


def test_verify_without_fork_checks_the_fakes_of_this_process(write, python):
    write("risky.py", KERNELS)
    script = """
import codegen, torch, risky
risky.grow.register_fake(lambda x: x.new_empty(x.shape[0] * 2 - 3))
codegen.verify(risky.grow, (torch.ones(4),), budget=60)
"""
    assert "mismatched-fake-kernel" in python("-c", NO_FORK + script, status=1).stderr
