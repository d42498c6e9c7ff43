"""Converts an exported program to ONNX. A generated package's `export_onnx` calls `convert`."""

import importlib.util
from collections.abc import Callable
from typing import Any

import torch

from codegen.files.errors import FakegenError
from codegen.observe.deploy.nodes import CustomNodes, original_name
from codegen.runtime import _torch

_EXTRA = ("onnx", "onnxscript", "onnxruntime")


class MissingExtra(FakegenError, ImportError):
    """A package of the extra `onnx` is not installed."""


def require_extra() -> None:
    """Raises MissingExtra, which says what to install, unless the ONNX packages are there."""
    if missing := [name for name in _EXTRA if importlib.util.find_spec(name) is None]:
        raise MissingExtra(
            f"ONNX export needs {', '.join(missing)}: pip install 'torch-fakegen[onnx]'"
        )


def convert(program: Any, decompose: Callable[..., Any], path: Any) -> Any:
    """Returns `program` as torch's ONNXProgram, and saves that if there is a `path`.

    `decompose` is the generated package's. Raises ValueError for an op that ONNX cannot hold.
    """
    require_extra()
    nodes = CustomNodes()
    decomposed = decompose(program, nodes.replacement)
    _refuse_hidden_ops(decomposed)
    converted = torch.onnx.export(
        decomposed, dynamo=True, verbose=False, custom_translation_table=nodes.translations
    )
    assert converted is not None
    if path is not None:
        converted.save(path)
    return converted


def _refuse_hidden_ops(program: Any) -> None:
    """Functionalisation makes an op that writes, or has an effect, an argument of another."""
    modules = (m for m in program.graph_module.modules() if isinstance(m, torch.fx.GraphModule))
    for node in (node for module in modules for node in module.graph.nodes):
        for op in node.args[:2]:
            if getattr(op, "namespace", "aten") != "aten" and _torch.find_op(op.name()) is op:
                raise ValueError(
                    f"{original_name(op)} writes an argument or has an effect, and is already "
                    "functionalised. Pass the program as `torch.export.export` returns it"
                )
