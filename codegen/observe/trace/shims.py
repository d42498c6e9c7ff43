"""Which of the generated package's shims would let a trace go on."""

import itertools
import linecache
import re
from collections.abc import Iterable, Iterator, Sequence
from types import FrameType
from typing import Any

import torch

from codegen.evidence.capture import Capture
from codegen.observe import private, stacks
from codegen.observe.capture.attributes import dotted
from codegen.observe.capture.visits import named
from codegen.spec.model import Shim


def for_int(frames: Sequence[FrameType]) -> Shim | None:
    """Returns the shim for a library's line that specialises a size with `int` or `len`."""
    path = frames[0].f_code.co_filename if frames else ""
    line = linecache.getline(path, frames[0].f_lineno) if frames else ""
    if not re.search(r"(?<![\w.])(int|len)\(", line) or stacks.is_users(path):
        return None
    # A comprehension or a nested function has the built-ins of the function around it.
    around = itertools.takewhile(lambda frame: frame.f_code.co_filename == path, frames)
    found = (named(frame, has_methods=True) for frame in around)
    return next((Shim("symbolic_ints", name) for function, name in found if function), None)


def for_failure(model: Any) -> Shim | None:
    """Returns a shim that may cure a failed export of `model`, or None.

    Export reads every script object of a model, and drops what a tensor subclass carries.
    """
    for value in (value for module in model.modules() for value in vars(module).values()):
        if (name := private.script_class(value)) and not private.has_fake_class(name):
            return Shim("script_classes", name)
    tensors = (*model.parameters(), *model.buffers())
    kinds = (type(t) for t in tensors if vars(t) and not hasattr(t, "__tensor_flatten__"))
    names = (
        dotted(kind)
        for kind in kinds
        if not kind.__module__.startswith("torch.") and kind is not torch.Tensor
    )
    return next((Shim("keep_attributes", name) for name in names if "<" not in name), None)


def for_arguments(captures: Iterable[Capture]) -> Iterator[tuple[Capture, Shim]]:
    """Yields a shim for each TorchBind class in an op's schema that has no fake class."""
    for capture in captures:
        for name in re.findall(r"__torch__\.torch\.classes\.(\w+\.\w+)", str(capture.schema)):
            if not private.has_fake_class(name):
                yield capture, Shim("script_classes", name)
