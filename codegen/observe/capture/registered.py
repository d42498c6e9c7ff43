"""The ops that importing a library registers, and what shows of them without a call."""

import importlib
import inspect
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from codegen.diagnostics.model import Frame
from codegen.diagnostics.stacks import place
from codegen.evidence.capture import Capture, Registration, Site
from codegen.evidence.comparison import Fault
from codegen.files.errors import FakegenError
from codegen.observe import private, recipes, stacks
from codegen.observe.capture import hazards, modules
from codegen.process import simulation
from codegen.process.accelerators import explained
from codegen.spec import types
from codegen.spec.problem import Problem
from codegen.spec.schema_parser import parse_schema


def ops_of(names: Sequence[str]) -> Iterator[Capture]:
    """Imports the modules with these names, and yields the ops that this adds."""
    sys.path[:0] = [] if "" in sys.path or os.getcwd() in sys.path else [os.getcwd()]
    homes = dict.fromkeys(private.op_names(), "")
    for module in names:
        try:
            file = getattr(importlib.import_module(module), "__file__", None) or module
        except (Exception, SystemExit) as error:
            raise FakegenError(f"{module} does not import: {explained(error)}") from None
        homes = dict.fromkeys(private.op_names(), file) | homes
    for name, home in sorted(homes.items()):
        file, line = private.definition(name) if home else ("", 0)
        if not home or stacks.is_machinery(file) or (op := private.find_op(name)) is None:
            continue
        if capture := capture_of(op):
            site = Site((Frame(place(file, line) if os.path.isfile(file) else place(home, 1)),))
            yield described(replace(capture, sites=((site, 1),)))


def capture_of(op: Any) -> Capture | None:
    """With no call yet. None for an op of TorchScript's own, which is outside the dispatcher."""
    name = private.name_of(op)
    try:
        schema, is_catch_all = parse_schema(private.schema_text(op)), private.is_catch_all(name)
    except (Problem, RuntimeError):
        return None
    return Capture(schema, is_catch_all=is_catch_all)


def registration_of(capture: Capture) -> Registration:
    """As it is now, which may be after a generated package was imported."""
    name, is_wrapped = capture.name, private.has_twin(capture.key)
    wrapped = Registration(is_wrapped, "", is_wrapped, private.live_twin(name))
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
    """`capture` with all that only this process can tell of its op."""
    return replace(
        capture,
        registration=registration_of(capture),
        imports=tuple(modules.defining(capture)),
        library=modules.library(capture),
        recipe=recipes.recipe_for(modules.homes(capture)),
        obstacle=simulation.obstacle(),
    )


def static_faults(capture: Capture) -> Iterator[Fault]:
    schema = capture.schema
    if not schema.returns and not any(argument.is_written for argument in schema.arguments):
        yield Fault("no-visible-effect")
    elif not (capture.registration.has_fake or capture.is_catch_all or schema.needs_no_fake):
        if any(argument.type.base == "Tensor" for argument in schema.arguments):
            yield Fault("missing-fake-kernel")
    if fake := private.python_fake(capture.name):
        given = [argument for argument in schema.arguments if not argument.keyword_only]
        named = {argument.name: None for argument in schema.arguments if argument.keyword_only}
        try:
            inspect.signature(fake).bind(*given, **named)
        except TypeError as error:
            yield Fault("fake-kernel-raises", f"its parameters do not fit the schema: {error}")


def obstacle(capture: Capture) -> str:
    """Why no call of it is made up, if none is."""
    schema = capture.schema
    if hazard := hazards.hazard(schema, (None,) * len(schema.arguments), ()):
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
    """Where its calls are made up, if anywhere."""
    devices = private.devices_of(capture.name)
    if "cuda" in devices and simulation.device():
        return "cuda:0"
    return "cpu" if "cpu" in devices else ""
