"""What a bad kernel costs, and what changes once an accelerator keeps a process from forking."""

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
NO_FORK = """
from codegen.observe.kernels import worker
from codegen.process import accelerators
accelerators.is_in_use = lambda: True
worker.Worker.is_fork = property(lambda self: False, lambda self, value: None)
"""
#: A twin of each kind, one of which a second round of tracing changes, and a wrong fake.
MODEL = """
    import torch

    library = torch.library.Library("lib", "FRAGMENT")
    library.define("spread(Tensor x, int n) -> Tensor")
    library.impl("spread", lambda x, n: x.new_ones(n) * float(x.sum()), "CompositeImplicitAutograd")
    library.define("grow(Tensor x) -> Tensor")
    library.impl("grow", lambda x: x.new_ones(x.shape[0] + 1), "CPU")
    torch.library.register_fake("lib::grow", torch.empty_like, lib=library)

    def in_numpy(x):
        return torch.from_numpy(x.numpy() + 1)

    class Opaque(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return torch.from_numpy(x.numpy() * 2)

    class Model(torch.nn.Module):
        def forward(self, x):
            ops = torch.ops.lib
            return ops.spread(x, x.shape[0]), ops.grow(x), in_numpy(x), Opaque.apply(x)
"""


@pytest.mark.parametrize("forks", [True, False])
def test_a_bad_kernel_costs_one_probe(write, python, forks):
    write("risky.py", KERNELS)
    modes = (1, 0, 2, 3, 4, 5, 0)
    script = f"""
import torch, risky
from codegen.observe.kernels import worker
from codegen.evidence.probes import Probe
from codegen.observe.capture.watcher import Watcher

worker.PROBE_SECONDS = 0.4
watcher, x = Watcher(), torch.ones(3)
with watcher.watching():
    risky.run(x, 0)
capture = watcher.take()["risky::run"]
process = worker.Worker(capture)
for mode in {modes}:
    outcome = process.run([Probe((capture.calls[0].arguments[0], mode))])[0]
    print(outcome.status.name.lower())
assert x.sum() == 3
"""
    expected = ["accepted", "crashed", "hung", "rejected", "hung", "accepted"]
    statuses = python("-c", NO_FORK * (not forks) + script).stdout.split()
    assert statuses == [expected[mode] for mode in modes]


def test_a_frozen_tensor_keeps_its_values(python):
    script = """
import torch
from codegen.evidence.probes import Fill, Probe
from codegen.observe.capture.watcher import Watcher
from codegen.observe.kernels.worker import Worker

@torch.library.custom_op("shop::total", mutates_args=())
def total(counts: torch.Tensor) -> torch.Tensor:
    return counts.new_zeros(int(counts.sum()))

watcher = Watcher()
with watcher.watching():
    total(torch.tensor([5, 2, 4]))
capture = watcher.take()["shop::total"]
for frozen in ((), (0,)):
    probe = Probe(capture.calls[0].arguments, fill=Fill.CONSTANT)
    print(Worker(capture, frozen).run([probe])[0].results[0].numel)
"""
    assert python("-c", script).stdout.split() == ["0", "11"]


def test_record_without_fork_imports_modules_but_never_the_program(write, python, tmp_path):
    write("risky.py", KERNELS)
    write("no_fork.py", NO_FORK)
    write(
        "main.py",
        """
        import torch, risky, no_fork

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


def test_scan_without_fork_takes_back_the_rules_that_it_tried(write, python):
    write("model.py", MODEL)
    script = """
import codegen, model, sys, torch
from codegen.repair import defaults

defaults.BUDGET = 200
call = model.Model(), (torch.rand(5),)
shapes = ({0: torch.export.Dim.DYNAMIC},)

def state():
    return model.in_numpy, torch.ops.lib.spread._op, dict(vars(model.Opaque))

before = state()
first, second = (codegen.scan(*call, dynamic_shapes=shapes) for _ in range(2))
assert first.findings == second.findings and state() == before and "_fakegen" not in sys.modules
print(*sorted({finding.rule.name for finding in first.findings}))
print(*(len(result) for result in first.apply_suggested_fixes(budget=200).module()(torch.rand(7))))
"""
    assert python("-c", NO_FORK + script).stdout.splitlines() == [
        "catch-all-reads-data mismatched-fake-kernel not-an-op size-passed-as-int",
        "7 8 7 7",
    ]


def test_a_gradient_that_cannot_be_asked_for_is_kept(write, fakegen, tmp_path):
    """Autograd needs a new process, which cannot have an op that the program defines."""
    script = """
        import torch
        from codegen.process import accelerators

        accelerators.is_in_use = lambda: True
        library = torch.library.Library("main", "FRAGMENT")
        library.define("scale(Tensor x) -> Tensor")
        library.impl("scale", lambda x: x * float(x.detach().sum()), "CompositeImplicitAutograd")
        torch.ops.main.scale(torch.ones(3, 4, requires_grad=True))
    """
    fakegen("record", "--budget", 150, "--out", "ops.yaml", write("main.py", script))
    (entry,) = yaml.safe_load((tmp_path / "ops.yaml").read_text())["ops"]
    assert entry["wrap"]["differentiable"] == ["x"] and entry["inferred"]["probes"] > 30


def test_a_new_process_that_cannot_repeat_a_call_is_reported(write, python):
    library = """
        import torch

        PAD, DTYPE = 1, None

        @torch.library.custom_op("lib::pad", mutates_args=())
        def pad(x: torch.Tensor) -> torch.Tensor:
            return torch.zeros(len(x) + PAD, dtype=DTYPE)

        pad.register_fake(lambda x: torch.empty(x.shape[0] + PAD, dtype=DTYPE))
    """
    script = """
import codegen, sys, torch, warnings

sys.path.insert(0, "folder")
import library

@torch.library.custom_op("main::own", mutates_args=())
def own(x: torch.Tensor) -> torch.Tensor:
    return x.clone()

own.register_fake(lambda x: x.new_empty(5))

def check(op):
    with warnings.catch_warnings(record=True) as caught:
        codegen.verify(op, (torch.ones(5),), budget=20)
    print([str(warning.message).partition("inputs: ")[2] for warning in caught])

torch.set_default_dtype(torch.float64)
for library.PAD, library.DTYPE in ((1, None), (4, None), (1, torch.int8)):
    check(library.pad)
check(own)
report = codegen.scan(lambda x: own(x), (torch.ones(5),))
print([finding.rule.name for finding in report.findings], report.successful())
"""
    write("folder/library.py", library)
    write("folder/profile.py", "raise SystemExit('this is not the standard module')")
    same, sizes, dtypes, own, scanned = python("-c", NO_FORK + script).stdout.splitlines()
    assert same == "[]" and sizes == dtypes and "lacks what the program has set" in sizes
    assert "move it to a module" in own and scanned == "['op-not-probed'] True"


@pytest.mark.parametrize("starts_driver", ["start()", "pass"], ids=["loading", "running"])
def test_tracing_without_fork_has_a_time_limit(write, python, starts_driver):
    case = f"""
        import time, torch
        from codegen.process import accelerators

        def start():
            accelerators.is_in_use = lambda: True

        def model(x):
            start()
            time.sleep(600 * torch.compiler.is_exporting())
            return x + 1

        {starts_driver}
        example_args = (torch.ones(2),)
    """
    write("case.py", case)
    script = """
import codegen
from codegen.repair import defaults

defaults.SLOW = 0.2
print(codegen.scan("case.py", timeout=20))
"""
    assert "tracing did not finish within 4 s" in python("-c", script).stdout
