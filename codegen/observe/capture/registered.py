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
from codegen.evidence.capture import Capture, Site
from codegen.evidence.comparison import Fault
from codegen.files.errors import FakegenError
from codegen.observe import private, stacks
from codegen.observe.capture import hazards
from codegen.process import simulation
from codegen.process.accelerators import explained
from codegen.spec import types
from codegen.spec.problem import Problem
from codegen.spec.schema_parser import parse_schema


def ops_of(modules: Sequence[str], known: set[str]) -> Iterator[Capture]:
    """Imports `modules`. `known` are the ops that are not theirs."""
    sys.path[:0] = [] if "" in sys.path or os.getcwd() in sys.path else [os.getcwd()]
    homes = dict.fromkeys(known, "")
    for module in modules:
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
            yield replace(capture, sites=((site, 1),))


def capture_of(op: Any) -> Capture | None:
    """With no call yet. None for an op of TorchScript's own, which is outside the dispatcher."""
    name = private.name_of(op)
    try:
        schema, is_catch_all = parse_schema(private.schema_text(op)), private.is_catch_all(name)
    except (Problem, RuntimeError):
        return None
    return Capture(schema, is_catch_all=is_catch_all, has_fake=private.has_fake(name))


def static_faults(capture: Capture) -> Iterator[Fault]:
    schema = capture.schema
    if not schema.returns and not any(argument.is_written for argument in schema.arguments):
        yield Fault("no-visible-effect")
    elif not (capture.has_fake or capture.is_catch_all or schema.needs_no_fake):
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
