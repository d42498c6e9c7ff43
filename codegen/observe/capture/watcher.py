"""Watches an eager run, and keeps a few unlike calls of each custom op."""

from __future__ import annotations

import contextlib
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from codegen.evidence import probes
from codegen.evidence.capture import Call, Stack, Target
from codegen.evidence.probes import Arguments
from codegen.observe import private, stacks, values
from codegen.observe.capture import hazards, signatures
from codegen.observe.capture.escapes import Escapes, Visit
from codegen.spec.problem import Problem
from codegen.spec.schema import Schema
from codegen.spec.schema_parser import parse_schema

MAX_CALLS = 12
_ALIKE_CALLS = 4
_MAX_SITES = 50


class Watcher:
    """`on_call` hears of each target that gains a call, and `on_enter` of each op about to run."""

    def __init__(
        self,
        on_call: Callable[[Target], None] = lambda target: None,
        on_enter: Callable[[str, Stack], None] = lambda name, stack: None,
    ) -> None:
        self.targets: dict[str, Target] = {}
        #: Functions that leave torch and cannot become ops: (name, why, stack).
        self.refusals: list[tuple[str, str, Stack]] = []
        self._on_call, self._on_enter = on_call, on_enter
        self._inside = threading.local()
        self._function_calls: dict[str, list[tuple[list[Any], Any]]] = {}
        self._escapes = Escapes(self._note_function, self._note_refusal, lambda: bool(self._ops))

    @property
    def _ops(self) -> list[Target | None]:
        """The ops that this thread is inside. None is the watcher's own work."""
        ops: list[Target | None] = vars(self._inside).setdefault("ops", [])
        return ops

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        def surfaced(original: Any) -> Any:
            def call(scripted: Any, /, *args: Any, **kwargs: Any) -> Any:
                # Tracing runs a scripted function's Python source, so this does too.
                if (source := private.python_source(scripted)) is not scripted:
                    return source(*args, **kwargs)
                with private.surfacing() if not self._ops else contextlib.nullcontext():
                    return original(scripted, *args, **kwargs)

            return call

        with contextlib.ExitStack() as stack:
            for scripted in (torch.ScriptFunction, torch.ScriptMethod):
                stack.enter_context(private.patch(scripted, "__call__", surfaced))
            stack.enter_context(private.intercepting(self._intercept))
            stack.enter_context(self._escapes.following())
            yield

    @contextlib.contextmanager
    def paused(self, inside: Target | None = None) -> Iterator[None]:
        self._ops.append(inside)
        profile = sys.getprofile()
        sys.setprofile(None)
        try:
            yield
        finally:
            sys.setprofile(profile)
            self._ops.pop()

    def _intercept(self, op: Any, call: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # Tracing goes through a catch-all op, and so meets the ops that it calls.
        if self._ops and not (
            self._ops[-1]
            and self._ops[-1].is_catch_all
            and self._ops[-1].name != private.name_of(op)
        ):
            return call(*args, **kwargs)
        for outer in filter(None, self._ops):
            outer.calls_ops = True
        self._escapes.note_op(private.name_of(op))
        with self.paused():
            target = self._target(op)
            given = _bound(target.schema, args, kwargs) if target else None
            if target and given is not None:
                arguments = values.describe(given)
                stack = self._note_site(target)
                before = values.copy_of(given) if self._is_new(target, arguments, given) else None
        if target is None or given is None:
            with self.paused():
                return call(*args, **kwargs)
        self._on_enter(target.name, stack)
        with self.paused(target):
            returned = call(*args, **kwargs)
        self._on_enter("", ())
        if before is not None:
            with self.paused():
                self._add(target, _call(target.schema, before, given, returned, stack))
        return returned

    def _target(self, op: Any) -> Target | None:
        name = private.name_of(op)
        if name not in self.targets:
            try:
                schema = parse_schema(private.schema_text(op))
                catch_all = private.is_catch_all(name)
            except (Problem, RuntimeError):  # an op of TorchScript's own, outside the dispatcher
                return None
            self.targets[name] = Target(
                schema, is_catch_all=catch_all, has_fake=private.has_fake(name)
            )
        return self.targets[name]

    def _note_site(self, target: Target) -> Stack:
        stack = stacks.capture()
        site = (stack, self._escapes.enclosing)
        if site in target.sites or len(target.sites) < _MAX_SITES:
            target.sites[site] += 1
        return stack

    @staticmethod
    def _is_new(target: Target, arguments: Arguments, given: Sequence[Any]) -> bool:
        """A few calls that differ only in their sizes, and more that differ in anything else."""
        needs_grad = _needs_grad(given)
        kept = [call for call in target.calls if set(needs_grad) <= set(call.needs_grad)]
        alike = [call for call in kept if _outline(call.arguments) == _outline(arguments)]
        if len(target.calls) >= MAX_CALLS or len(alike) >= _ALIKE_CALLS:
            return False
        # The same metadata twice shows whether the data changes the result.
        return sum(call.arguments == arguments for call in alike) < 1 + (len(target.calls) == 1)

    def _add(self, target: Target, call: Call) -> None:
        target.calls.append(call)
        # An address is always a hazard, so the first one settles both.
        found = target.addresses = target.addresses or hazards.addresses(call.arguments)
        target.hazard = target.hazard or hazards.hazard(target.schema, call.arguments, found)
        self._on_call(target)

    def _note_refusal(self, name: str, reason: str, stack: Stack) -> None:
        self.refusals += [(name, reason, stack)] * (len(self.refusals) < _MAX_SITES)

    def _note_function(self, visit: Visit, fault: str, returned: Any) -> str:
        if visit.function is None:
            return "it is a method or a nested function, which a spec cannot name"
        with self.paused():
            try:
                return self._add_function_call(visit, fault, returned)
            except signatures.Unrepresentable as error:
                return str(error)

    def _add_function_call(self, visit: Visit, fault: str, returned: Any) -> str:
        if any(map(private.is_traced, values.tensors_in([visit.args, [*visit.kwargs.values()]]))):
            return ""
        function, name = _importable(visit.name), _op_name(visit.name)
        parameters = signatures.parameters_of(visit.function, len(visit.args))
        given = signatures.bound(parameters, visit.args, visit.kwargs)
        copies = visit.before or values.copy_of([*visit.args, *visit.kwargs.values()])
        before = signatures.bound(
            parameters,
            copies[: len(visit.args)],
            dict(zip(visit.kwargs, copies[len(visit.args) :])),
        )
        earlier = self._function_calls.get(name, [])
        schema = signatures.derive(name, parameters, [*earlier, (given, returned)])
        call = _call(
            schema,
            values.bind(schema, before, {}),
            values.bind(schema, given, {}),
            returned,
            stacks.capture()[visit.frame is not None :],
        )
        if not values.tensors_in(returned) and not call.outcome.written:
            return "it returns no tensor"
        if isinstance(visit.function, type):
            call = replace(call, needs_grad=_requiring_grad(given))
        called = visit.escape or visit.op
        target = self.targets.setdefault(name, Target(schema, function, fault, called))
        target.schema = schema
        target.sites[call.stack, self._escapes.enclosing] += 1
        if self._is_new(target, call.arguments, given):
            self._function_calls[name] = [*earlier, (before, returned)]
            self._add(target, call)
        return ""


def _bound(schema: Schema, args: Any, kwargs: Any) -> tuple[Any, ...] | None:
    """None for a call that is being traced, or that the op is about to reject."""
    if any(map(private.is_traced, values.tensors_in([args, [*kwargs.values()]]))):
        return None
    try:
        return values.bind(schema, args, kwargs)
    except (TypeError, ValueError, RuntimeError, KeyError):
        return None


def _call(
    schema: Schema, before: Sequence[Any], after: Sequence[Any], returned: Any, stack: Stack
) -> Call:
    outcome = values.outcome_of(after, values.results_of(schema, returned), copies_aliases=False)
    outcome = outcome._replace(written=values.changed(before, after))
    devices = filter(
        torch.amp.is_autocast_available, {t.device.type for t in values.tensors_in(after)}
    )
    in_autocast = any(map(torch.is_autocast_enabled, devices))
    return Call(
        tuple(before), values.describe(before), outcome, stack, _needs_grad(after), in_autocast
    )


def _requiring_grad(given: Sequence[Any]) -> tuple[int, ...]:
    return tuple(
        i for i, v in enumerate(given) if any(t.requires_grad for t in values.tensors_in(v))
    )


def _needs_grad(given: Sequence[Any]) -> tuple[int, ...]:
    return _requiring_grad(given) if torch.is_grad_enabled() else ()


def _outline(arguments: Arguments) -> list[Any]:
    return [
        (
            (position, v.ndim, v.dtype, v.device, v.is_contiguous())
            if hasattr(v, "ndim")
            else (position, None if type(v) in (int, float) else v)
        )
        for position, _, v in probes.leaves(arguments)
    ]


def _importable(name: str) -> str:
    """A script's functions go by the name that importing the script would give them."""
    script = getattr(sys.modules["__main__"], "__file__", None)
    stem = os.path.splitext(os.path.basename(script))[0] if script else "__main__"
    return re.sub(r"^__main__\b", stem if stem.isidentifier() else "__main__", name)


def _op_name(function: str) -> str:
    """`package.module.f` becomes `package::f.module`, which no real op's overload is called."""
    package, *modules, name = (part.strip("_") or "x" for part in _importable(function).split("."))
    overload = "_".join(modules)
    taken = not overload and private.find_op(f"{package}::{name}") is not None
    return f"{package}::{name}" + (f".{overload or 'python'}" if overload or taken else "")
