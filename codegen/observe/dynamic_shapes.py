"""A corrected `dynamic_shapes`, as Python that is ready to paste."""

from __future__ import annotations

import contextlib
import re
import sys
from typing import Any

from torch.export import Dim

from codegen.files.escaping import python_string
from codegen.observe import private
from codegen.observe.cases import Subject


def corrected(subject: Subject, message: str) -> tuple[Any, str]:
    """The shapes that export's error `message` calls for, and their source."""
    shapes, head = subject.dynamic_shapes, message.partition("\n")[0]
    blamed = set(re.findall(r"\w+", head.partition("Constraints violated")[2].partition("!")[0]))
    if "Suggested fixes" in message:
        with contextlib.suppress(Exception):
            before, shapes = source(shapes), private.refined_shapes(message, shapes)
            blamed = blamed if source(shapes) == before else set()

    def change(path: str, spec: Any) -> Any:
        if f"inputs{path}" in message:
            return Dim.STATIC if "specialized" in message else Dim.AUTO
        # No bounds describe the guard, so export is left to check it at run time.
        return Dim.AUTO if getattr(spec, "__name__", None) in blamed else spec

    with contextlib.suppress(Exception):
        shapes = private.map_dims(subject.model, subject.args, dict(subject.kwargs), shapes, change)
    return shapes, f"dynamic_shapes = {source(shapes)}"


def source(spec: Any) -> str:
    if isinstance(spec, dict):
        items = (
            f"{python_string(k) if isinstance(k, str) else k}: {source(v)}" for k, v in spec.items()
        )
        return f"{{{', '.join(items)}}}"
    if isinstance(spec, (tuple, list)):
        text = ", ".join(map(source, spec))
        return f"[{text}]" if isinstance(spec, list) else f"({text}{',' * (len(spec) == 1)})"
    if hasattr(spec, "root"):
        return re.sub(rf"\b{spec.root.__name__}\b", source(spec.root), spec.__name__)
    if not hasattr(spec, "min"):
        return repr(spec)
    least, most = spec.min or 0, spec.max
    bounds = [f"min={least}"] * (least > 0) + [f"max={most}"] * (
        most is not None and bool(most < sys.maxsize - 1)
    )
    if hasattr(spec, "type"):
        return f"Dim.{spec.type.name}" + f"({', '.join(bounds)})" * bool(bounds)
    return f"Dim({', '.join([python_string(spec.__name__), *bounds])})"
