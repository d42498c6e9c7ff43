"""The commands on a machine with a GPU, where a process that has used it cannot fork."""

import shutil
from pathlib import Path

import pytest
import torch
import yaml

# `is_available` would initialise the driver, and other tests fork from this process.
pytestmark = pytest.mark.skipif(not torch.cuda.device_count(), reason="there is no CUDA device")

CASE = """
    import torch, kernels

    gpu = torch.ops.gpu

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.tensor(2.0))

        def forward(self, x, ids, cache):
            return {results}

    def inputs(rows):
        made = torch.randn(rows, 6), torch.randint(rows, (rows + 2,)), torch.zeros(rows, 6)
        return tuple(tensor.cuda() for tensor in made)

    model, example_args, extra_args = Model().cuda(), inputs(5), inputs(11)
    dynamic_shapes = ({{0: torch.export.Dim.AUTO}},) * 3
"""
USE = """
    import torch, case, fakes

    def run(model):
        torch.manual_seed(0)
        args = [arg.clone() for arg in case.extra_args]
        results = model(*args)
        loss = sum(result.square().sum() for result in results if result.requires_grad)
        return results, args, torch.autograd.grad(loss, list(model.parameters()))

    program = torch.export.export(case.model, case.example_args, dynamic_shapes=case.dynamic_shapes)
    torch._dynamo.config.capture_dynamic_output_shape_ops = True
    compiled = torch.compile(case.model, fullgraph=True, dynamic=True)
    for model in (fakes.insert_guards(program).module(), compiled):
        torch.testing.assert_close(run(model), run(case.model))
"""


@pytest.fixture
def case(write, tmp_path):
    shutil.copy(Path(__file__).with_name("kernels.py"), tmp_path)
    return lambda results: write("case.py", CASE.format(results=f"({results}, x * self.weight)"))


@pytest.fixture
def entries(tmp_path):
    def entries():
        ops = yaml.safe_load((tmp_path / "ops.yaml").read_text())["ops"]
        return {op["func"].partition("(")[0]: op for op in ops}

    return entries


@pytest.mark.parametrize(
    "results, expected",
    [
        ("gpu.pad_rows(x, 4)", "round_up(x.shape[0], multiple)"),
        ("gpu.positive(x)", "dynamic("),
        ("gpu.to_host(x)", 'torch.device("cpu")'),
        ("gpu.sums(x, ids.cpu())", "x.new_empty"),
        ("gpu.lookup(x, ids)", "ids."),
        ("gpu.shaken(x * self.weight)", "'random': True"),
        ("gpu.store(cache, x) or cache + 1", "Tensor(a!) cache"),
    ],
)
def test_fix(case, fakegen, python, write, entries, results, expected):
    done = fakegen("fix", case(results), "--out", "ops.yaml", "--install-dir", "gen")
    assert "agrees with the eager model" in done.stdout
    (entry,) = entries().values()
    assert expected in str(entry) and entry["inferred"]["device"] == "cuda"
    python(write("use.py", USE), path=["gen/python"])


def test_scan_leaves_its_process_as_it_was(case, python):
    case("gpu.pad_rows(x, 4)")
    script = """
import codegen, case
for _ in range(2):
    print([f.rule.name for f in codegen.scan(case.model, case.example_args).findings])
"""
    assert python("-c", script).stdout == "['missing-fake-kernel']\n" * 2


def test_fix_from_python(case, python):
    case("gpu.pad_rows(x, 4)")
    script = """
import codegen, case
program = codegen.fix(case.model, case.example_args, dynamic_shapes=case.dynamic_shapes)
print(program.module()(*case.extra_args)[0].shape)
"""
    assert python("-c", script).stdout == "torch.Size([12, 6])\n"


def test_record_a_training_step_and_verify(case, write, fakegen, entries):
    case("gpu.pad_rows(x, 4)")
    write("train.py", "import case\ncase.model(*case.example_args)[1].sum().backward()")
    fakegen("record", "--out", "ops.yaml", "train.py")
    assert entries()["gpu::pad_rows"]["inferred"]["probes"] > 100
    assert "ok" in fakegen("verify", "case.py", "--spec", "ops.yaml").stdout


def test_an_op_under_autocast_is_probed(case, write, fakegen, entries):
    case("gpu.square(x)")
    script = "import case, torch\nwith torch.autocast('cuda'): case.model(*case.example_args)"
    fakegen("record", "--out", "ops.yaml", "--budget", 400, write("run.py", script))
    assert entries()["gpu::square"]["inferred"]["probes"] > 30


def test_verify_finds_a_fake_on_the_wrong_device(case, fakegen):
    path = case("gpu.to_host(x)")
    fake = "lambda x: x.new_empty(x.shape[:-1], dtype=torch.int64)"
    path.write_text(f"{path.read_text()}torch.library.register_fake('gpu::to_host', {fake})\n")
    assert "device is cpu, but the fake says cuda:0" in fakegen("verify", path, status=1).stdout


def test_a_cpu_program_that_has_trained(write, fakegen, entries):
    """With a GPU present, autograd refuses to run in a fork of a process in which it has run."""
    script = """
        import torch, library
        torch.ops.host.scale(torch.ones(3, 4, requires_grad=True)).sum().backward()
    """
    library = """
        import torch
        library = torch.library.Library("host", "FRAGMENT")
        library.define("scale(Tensor x) -> Tensor")
        library.impl("scale", lambda x: x * float(x.detach().sum()), "CompositeImplicitAutograd")
    """
    write("library.py", library)
    fakegen("record", "--out", "ops.yaml", write("train.py", script))
    assert entries()["host::scale"]["wrap"]["differentiable"] == ["x"]
