"""Loads a CASE: a Python file, a module's name or a bundled example's name."""

import importlib.util
import inspect
import linecache
import os
import sys
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from codegen.diagnostics.document import suggestion
from codegen.diagnostics.stacks import place
from codegen.files.errors import FakegenError
from codegen.files.resources import PACKAGE
from codegen.files.source import Location, Source
from codegen.observe import private, stacks
from codegen.observe.cases import overlay
from codegen.observe.cases.export_case import ExportCase, as_module, own_docstring
from codegen.observe.cases.support import SupportLevel
from codegen.process.accelerators import explained

EXAMPLES = PACKAGE / "gallery" / "examples"


@dataclass(frozen=True)
class Subject:
    """What `torch.export.export` takes. `module` is the case file's, if there is one."""

    model: Any
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    dynamic_shapes: Any = None
    strict: bool = False
    preserve_module_call_signature: tuple[str, ...] = ()
    extra_args: tuple[Any, ...] | None = None
    module: str = ""

    @property
    def given_calls(self) -> list["Subject"]:
        """The example, and then the case's own second call if it has one."""
        return [self, *([replace(self, args=self.extra_args)] if self.extra_args else [])]

    def inputs(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Returns copies of the args and kwargs, because a model may write to its inputs.

        A tensor that is given twice is copied once.
        """
        copies: dict[int, torch.Tensor] = {}

        def copy(tensor: torch.Tensor) -> torch.Tensor:
            if id(tensor) not in copies:
                copies[id(tensor)] = tensor.detach().clone().requires_grad_(tensor.requires_grad)
            return copies[id(tensor)]

        copied = private.pytree.tree_map_only(torch.Tensor, copy, (self.args, dict(self.kwargs)))
        return copied[0], copied[1]

    def export(self, dynamic: bool = True) -> torch.export.ExportedProgram:
        """Exports the model. Without `dynamic`, `dynamic_shapes` is ignored."""
        program: torch.export.ExportedProgram = stacks.run_users_code(
            torch.export.export,
            self.model,
            *self.inputs(),
            dynamic_shapes=self.dynamic_shapes if dynamic else None,
            strict=self.strict,
            preserve_module_call_signature=self.preserve_module_call_signature,
        )
        return program

    @property
    def location(self) -> Location | None:
        """The model's `forward`, for a finding that has no line of its own."""
        code = getattr(inspect.unwrap(getattr(self.model, "forward", self.model)), "__code__", None)
        return code and place(code.co_filename, code.co_firstlineno)


def subject_of(case: ExportCase, module: str = "") -> Subject:
    """Returns the Subject of a case that was loaded from `module`."""
    inputs = (case.example_args, case.example_kwargs, case.dynamic_shapes)
    return Subject(case.model, *inputs, extra_args=case.extra_args, module=module)


def find_case(name: str) -> Path:
    """Returns the file that a path, a module or a bundled example names. Raises FakegenError."""
    path, example = Path(name), EXAMPLES / f"{name}.py"
    if path.is_file():
        return path
    if all(part.isidentifier() for part in name.split(".")) and path.suffix != ".py":
        if os.getcwd() not in sys.path and "" not in sys.path:
            sys.path.insert(0, os.getcwd())
        try:
            found = importlib.util.find_spec(name)
        except ImportError:
            found = None
        if (
            found
            and found.origin
            and found.origin.endswith(".py")
            and name not in sys.stdlib_module_names
        ):
            return Path(found.origin)
        if example.is_file():
            return example
        hint = suggestion(name, (each.stem for each in EXAMPLES.glob("*.py")))
        raise FakegenError(
            f"there is no file, module or bundled example `{name}`; {hint}".rstrip("; ")
        )
    raise FakegenError(
        f"{name} is a folder, not a case file" if path.is_dir() else f"there is no file {name}"
    )


def load_subject(name: str, case_name: str | None = None, seed: int | None = None) -> Subject:
    """Loads the file's main case, or the one that is called `case_name`."""
    if seed is not None:
        torch.manual_seed(seed)
    module, cases = load_cases(find_case(name), is_exhibit=False)
    return subject_of(next(c for c in cases if case_name in (None, c.name)), module)


def load_cases(path: Path, is_exhibit: bool = True) -> tuple[str, list[ExportCase]]:
    """Imports a case file. Returns its module's name, and its case followed by any rewrites.

    Only a case that is to be exhibited needs a description and registered tags.
    """
    module = _import(path)
    names = vars(module)
    try:
        case = names.get("__export_case__") or _from_variables(path, names, is_exhibit)
    except FakegenError as error:
        raise FakegenError(f"{path}: {error}") from None
    rewrites = [c for c in names.values() if isinstance(c, ExportCase) and c.parent is case]
    return module.__name__, [case, *rewrites]


def _from_variables(path: Path, names: Mapping[str, Any], is_exhibit: bool) -> ExportCase:
    """Builds a case from a module's variables, as PyTorch's ExportDB writes them."""
    if "model" not in names or not {"example_args", "example_kwargs"} & names.keys():
        missing = "example_args" if "model" in names else "model"
        raise FakegenError(f"it defines no `{missing}`, and does not use `@export_case`")
    description = own_docstring(names["model"]) or inspect.cleandoc(names.get("__doc__") or "")
    level = (
        names.get("support_level", SupportLevel.SUPPORTED) if is_exhibit else SupportLevel.SUPPORTED
    )
    return ExportCase(
        path.stem,
        description if is_exhibit else path.stem,
        as_module(names["model"]),
        names.get("example_args", ()),
        names.get("example_kwargs") or {},
        names.get("extra_args"),
        names.get("dynamic_shapes"),
        names.get("tags", ()) if is_exhibit else (),
        # ExportDB's files use torch's enum of the same name.
        SupportLevel.__members__.get(getattr(level, "name", ""), level),
    )


def _import(path: Path) -> ModuleType:
    """Imports a file from the folder above its package, whatever its encoding."""
    file = Path(os.path.abspath(path))
    root, parts = file.parent, [file.stem.replace(".", "_")]
    while (root / "__init__.py").exists() and root.name.isidentifier() and root != EXAMPLES:
        root, parts = root.parent, [root.name, *parts]
    name = ".".join(parts)
    loaded = sys.modules.get(name)
    if loaded and getattr(loaded, "__file__", None) == str(file):
        return loaded
    name = f"{name}_case" if loaded or name in sys.stdlib_module_names else name
    try:
        text = importlib.util.decode_source(overlay.read(file))
        text = text if "\0" not in text else Source.read(path).text
    except (SyntaxError, UnicodeError, OSError):
        text = Source.read(path).text
    linecache.cache[str(file)] = (len(text), None, text.splitlines(keepends=True), str(file))
    module = ModuleType(name)
    module.__file__, module.__package__ = str(file), name.rpartition(".")[0]
    sys.modules[name] = module
    sys.path[:0] = [] if str(root) in sys.path else [str(root)]
    arguments, sys.argv = sys.argv, [str(path)]
    try:
        stacks.run_users_code(
            exec, compile(text, str(file), "exec", dont_inherit=True), vars(module)
        )
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        lines = [
            s.lineno for s in traceback.extract_tb(error.__traceback__) if s.filename == str(file)
        ]
        line = lines[-1] if lines else getattr(error, "lineno", None) or 1
        cause = str(error) if isinstance(error, FakegenError) else explained(error)
        raise FakegenError(f"{path}:{line}: the case does not import: {cause}") from None
    finally:
        sys.argv = arguments
    return module
