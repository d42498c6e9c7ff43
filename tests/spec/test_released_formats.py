"""Files that were saved with a released format open whole."""

import json
import shutil
from pathlib import Path

import pytest

from codegen.diagnostics.policy import load_policy
from codegen.spec.evaluator import DYNAMIC, evaluator
from codegen.spec.metadata import empty
from codegen.spec.reader import load_spec

FOLDER = Path(__file__).parent / "version_1"


def test_a_version_1_spec():
    spec = load_spec([FOLDER / "ops.yaml"])
    select, smooth, own = spec.ops
    assert (spec.imports, spec.checked) == (("kept_ops",), (("kept-ops", "1.2.0"),))
    assert (select.inferred, select.probe, smooth.probe) == (True, ("k",), False)
    assert (select.wrap.differentiable, select.wrap.random) == (("x",), True)
    assert "Tensor(a!) buffer, SymInt k" in str(select.wrap.schema)
    assert smooth.wrap.function == "kept_ops.layers.Smooth"
    assert (own.define, own.dispatch) == (True, (("CPU", "kept::own_cpu"),))
    assert (own.python, own.cpp) == ("kept_ops.own_fake", "kept::own_meta")
    values = {"x": empty((7, 3), "float32", "cpu"), "k": 2, DYNAMIC: lambda least, most: most - 1}
    shapes = [evaluator(select.body)(values | {"mode": m})[0].shape for m in ("rows", "some")]
    assert shapes == [(4, 3), (6, 3)]


def test_a_version_1_rules_file():
    policy = load_policy([FOLDER / "rules.yaml"])
    first, second = policy.overrides
    assert policy.outputs("kept::select", ["size-passed-as-int"]) == {"wrap", "fake"}
    assert first.level == "warning"
    assert second.covers("missing-fake-kernel", "kept::own")
    assert second.xfail == "its fake is in another package"


def test_a_spec_and_a_program_that_version_1_wrote(fakegen, python, tmp_path):
    spec = (FOLDER / "inferred.yaml").read_bytes()
    (tmp_path / "ops.yaml").write_bytes(spec)
    places = ("--out", "ops.yaml", "--install-dir", "gen")
    assert fakegen("fix", FOLDER / "saved_model.py", *places).stdout.count(": kept") == 4
    assert (tmp_path / "ops.yaml").read_bytes() == spec
    script = """
import sys, torch, saved_model, fakes

def observed(model):
    results = model(torch.linspace(-3, 1, 8), torch.zeros(8))
    return results, torch.autograd.grad(results[0].sum(), [*model.parameters()])

for path in sys.argv[1:]:
    program = torch.export.load(path)
    assert "check_results" in str(program.graph)
    torch.testing.assert_close(observed(program.module()), observed(saved_model.model))
"""
    names = ("program.pt2", "saved_by_8827a20.pt2", "saved_by_8264d01.pt2")
    python("-c", script, *(FOLDER / name for name in names), path=[FOLDER, "gen/python"])


def test_a_program_for_version_1_finds_all_that_it_uses(python):
    """What is new is optional, and comes after what is passed by position."""
    now = json.loads(python(FOLDER / "interface.py").stdout)
    for name, released in json.loads((FOLDER / "interface.json").read_text()).items():
        assert set(released) <= set(now[name]), name
        assert not [item for item in now[name] if "required" in item and item not in released]
        positional = [item for item in released if "POSITIONAL" in item]
        assert now[name][: len(positional)] == positional, name


@pytest.mark.skipif(not shutil.which("cmake"), reason="cmake is not installed")
def test_a_program_for_version_1_runs_unchanged(python):
    python(FOLDER / "client.py")
