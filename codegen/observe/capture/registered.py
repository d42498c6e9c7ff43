"""The ops that importing a library registers, and what shows of them without a call."""

import importlib
import inspect
import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

import torch

from codegen.diagnostics.model import Frame
from codegen.diagnostics.stacks import place
from codegen.evidence.capture import Capture, Registration, Site
from codegen.evidence.comparison import Fault
from codegen.files.errors import FakegenError
from codegen.files.source import Location
from codegen.observe import private, recipes, stacks
from codegen.observe.capture import hazards, modules
from codegen.process import simulation
from codegen.process.accelerators import explained
from codegen.spec import types
from codegen.spec.problem import Problem
from codegen.spec.schema import Schema
from codegen.spec.schema_parser import parse_schema

UNREADABLE = "its schema has a form that cannot be read"


def ops_of(names: Sequence[str], globs: Sequence[str]) -> Iterator[Capture]:
    """Imports the modules with these names, and yields each op that this adds and a glob matches.

    A glob that names a namespace, and matches none of those, chooses among all ops.
    """
    added, fallback = _added_by(names)
    chosen: dict[str, Location] = {}
    for glob in globs:
        matches = {name: at for name, at in added.items() if fnmatchcase(name, glob)}
        if not matches and "::" in glob and not glob.startswith("*"):
            matches = {name: fallback for name in private.op_names() if fnmatchcase(name, glob)}
        chosen |= matches
    for name, location in sorted(chosen.items()):
        op, sites = private.find_op(name), ((Site((Frame(location),)), 1),)
        if capture := op and capture_of(op):
            yield described(replace(capture, sites=sites))
        else:
            namespace, _, rest = name.partition("::")
            base, _, overload = rest.partition(".")
            schema = Schema(namespace, base, overload, (), ())
            reason = UNREADABLE if op else "it has a kernel, but no schema was defined for it"
            yield Capture(schema, hazard=reason, sites=sites)


def _added_by(names: Sequence[str]) -> tuple[dict[str, Location], Location]:
    """Imports these modules. Returns where each new op is defined, and the last module's file."""
    sys.path[:0] = [] if "" in sys.path or os.getcwd() in sys.path else [os.getcwd()]
    seen, added = private.op_names(), dict[str, Location]()
    #: By op, the line that defined it from Python. None if torch did, in an import of its own.
    lines: dict[str, Location | None] = {}

    def on_define(original: Any) -> Any:
        def define(library: Any, schema: str, *args: Any, **kwargs: Any) -> Any:
            name = schema.partition("(")[0].rpartition("::")[2].strip()
            lines[f"{library.ns}::{name}"] = _defining_line(names)
            return original(library, schema, *args, **kwargs)

        return define

    for module in names:
        try:
            with private.patch(torch.library.Library, "define", on_define):
                file = getattr(importlib.import_module(module), "__file__", None) or module
        except (Exception, SystemExit) as error:
            raise FakegenError(f"{module} does not import: {explained(error)}") from None
        for name in private.op_names() - seen - added.keys():
            source, line = private.definition(name)
            is_there = os.path.isfile(source) and not stacks.is_machinery(source)
            if location := lines.get(name, place(source, line) if is_there else place(file, 1)):
                added[name] = location
    return added, place(file, 1)


def _defining_line(audited: Sequence[str]) -> Location | None:
    """Returns the innermost line of a library on the stack; None inside an import of torch's."""
    for frame, line in traceback.walk_stack(sys._getframe()):
        code, module = frame.f_code, frame.f_globals.get("__name__", "")
        is_import = code.co_name == "<module>"
        if not stacks.is_machinery(code.co_filename) or (is_import and module in audited):
            return place(code.co_filename, line)
        if is_import:
            break
    return None


def capture_of(op: Any) -> Capture | None:
    """Returns a capture of `op` with no calls.

    It is None if the schema cannot be parsed, or the op is TorchScript's own and so is outside the
    dispatcher.
    """
    name = private.name_of(op)
    try:
        schema, is_composite = parse_schema(private.schema_text(op)), private.is_composite(name)
    except (Problem, RuntimeError):
        return None
    return Capture(schema, is_composite=is_composite)


def registration_of(capture: Capture) -> Registration:
    """Returns what is registered for the op now, including by a generated package."""
    name, is_wrapped = capture.name, private.has_wrapper(capture.key)
    wrapped = Registration(is_wrapped, "", is_wrapped, private.registered_wrap(name))
    if capture.function:
        return wrapped._replace(has_effects=is_wrapped and private.has_effects(name))
    return wrapped._replace(
        has_fake=is_wrapped or private.has_fake(name),
        fake_source=recipes.fake_source(private.python_fake(name)),
        has_effects=private.has_effects(name),
        may_run_on_meta=private.may_run_on_meta(name),
        has_autocast_rule=private.has_autocast_rule(name),
        has_python_kernel=private.has_python_kernel(name),
        devices=tuple(private.devices_of(name)),
        tags=tuple(sorted(tag.name for tag in getattr(private.find_op(name), "tags", ()))),
    )


def described(capture: Capture) -> Capture:
    """Returns `capture` with the facts that only this process has, such as its imports."""
    return replace(
        capture,
        registration=registration_of(capture),
        imports=tuple(modules.defining(capture)),
        library=modules.library(capture),
        recipe=recipes.recipe_for(modules.homes(capture)),
        obstacle=simulation.obstacle(),
    )


def static_faults(capture: Capture) -> Iterator[Fault]:
    """Yields the faults that show without a call."""
    schema = capture.schema
    if capture.hazard == UNREADABLE:
        return
    if not schema.returns and not any(argument.is_written for argument in schema.arguments):
        yield Fault("no-visible-effect")
    elif not (capture.registration.has_fake or capture.is_composite or schema.needs_no_fake):
        if any(argument.type.base == "Tensor" for argument in schema.arguments):
            yield Fault("missing-fake-kernel")
    # A built-in function, such as `torch.empty_like`, has no signature to read.
    if inspect.isfunction(fake := private.python_fake(capture.name)):
        given = [argument for argument in schema.arguments if not argument.keyword_only]
        named = {argument.name: None for argument in schema.arguments if argument.keyword_only}
        try:
            inspect.signature(fake).bind(*given, **named)
        except TypeError as error:
            yield Fault("fake-kernel-raises", f"its parameters do not fit the schema: {error}")


def obstacle(capture: Capture) -> str:
    """Returns why no call of the op can be made up; empty if one can."""
    schema = capture.schema
    if hazard := capture.hazard or hazards.hazard(schema, (None,) * len(schema.arguments), ()):
        return hazard
    for argument in schema.arguments:
        type = types.from_schema(argument.type)
        if type.base == "opaque" and type.kind != "optional" and not argument.has_default:
            return f"`{argument.name}` is a {argument.type}, which cannot be made up"
    if not any(argument.type.base == "Tensor" for argument in (*schema.arguments, *schema.returns)):
        return "it has no tensor, so it may only change the library's state"
    if device_for(capture):
        return ""
    has_cuda = private.devices_of(capture.name)
    return (
        f"it has only a CUDA kernel: run with {simulation.FLAG}"
        if has_cuda
        else "it has no kernel for the CPU or CUDA"
    )


def device_for(capture: Capture) -> str:
    """Returns the device for the op's made-up calls; empty if there is none."""
    devices = private.devices_of(capture.name)
    if "cuda" in devices and simulation.device():
        return "cuda:0"
    return "cpu" if "cpu" in devices else ""
