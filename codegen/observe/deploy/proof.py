"""The job that converts a repaired model to ONNX, and holds ONNX Runtime to the eager model."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind

from codegen.diagnostics.stacks import first_line
from codegen.observe import agreement, private
from codegen.observe.cases.loading import Subject
from codegen.observe.deploy.nodes import OP_KEY
from codegen.observe.packages import Package
from codegen.observe.trace.modes import guarded_program
from codegen.observe.trace.reference import Reference
from codegen.observe.trace.variants import Variants
from codegen.process import output, simulation


class Conversion(NamedTuple):
    """How a model fared. `failure` goes on from "the ONNX model"."""

    failure: str = ""
    #: Each op that is a custom node, with that node's domain and type.
    nodes: Sequence[tuple[str, str]] = ()
    #: The calls on which ONNX Runtime agreed with the eager model.
    compared: int = 0
    gaps: Sequence[str] = ()


def attempt(package: Package, variants: Variants, path: Path, subject: Subject) -> Conversion:
    """A job: saves the model to `path`, checks that file, and runs it if it has no custom node."""
    import onnx

    step = "cannot be made"
    try:
        with output.quiet():
            eager, loaded = Reference(subject, variants.calls(subject)), package.load()
            program = guarded_program(subject, loaded)
            converted = loaded.export_onnx(program, path)
            step = "does not pass onnx.checker"
            onnx.checker.check_model(path)
            gaps = list(_lost_writes(converted.exported_program))
            if nodes := _custom_nodes(converted.model):
                return Conversion(nodes=nodes, gaps=[*gaps, "ONNX values: a node has no kernel"])
            if simulation.device():
                return Conversion(gaps=[*gaps, "ONNX values: the device is simulated"])
            step = "does not run in ONNX Runtime"
            return _compared(eager, program, converted, gaps)
    except Exception as error:
        return Conversion(f"{step}: {_cause(error)}")


def _cause(error: BaseException) -> str:
    """Torch's exporter wraps an error in pages of advice."""
    while error.__cause__ and type(error).__module__.startswith("torch.onnx"):
        error = error.__cause__
    is_ours = type(error) is ValueError
    return str(error).partition("\n")[0] if is_ours else first_line(error)


def _custom_nodes(model: Any) -> list[tuple[str, str]]:
    nodes = (node for node in model.graph.all_nodes() if OP_KEY in node.metadata_props)
    return sorted({(n.metadata_props[OP_KEY], f"{n.domain}::{n.op_type}") for n in nodes})


def _lost_writes(program: Any) -> Iterator[str]:
    specs = program.graph_signature.output_specs
    if written := [spec.target for spec in specs if spec.kind.name.endswith("MUTATION")]:
        yield f"writes to {', '.join(written)}: the ONNX model does not make them"


def _compared(eager: Reference, program: Any, converted: Any, gaps: list[str]) -> Conversion:
    count, signature = 0, converted.exported_program.graph_signature
    inputs = [spec.arg for spec in signature.input_specs if spec.kind is InputKind.USER_INPUT]
    outputs = [spec.arg for spec in signature.output_specs if spec.kind is OutputKind.USER_OUTPUT]
    names = _variables(outputs, [f"result {at}" for at in range(len(outputs))])
    for index, call in enumerate(eager.calls):
        if index and _refuses(eager, program, call):
            gaps.append("ONNX values at a second size: the exported program refuses it")
            continue
        wanted = eager.values[index]
        reseeded = eager.run(eager.subject.model, call, trains=False, seed=1)
        given = _variables(inputs, private.pytree.tree_leaves(call.inputs()))
        found = converted(*(torch.as_tensor(value).detach().contiguous() for value in given))
        for name, value in zip(names, found, strict=True):
            if agreement.mismatch(reseeded[name], wanted[name]):
                gaps.append(f"ONNX values of {name}: they change from one eager run to the next")
            elif difference := agreement.mismatch(value, _as_in_onnx(wanted[name])):
                where = "at a second size, " if index else ""
                return Conversion(f"differs from the eager model: {where}{name}: {difference}")
        count += 1
    return Conversion(compared=count, gaps=list(dict.fromkeys(gaps)))


def _variables(arguments: Sequence[Any], values: Sequence[Any]) -> list[Any]:
    """An input or a result that export took for a constant is none of the ONNX model's."""
    pairs = zip(arguments, values, strict=True)
    return [value for argument, value in pairs if not isinstance(argument, ConstantArgument)]


def _refuses(eager: Reference, program: Any, call: Subject) -> bool:
    try:
        eager.run(program.module(), call, trains=False)
    except Exception:
        return True
    return False


def _as_in_onnx(value: Any) -> torch.Tensor:
    tensor = torch.as_tensor(value).cpu()
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
