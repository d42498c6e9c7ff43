"""A corrected `dynamic_shapes`, as Python that is ready to paste."""

import contextlib
import re
import sys
from typing import Any

from torch.export import Dim, ShapesCollection
from torch.export.dynamic_shapes import refine_dynamic_shapes_from_suggested_fixes

from codegen.files.escaping import python_string
from codegen.observe import private
from codegen.observe.cases.loading import Subject


def is_violation(error: BaseException) -> bool:
    """Returns whether export raised `error` because a shape guard breaks `dynamic_shapes`."""
    return "Constraints violated" in str(error) or "user-specified ranges" in str(error)


def corrected(subject: Subject, message: str, give_up: bool = False) -> Any:
    """Returns `dynamic_shapes`, changed as export's error `message` calls for.

    With `give_up`, each dim that is still dynamic becomes `Dim.AUTO`.
    """
    shapes, blamed = subject.dynamic_shapes, _blamed_names(message)
    if "Suggested fixes" in message:
        with contextlib.suppress(Exception):
            before, shapes = source(shapes), _refined(message, shapes)
            blamed = blamed if source(shapes) == before else set()
    lines = message.replace("L[", "inputs[").replace(".size()[", ".shape[").splitlines()

    def change(path: str, spec: Any) -> Any:
        if not hasattr(spec, "min") or spec == Dim.STATIC:
            return spec
        about = "".join(line for line in lines if f"inputs{path}" in line)
        is_hint = hasattr(spec, "type")
        if is_hint and re.search("specialized|static shape", about):
            return Dim.STATIC
        # No bounds describe the guard, so export is left to check it at run time.
        return Dim.AUTO if give_up or _root_name(spec) in blamed or (is_hint and about) else spec

    with contextlib.suppress(Exception):
        shapes = private.map_dims(subject.model, subject.args, dict(subject.kwargs), shapes, change)
    return shapes


def _refined(message: str, shapes: Any) -> Any:
    # Export appends a paragraph of advice, which torch would take for more fixes.
    fixes = message.partition("Suggested fixes:")[2].strip().partition("\n\n")[0]
    return refine_dynamic_shapes_from_suggested_fixes(f"Suggested fixes:\n{fixes}", shapes)


def blamed_sizes(subject: Subject, message: str) -> str:
    """Returns the sizes whose named Dims `message` is about, as in `inputs['x'].shape[0]`."""
    names, found = _blamed_names(message), []

    def note(path: str, spec: Any) -> Any:
        found.extend([f"inputs{path}"] if _root_name(spec) in names else [])
        return spec

    with contextlib.suppress(Exception):
        kwargs = dict(subject.kwargs)
        private.map_dims(subject.model, subject.args, kwargs, subject.dynamic_shapes, note)
    return " ".join(found)


def _blamed_names(message: str) -> set[str]:
    names = re.search(r"Constraints violated \((.*)\)!", message)
    return set(names[1].split(", ")) if names else set()


def _root_name(spec: Any) -> str | None:
    return getattr(getattr(spec, "root", spec), "__name__", None)


def of_program(program: Any, module: Any) -> Any:
    """Returns a `dynamic_shapes` with the same dynamic dims as an exported program."""
    args, kwargs = program.example_inputs
    traced = {node.name: node.meta.get("val") for node in program.graph.nodes}
    specs = (s for s in program.graph_signature.input_specs if s.kind.name == "USER_INPUT")
    shapes: Any = ShapesCollection()  # type: ignore[no-untyped-call]
    for spec, value in zip(specs, private.pytree.tree_leaves((args, kwargs))):
        sizes = enumerate(getattr(traced.get(spec.arg.name), "shape", ()))
        if free := {d: Dim.AUTO for d, n in sizes if private.expression_of(n) is not None}:
            shapes[value] = free
    return shapes.dynamic_shapes(module, args, kwargs) if len(shapes) else None


def source(spec: Any) -> str:
    """Returns a `dynamic_shapes`, or a part of one, as Python source."""
    if isinstance(spec, dict):
        items = (
            f"{python_string(k) if isinstance(k, str) else k}: {source(v)}" for k, v in spec.items()
        )
        return f"{{{', '.join(items)}}}"
    if isinstance(spec, (tuple, list)):
        text = ", ".join(map(source, spec))
        return f"[{text}]" if isinstance(spec, list) else f"({text}{',' if len(spec) == 1 else ''})"
    if hasattr(spec, "root"):
        return re.sub(rf"\b{spec.root.__name__}\b", source(spec.root), spec.__name__)
    if not hasattr(spec, "min"):
        return repr(spec)
    least, most = spec.min or 0, spec.max
    bounds = [f"min={least}"] if least > 0 else []
    bounds += [f"max={most}"] if most is not None and most < sys.maxsize - 1 else []
    if hasattr(spec, "type"):
        return f"Dim.{spec.type.name}" + (f"({', '.join(bounds)})" if bounds else "")
    return f"Dim({', '.join([python_string(spec.__name__), *bounds])})"
