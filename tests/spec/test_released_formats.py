"""Files that were saved with a released format open whole."""

from pathlib import Path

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
