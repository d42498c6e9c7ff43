"""`verify` holds a reference to its kernel, and `fix --onnx` writes a model that it has checked."""

import json
import runpy
import shutil
from pathlib import Path

import pytest
import torch

DEMO = Path(__file__).parents[2] / "demo"
PLACES = ("--out", "ops.yaml", "--install-dir", "gen", "--budget", 200)
CASE = """
    import numpy as np
    import torch

    @torch.library.custom_op("case::repeated", mutates_args=())
    def repeated(x: torch.Tensor, times: int) -> torch.Tensor:
        return torch.from_numpy(np.ascontiguousarray(np.concatenate([x.numpy()] * times)))

    def right(x, times):
        return torch.cat([x] * times)

    def right_for_the_example(x, times):
        return torch.cat([x] * times) * (1 + (x.shape[0] > 4))

    class Model(torch.nn.Module):
        def forward(self, x):
            return repeated(x, 2) + 1

    model, example_args = Model(), (torch.randn(4, 3),)
    dynamic_shapes = ({0: torch.export.Dim.DYNAMIC},)
"""
SPEC = """
    version: 1
    ops:
      - func: case::repeated(Tensor x, SymInt times) -> Tensor
        requires: [x.ndim == 2, times >= 1]
        returns: x.new_empty((x.shape[0] * times, x.shape[1]))
"""


@pytest.fixture
def case(write):
    """Writes the case, and its spec with a reference if one is named."""

    def case(reference=""):
        write("case.py", CASE)
        write("ops.yaml", SPEC + (f"        reference: case.{reference}\n" if reference else ""))

    return case


@pytest.mark.parametrize(
    "reference, status, words",
    [
        ("right", 0, "no findings"),
        ("right_for_the_example", 1, "the reference of case::repeated differs from its kernel"),
        ("absent", 1, "`case.absent` is no function"),
    ],
)
def test_verify_compares_a_reference_on_probes(case, fakegen, reference, status, words):
    case(reference)
    flags = ("--spec", "ops.yaml", "--budget", 200)
    assert words in fakegen("verify", "case.py", *flags, status=status).stdout


def test_a_custom_node_is_reported_with_the_reference_to_write(case, fakegen, tmp_path):
    onnx = pytest.importorskip("onnx")
    case()
    done = fakegen("fix", "case.py", *PLACES, "--onnx", "m.onnx", "--report", "fix.sarif")
    assert "def repeated(x: Tensor, times: int) -> Tensor" in done.stdout
    (result,) = json.loads((tmp_path / "fix.sarif").read_text())["runs"][0]["results"]
    assert result["ruleId"] == "FG411"
    nodes = onnx.load(tmp_path / "m.onnx").graph.node
    assert [(n.domain, n.op_type) for n in nodes if n.domain] == [("case", "repeated")]


def test_a_model_that_does_not_convert_leaves_the_old_file(write, fakegen):
    pytest.importorskip("onnx")
    write("case.py", CASE.replace("repeated(x, 2) + 1", "torch.special.zeta(x.exp() + 1, 2.0)"))
    old = write("m.onnx", "old")
    done = fakegen("fix", "case.py", *PLACES, "--onnx", "m.onnx", status=1)
    assert "error[onnx-failed]" in done.stdout and "zeta" in done.stdout
    assert old.read_text() == "old"


@pytest.mark.parametrize(
    "flags, words",
    [
        (["--onnx", "."], "it is a folder"),
        (["--onnx", "case.py"], "--onnx would replace case.py"),
        (["--report", "gen.yaml", "--out", "gen.yaml"], "--report would replace gen.yaml"),
        (["--onnx", "m.onnx", "--standalone"], "--standalone does not write"),
    ],
)
def test_bad_usage_is_refused_before_any_work(case, fakegen, tmp_path, flags, words):
    case()
    assert words in fakegen("fix", "case.py", *PLACES, *flags, status=2).stderr
    assert not (tmp_path / "gen").exists()


def test_a_missing_extra_is_named_before_any_work(case, write, fakegen, tmp_path):
    case()
    write("hidden/sitecustomize.py", "import sys\nsys.modules['onnxscript'] = None")
    done = fakegen("fix", "case.py", *PLACES, "--onnx", "m.onnx", status=2, path=["hidden"])
    assert "needs onnxscript: pip install 'torch-fakegen[onnx]'" in done.stderr
    assert not (tmp_path / "gen").exists()


def test_the_demo_runs_in_plain_onnx_runtime(fakegen, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    pytest.importorskip("fbgemm_gpu")
    for name in ("model.py", "references.py"):
        shutil.copy(DEMO / name, tmp_path)
    shutil.copy(DEMO / "references.yaml", tmp_path / "ops.yaml")
    done = fakegen("fix", "model.py", *PLACES, "--onnx", "model.onnx")
    assert "ONNX Runtime agrees with the eager model at two sizes" in done.stdout
    lengths = torch.tensor([2, 0, 5, 1, 3, 0])
    args = (lengths, torch.randint(50, (11,)), torch.linspace(0, 1, 28).view(7, 4))
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    found = session.run(None, {i.name: a.numpy() for i, a in zip(session.get_inputs(), args)})
    wanted = runpy.run_path(str(DEMO / "model.py"))["model"](*args)
    torch.testing.assert_close(tuple(map(torch.from_numpy, found)), wanted)
