"""The Python API, from a process that has state of its own or cannot usefully be forked."""

import yaml

LIBRARY = """
    import torch

    library = torch.library.Library("lib", "FRAGMENT")
    library.define("spread(Tensor x, int n) -> Tensor")
    library.impl("spread", lambda x, n: x.new_ones(n) * float(x.sum()), "CompositeImplicitAutograd")
    library.define("grow(Tensor x) -> Tensor")
    library.impl("grow", lambda x: x.new_ones(x.shape[0] + 1), "CPU")
"""
#: As on a machine with a GPU, once that has been used.
AFTER_A_GPU = """
    import codegen, torch
    from codegen.process import accelerators
    from codegen.repair import defaults

    accelerators.is_in_use, defaults.BUDGET = lambda: True, 150
"""


def test_the_callers_model_stays_as_it_was(write, python):
    script = """
        import codegen, torch
        import numpy as np

        @torch.library.custom_op("main::shifted", mutates_args=())
        def shifted(x: torch.Tensor) -> torch.Tensor:
            return x + 1

        class Model(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.norm, self.steps, self.sizes = torch.nn.BatchNorm1d(4), 0, []
                self.register_buffer("mean", torch.ones(4))
                self.register_buffer("bank", torch.from_numpy(np.memmap("bank", np.uint8, "w+", shape=2)))

            def forward(self, x):
                self.mean.mul_(0.5), self.bank.add_(1)
                self.steps += 1
                self.sizes.append(1)
                return self.norm(shifted(x))

        model, x = Model(), torch.randn(3, 4)
        model.mean.share_memory_()
        before = {name: value.clone() for name, value in model.state_dict().items()}
        generator = torch.get_rng_state()
        codegen.fix(model, (x,), budget=100)
        torch.testing.assert_close(model.state_dict(), before)
        assert (model.steps, model.sizes, model.norm.weight.grad) == (0, [], None)
        assert torch.equal(torch.get_rng_state(), generator)
    """
    python(write("run.py", script))


def test_a_model_of_the_script_is_sent_to_new_processes(write, python):
    script = """
    import library, os, sys

    torch.library.register_fake("lib::grow", lambda x: torch.empty_like(x))

    @torch.library.custom_op("main::own", mutates_args=())
    def own(x: torch.Tensor) -> torch.Tensor:
        return torch.cat([x, x])

    def in_numpy(x):
        return torch.from_numpy(x.numpy() + 1)

    class Model(torch.nn.Module):
        def forward(self, x):
            assert "library" in sys.modules and not hasattr(accelerators, "is_the_callers")
            ops = torch.ops.lib
            return ops.spread(x, x.shape[0]), ops.grow(x), in_numpy(x), own(x)

    accelerators.is_the_callers = True
    report = codegen.scan(Model(), (torch.rand(5),), dynamic_shapes=[[torch.export.Dim.DYNAMIC]])
    assert "_fakegen" not in sys.modules
    print(*sorted({finding.rule.name for finding in report.findings}))
    """
    write("library.py", LIBRARY)
    assert python("-c", f"if True:{AFTER_A_GPU}{script}").stdout.split() == [
        *("catch-all-reads-data", "mismatched-fake-kernel", "missing-fake-kernel"),
        *("not-an-op", "size-passed-as-int"),
    ]


def test_a_model_that_cannot_be_sent_is_not_blamed_for_what_a_fork_lacks(write, python):
    script = """
    import os, threading

    lock, caller = threading.Lock(), os.getpid()

    def model(x):
        with lock:
            assert os.getpid() == caller, "Cannot re-initialize the device"

    try:
        codegen.scan(model, (torch.ones(2),))
    except codegen.FakegenError as error:
        print(error)
    """
    said = python(write("run.py", AFTER_A_GPU + script)).stdout
    assert "because it has used a GPU" in said and "does not pickle" in said and "case file" in said


def test_a_gradient_that_cannot_be_asked_for_is_kept(write, fakegen, tmp_path):
    """Autograd needs a new process, which cannot have an op that the program defines."""
    script = """
    library = torch.library.Library("main", "FRAGMENT")
    library.define("scale(Tensor x) -> Tensor")
    library.impl("scale", lambda x: x * float(x.detach().sum()), "CompositeImplicitAutograd")
    torch.ops.main.scale(torch.ones(3, 4, requires_grad=True))
    """
    fakegen("record", "--budget", 150, "--out", "ops.yaml", write("main.py", AFTER_A_GPU + script))
    (entry,) = yaml.safe_load((tmp_path / "ops.yaml").read_text())["ops"]
    assert entry["wrap"]["differentiable"] == ["x"] and entry["inferred"]["probes"] > 30


def test_a_step_that_cannot_run_is_not_called_a_failure_of_the_model(write, python):
    case = """
        import torch

        @torch.library.custom_op("case::same", mutates_args=())
        def same(x: torch.Tensor) -> torch.Tensor:
            return x.clone()

        def model(x):
            return same(x)

        example_args = (torch.ones(2),)
    """
    script = """
        import sys
        from codegen.cli.main import main
        from codegen.observe.trace import modes

        modes.Reference = None  # a bug of the tool's
        sys.exit(main("fix case.py --out ops.yaml --install-dir gen --budget 0".split()))
    """
    write("case.py", case)
    said = python(write("run.py", script), status=1).stdout
    assert "error[check-not-run]: non-strict export was not checked" in said
    assert "fails with the repair" not in said and "agrees with the eager model" not in said


def test_tracing_has_a_time_limit(write, python):
    case = """
        import time, torch

        def model(x):
            time.sleep(600 * torch.compiler.is_exporting())
            return x + 1

        example_args = (torch.ones(2),)
    """
    write("case.py", case)
    script = "import codegen, torch._dynamo; print(codegen.scan('case.py', timeout=1.5))"
    assert "tracing did not finish within 15 s" in python("-c", script).stdout
