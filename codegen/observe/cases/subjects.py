"""The things that the Python API takes for a model."""

import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from codegen.diagnostics.stacks import first_line
from codegen.evidence.capture import Recipe
from codegen.files.errors import FakegenError
from codegen.observe import private, recipes
from codegen.observe.capture import modules, registered
from codegen.observe.cases import overlay
from codegen.observe.cases.export_case import ExportCase, as_module
from codegen.observe.cases.loading import Subject, load_subject, subject_of
from codegen.observe.trace import dynamic_shapes


def is_program(model: object) -> bool:
    """Returns whether `model` is an ExportedProgram."""
    return type(model).__name__ == "ExportedProgram"


def subject_from(program: Any) -> Subject:
    """Rebuilds a Subject from an exported program and its example inputs."""
    args, kwargs = program.example_inputs
    module = program.module(check_guards=False)
    return Subject(module, tuple(args), kwargs, dynamic_shapes.of_program(program, module))


def set_training(is_wanted: bool) -> None:
    """Turns gradients on or off, for this process and its forks."""
    torch.set_grad_enabled(is_wanted)


@dataclass(frozen=True)
class CaseFile:
    """Loads a case when it is called. `case_name` chooses among the file's cases."""

    name: str
    strict: bool = False
    case_name: str | None = None
    seed: int | None = None
    #: Edited copies of source files to load in their places, each after its absolute path.
    copies: tuple[tuple[str, bytes], ...] = ()

    def __call__(self) -> Subject:
        """Loads the case, with `copies` in the place of the files that they name."""
        overlay.install(dict(self.copies))
        return replace(load_subject(self.name, self.case_name, self.seed), strict=self.strict)


def setup_anew(load: Callable[[], Subject], hidden: str) -> Callable[[], Subject]:
    """Returns a function that gets the subject in a new process, from its file or a pickle."""
    if isinstance(load, CaseFile):
        recipe = recipes.recipe_for({})._replace(hidden=(hidden,) if hidden else ())
        return functools.partial(_loaded, recipe, load)
    names = [n for n in sorted(private.op_names()) if n.partition("::")[0] not in private.BUILT_IN]
    # One op stands for all that the same file defines.
    examples = {private.definition(name)[0]: name for name in names}.values()
    captures = (registered.capture_of(op) for op in map(private.find_op, examples) if op)
    homes = {m: folder for c in captures if c for m, folder in modules.homes(c).items()}
    try:
        content = recipes.pickled(load(), names)
    except Exception as error:
        raise FakegenError(f"the model does not pickle ({first_line(error)})") from None
    return functools.partial(recipes.follow, recipes.recipe_for(homes)._replace(pickled=content))


def _loaded(recipe: Recipe, load: CaseFile) -> Subject:
    recipes.follow(recipe)
    return load()


def loader(
    model: Any,
    args: tuple[Any, ...] = (),
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    strict: bool = False,
    preserve: tuple[str, ...] = (),
) -> Callable[[], Subject]:
    """Returns a function that gives the Subject for a model, a case or a case file.

    A case file is not run until that is called, which can be in a child process.
    """
    if isinstance(model, (str, os.PathLike)):
        return CaseFile(os.fspath(model), strict)
    if isinstance(model, ExportCase):
        return lambda: replace(subject_of(model), strict=strict)
    if not callable(model):
        raise FakegenError(f"expected a torch.nn.Module or a case, not {type(model).__name__}")
    if not isinstance(args, tuple):
        raise FakegenError(f"`args` must be a tuple, such as `(x,)`, not {type(args).__name__}")
    subject = Subject(as_module(model), args, kwargs or {}, dynamic_shapes, strict, preserve)
    return lambda: subject
