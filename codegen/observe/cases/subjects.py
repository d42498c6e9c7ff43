"""The things that the Python API takes for a model."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch

from codegen.files.errors import FakegenError
from codegen.observe.cases.export_case import ExportCase, as_module
from codegen.observe.cases.loading import Subject, load_subject, subject_of
from codegen.observe.trace import dynamic_shapes


def is_program(model: object) -> bool:
    return type(model).__name__ == "ExportedProgram"


def subject_from(program: Any) -> Subject:
    """A drafted program is the only form of its model that is left."""
    args, kwargs = program.example_inputs
    module = program.module(check_guards=False)
    return Subject(module, tuple(args), kwargs, dynamic_shapes.of_program(program, module))


def set_training(is_wanted: bool) -> None:
    """Without it, this process and its children load, run and trace with gradients off."""
    torch.set_grad_enabled(is_wanted)


def loader(
    model: Any,
    args: tuple[Any, ...] = (),
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    strict: bool = False,
    preserve: tuple[str, ...] = (),
) -> Callable[[], Subject]:
    """A case file is not run until the result is called, which can be in a child process."""
    if isinstance(model, (str, os.PathLike)):
        return lambda: replace(load_subject(os.fspath(model)), strict=strict)
    if isinstance(model, ExportCase):
        return lambda: replace(subject_of(model), strict=strict)
    if not callable(model):
        raise FakegenError(f"expected a torch.nn.Module or a case, not {type(model).__name__}")
    if not isinstance(args, tuple):
        raise FakegenError(f"`args` must be a tuple, such as `(x,)`, not {type(args).__name__}")
    subject = Subject(as_module(model), args, kwargs or {}, dynamic_shapes, strict, preserve)
    return lambda: subject
