"""On a torch whose private API has moved, a command says so in one line."""

import pytest

SCRIPT = """
import sys, torch, torch._dynamo
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from codegen.cli.main import main

{}
sys.exit(main(["scan", "missing_fake"]))
"""


@pytest.mark.parametrize(
    "change, message",
    [
        ("del ShapeEnv._log_guard", "has no torch.fx.experimental.symbolic_shapes.ShapeEnv._log"),
        (
            "torch.__version__ = '3.0.0'; torch._library.simple_registry.singleton.find = None",
            "torch 3.0.0 does not behave as expected (TypeError",
        ),
    ],
    ids=["a name", "a behaviour"],
)
def test_one_message(python, change, message):
    (line,) = python("-c", SCRIPT.format(change), status=2).stderr.splitlines()
    assert message in line and line.endswith("install one of those, or upgrade torch-fakegen")
