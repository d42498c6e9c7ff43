"""On a torch that lacks a private name, importing the package says so in one message."""

import re

from codegen import generate

SCRIPT = """
import pkgutil, sys, torch, torch.export

for name in sys.argv[1:]:
    owner, _, attribute = name.rpartition(".")
    owner = pkgutil.resolve_name(owner)
    kept = vars(owner)[attribute]
    delattr(owner, attribute)
    try:
        import fakes
    except ImportError as error:
        assert error.__suppress_context__
        print(error)
    else:
        sys.exit(f"it imports without {name}")
    setattr(owner, attribute, kept)
import fakes
"""
NAMES = [
    "torch._library.simple_registry.singleton",
    "torch._library.custom_ops.OPDEFS",
    "torch._library.fake_impl.FakeImplHolder.register",
    "torch._check",
    "torch.export.ExportedProgram._update",
    "torch.fx.node.has_side_effect",
]


def test_each_missing_name_is_one_message(write, python, tmp_path):
    generate(tmp_path, write("ops.yaml", "version: 1"), format=False)
    runtime = (tmp_path / "python/fakes/_torch.py").read_text()
    names = NAMES + sorted({f"torch._C.{n}" for n in re.findall(r"\b_C\.(\w+)", runtime)})
    messages = python(write("moved.py", SCRIPT), *names, path=["python"]).stdout.splitlines()
    for name, message in zip(names, messages, strict=True):
        assert message.startswith("this package uses private APIs of torch")
        assert name.rpartition(".")[2] in message


def test_a_change_that_shows_only_in_use_is_one_message(write, python, tmp_path):
    spec = """
        version: 1
        ops:
          - func: a::f(Tensor x) -> Tensor
            define: true
            returns: x.new_empty(2 if x.shape[0] > 4 else 3)
    """
    script = """
        import pytest, sys, torch
        from torch._library.fake_impl import FakeImplHolder
        from torch._subclasses import FakeTensorMode
        from torch.fx.experimental import sym_node, symbolic_shapes

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(FakeImplHolder, "register", lambda self, renamed: None)
            with pytest.raises(ImportError, match="^this package uses private APIs.*allow_over"):
                import fakes
        for name in [name for name in sys.modules if name.startswith("fakes.")]:
            del sys.modules[name]
        import fakes

        mode = FakeTensorMode(shape_env=symbolic_shapes.ShapeEnv())
        x = mode.from_tensor(torch.ones(5), static_shapes=False)
        del sym_node.SymNode.sym_ite
        with mode, pytest.raises(ImportError, match="^this package uses private APIs.*sym_ite"):
            torch.ops.a.f(x)
    """
    generate(tmp_path, write("ops.yaml", spec), format=False)
    python(write("moved.py", script), path=["python"])
