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
