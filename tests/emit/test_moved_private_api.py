"""On a torch that lacks a private name, only the feature that needs it is lost, with a message."""

import pytest

from codegen import generate

SPEC = """
    version: 1
    ops:
      - func: a::plain(Tensor x) -> Tensor
        define: true
        flagged: [missing-fake-kernel]
        inferred: {probes: 1}
        returns: x.new_empty(2 if x.shape[0] > 4 else 3)
      - func: a::wrapped(Tensor x) -> Tensor
        define: true
        wrap: true
        returns: x.new_empty(x.shape)
      - func: a::noted(Tensor x) -> ()
        define: true
        flagged: [hidden-effect]
"""
SCRIPT = """
    import pkgutil, sys, warnings, torch

    owner, _, attribute = sys.argv[1].rpartition(".")
    delattr(pkgutil.resolve_name(owner), attribute)
    with warnings.catch_warnings(record=True) as caught:
        import fakes
    (warning,) = caught
    print(warning.message)
    assert torch.ops.a.plain(torch.empty(5, device="meta")).shape == (2,)
"""


@pytest.mark.parametrize(
    "name, feature",
    [
        ("torch.fx.node.has_side_effect", "guards"),
        ("torch._C._dynamo.eval_frame.set_code_exec_strategy", "wrapper ops"),
        (
            "torch._subclasses.functional_tensor.FunctionalTensorMode",
            "the checks of inferred rules",
        ),
        ("torch._higher_order_ops.effects._EffectType", "ordered effects"),
    ],
)
def test_a_missing_name_costs_one_feature(write, python, tmp_path, name, feature):
    generate(tmp_path, write("ops.yaml", SPEC), format=False)
    message = python(write("moved.py", SCRIPT), name, path=["python"]).stdout
    assert f"{feature} do not work: a private API has changed" in message
    assert name.rpartition(".")[2] in message


def test_a_change_that_shows_only_in_use_is_one_message(write, python, tmp_path):
    script = """
        import pytest, torch, fakes
        from torch._subclasses import FakeTensorMode
        from torch.fx.experimental import sym_node, symbolic_shapes

        mode = FakeTensorMode(shape_env=symbolic_shapes.ShapeEnv())
        x = mode.from_tensor(torch.ones(5), static_shapes=False)
        del sym_node.SymNode.sym_ite
        with mode, pytest.raises(ImportError, match="^a private API has changed.*sym_ite"):
            torch.ops.a.plain(x)
    """
    generate(tmp_path, write("ops.yaml", SPEC), format=False)
    python(write("moved.py", script), path=["python"])
