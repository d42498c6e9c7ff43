"""A model with its example inputs, and the decorators that make one."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from codegen.diagnostics.document import suggestion
from codegen.files.errors import FakegenError
from codegen.observe.cases.support import SupportLevel, check_tag


@dataclass(frozen=True)
class ExportCase:
    """A model and how to export it. `extra_args` is a second call that the program must take."""

    name: str
    description: str
    model: torch.nn.Module
    example_args: tuple[Any, ...] = ()
    example_kwargs: Mapping[str, Any] = field(default_factory=dict)
    extra_args: tuple[Any, ...] | None = None
    dynamic_shapes: Any = None
    tags: Collection[str] = frozenset()
    support_level: SupportLevel = SupportLevel.SUPPORTED
    #: The case that this is a rewritten form of.
    parent: ExportCase | None = None

    def __post_init__(self) -> None:
        for name, kind, wanted in (
            ("name", str, "a string"),
            ("description", str, "a string"),
            ("model", torch.nn.Module, "a torch.nn.Module"),
            ("example_args", tuple, "a tuple, such as `(x,)`"),
            ("example_kwargs", Mapping, "a dict"),
            ("extra_args", tuple | None, "a tuple, such as `(x,)`"),
            ("tags", set | frozenset | list | tuple, "a set of strings"),
            ("support_level", SupportLevel, "a SupportLevel"),
        ):
            if not isinstance(getattr(self, name), kind):
                found = type(getattr(self, name)).__name__
                raise FakegenError(f"{self.name}: `{name}` must be {wanted}, not {found}")
        if not all(isinstance(key, str) for key in self.example_kwargs):
            raise FakegenError(f"{self.name}: the keys of `example_kwargs` must be strings")
        if not self.description.strip():
            raise FakegenError(f"{self.name}: the description is empty; give the model a docstring")
        for tag in self.tags:
            check_tag(tag, f"{self.name}: ")
        object.__setattr__(self, "tags", frozenset(self.tags))


def own_docstring(thing: object) -> str:
    """Returns the docstring of a model or function, but never one from `torch.nn`."""
    owner = thing if isinstance(thing, type) or inspect.isfunction(thing) else type(thing)
    is_torchs = owner.__module__.startswith("torch.nn")
    return "" if is_torchs else inspect.cleandoc(owner.__doc__ or "")


class _Function(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.forward = function


def as_module(thing: Any) -> Any:
    """Instantiates a module class, or wraps a plain function. Returns anything else as it is."""
    if isinstance(thing, type) and issubclass(thing, torch.nn.Module):
        return thing()
    return _Function(thing) if callable(thing) and not isinstance(thing, torch.nn.Module) else thing


def export_case(**fields: Any) -> Callable[[Any], ExportCase]:
    """Makes the file's one case from a module class or a function. `fields` are ExportCase's.

    The name defaults to the file's, and the description to the docstring.
    """
    namespace = sys._getframe(1).f_globals

    def decorate(thing: Any) -> ExportCase:
        name = str(namespace.get("__name__", "")).rpartition(".")[2]
        # A notebook has no file, and runs a cell as often as it likes.
        if "__export_case__" in namespace and "__file__" in namespace:
            raise FakegenError("`@export_case` is used once per file")
        description = own_docstring(thing) or inspect.cleandoc(namespace.get("__doc__") or "")
        case = _made(ExportCase, {"name": name, "description": description, **fields}, thing)
        namespace["__export_case__"] = case
        return case

    return decorate


def export_rewrite_case(*, parent: ExportCase, **fields: Any) -> Callable[[Any], ExportCase]:
    """Makes the rewritten form of `parent`. It inherits the inputs, shapes and tags."""
    if not isinstance(parent, ExportCase):
        raise FakegenError(f"`parent` must be made by `@export_case`, not {type(parent).__name__}")

    def decorate(thing: Any) -> ExportCase:
        defaults = {
            "name": f"{parent.name}_rewrite",
            "description": own_docstring(thing) or parent.description,
            "support_level": SupportLevel.SUPPORTED,
            "parent": parent,
        }
        return _made(lambda **changes: replace(parent, **changes), defaults | fields, thing)

    return decorate


def _made(make: Callable[..., ExportCase], fields: dict[str, Any], thing: Any) -> ExportCase:
    known = ExportCase.__dataclass_fields__
    for key in fields:
        if key not in known or key == "model":
            raise FakegenError(
                f"a case has no field `{key}`; {suggestion(key, known)}".rstrip("; ")
            )
    return make(model=as_module(thing), **fields)
