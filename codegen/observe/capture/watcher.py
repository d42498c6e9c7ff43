"""Watches an eager run, backward included, and keeps a few unlike calls of each custom op."""

import contextlib
import os
import sys
import threading
import time
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from codegen.evidence import probes
from codegen.evidence.capture import MAX_CALLS, MAX_LATER, Call, Capture, Site, Stack
from codegen.evidence.probes import Arguments, Probe, Stale
from codegen.observe import custom_ops, private, python_state, stacks, values
from codegen.observe.capture import functions, hazards, inputs, signatures
from codegen.observe.capture.escapes import Escapes
from codegen.observe.capture.held import held_by
from codegen.observe.capture.registered import capture_of
from codegen.observe.capture.visits import FunctionCall
from codegen.process import simulation
from codegen.spec.schema import Schema

#: Calls that are kept although only their sizes differ. The other places are for other kinds.
_ALIKE_CALLS = 4
#: Call sites of one op, and refusals, that are kept. A report has no use for more.
_MAX_SITES = 50


class Watcher:
    """Captures the calls of custom ops, and saves their arguments in `folder` if it is given.

    `on_call` hears of each capture that gains a call, and `on_enter` of each op about to run.
    `branching` names the functions that must become ops because they branch on data.
    """

    def __init__(
        self,
        folder: str = "",
        on_call: Callable[[Capture], None] = lambda capture: None,
        on_enter: Callable[[str, Stack], None] = lambda name, stack: None,
        model: Any = None,
        branching: Collection[str] = (),
    ) -> None:
        #: Functions that leave torch and cannot become ops: (name, why, stack).
        self.refusals: list[tuple[str, str, Stack]] = []
        self._captures: dict[str, Capture] = {}
        self._folder = folder
        self._views: list[Callable[[], object]] = []
        self._seen: dict[str, set[Arguments]] = defaultdict(set)
        self._sites: dict[str, Counter[Site]] = defaultdict(Counter)
        self._on_call, self._on_enter, self._thread = on_call, on_enter, threading.local()
        self._function_calls: dict[str, list[tuple[list[Any], Any]]] = {}
        self._held = held_by(model)
        hooks = (self._note_function, self._note_refusal, self._is_busy)
        self._escapes = Escapes(*hooks, model, self._held, branching)
        #: A call was kept whose backward has not run yet.
        self._awaits_backward = False

    def take(self, names: Iterable[str] | None = None) -> dict[str, Capture]:
        """Returns the captures of these ops, or of all, and forgets them."""
        if names is None:
            self._stop_following_views()
        names = [n for n in self._captures if names is None or n in names]
        for name in names:
            self._seen.pop(name, None)
        sites = {name: tuple(self._sites.pop(name, {}).items()) for name in names}
        return {name: replace(self._captures.pop(name), sites=sites[name]) for name in names}

    @property
    def _ops(self) -> list[str | None]:
        """The ops that this thread is inside. None is code that tracing does not go through."""
        ops: list[str | None] = vars(self._thread).setdefault("ops", [])
        return ops

    def _is_busy(self) -> bool:
        return bool(self._ops) or private.running_node() is not None

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Captures calls for the length of the block."""

        def scripted(original: Any) -> Any:
            def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
                # Tracing runs a scripted function's Python source, so this does too.
                if (source := private.python_source(function)) is not function:
                    return source(*args, **kwargs)
                with self._surfacing(not self._ops):
                    return original(function, *args, **kwargs)

            return call

        def backward(original: Any) -> Any:
            def run(*args: Any, **kwargs: Any) -> Any:
                # What an optimiser writes after this is no concern of the forward pass.
                self._stop_following_views()
                is_wanted, self._awaits_backward = self._awaits_backward, False
                with self._surfacing(is_wanted and not self._ops):
                    return original(*args, **kwargs)

            return run

        with (
            private.patch(torch.ScriptFunction, "__call__", scripted),
            private.patch(torch.ScriptMethod, "__call__", scripted),
            private.around_backward(backward),
            private.intercepting(self._intercept),
            self._escapes.following(),
        ):
            yield

    def _surfacing(self, is_wanted: bool) -> Any:
        """Makes the ops that C++ calls pass through Python, as far down as tracing sees them."""

        def on_op(op: Any, args: Any, kwargs: Any) -> Any:
            if not custom_ops.is_custom(op):
                return op(*args, **kwargs)

            def kernel(*args: Any, **kwargs: Any) -> Any:
                with self.paused():
                    return custom_ops.run_kernel(op, args, kwargs)

            return self._intercept(op, kernel, args, kwargs, is_below_mode=True)

        # Below a dispatch mode autocast is off, which would change what a kernel returns.
        is_wanted &= not any(map(torch.is_autocast_enabled, ("cpu", "cuda")))
        return private.surfacing(on_op) if is_wanted else contextlib.nullcontext()

    @contextlib.contextmanager
    def paused(self, inside: str | None = None) -> Iterator[None]:
        """Stops following Python calls in the block.

        Calls of ops are still captured if `inside` names the op that is running.
        """
        self._ops.append(inside)
        profile = sys.getprofile()
        sys.setprofile(None)
        try:
            yield
        finally:
            sys.setprofile(profile)
            self._ops.pop()

    def _intercept(
        self, op: Any, call: Any, args: Any, kwargs: Any, is_below_mode: bool = False
    ) -> Any:
        """Makes one call of a custom op, and keeps it if it is unlike those that are kept."""
        name, tensors = private.name_of(op), values.tensors_in([args, [*kwargs.values()]])
        if None in self._ops or name in self._ops or any(map(private.is_traced, tensors)):
            return call(*args, **kwargs)
        self._escapes.note_op(name)
        site, given, before = self._site(), None, None
        # Outside the modes, so that neither the program's nor a subclass sees this work.
        with self.paused(), private.outside_modes():
            if capture := self._capture(op):
                self._count(name, site)
                given = (
                    _bound(capture.schema, args, kwargs)
                    if all(map(private.has_data, tensors))
                    else None
                )
            arguments = () if given is None else values.describe(given)
            if capture and given is not None and _is_new(capture, arguments, given):
                before = values.frozen(given)
        if given is None:  # a tensor subclass may yet call the op on plain tensors
            return call(*args, **kwargs)
        self._on_enter(name, site.stack)
        surfaces, started = before is not None and not is_below_mode, time.monotonic()
        generators = python_state.generators() if before is not None else None
        try:
            with self.paused(None if before is None else name), self._surfacing(surfaces):
                returned = call(*args, **kwargs)
            seconds = time.monotonic() - started
        finally:
            self._on_enter("", ())
        with self.paused(), private.outside_modes():
            private.note_makers(values.tensors_in(returned), (*site.inside, name))
            if before is not None:
                assert generators is not None
                schema = self._captures[name].schema
                results = values.results_of(schema, returned)
                held = [i for i in range(len(results)) if custom_ops.may_be_held(results, i)]
                made = _call(schema, before, given, returned, held, generators)
                self._add(name, replace(made, seconds=seconds), before)
                self._follow_views(name, made, results)
            elif arguments not in self._seen[name]:
                self._add_later(name, arguments, given, returned)
        return returned

    def _capture(self, op: Any) -> Capture | None:
        name = private.name_of(op)
        if name not in self._captures and (capture := capture_of(op)):
            self._captures[name] = capture
        return self._captures.get(name)

    def _site(self, skipped: int = 0) -> Site:
        callers = (*self._escapes.enclosing, *private.makers())
        return Site(
            stacks.capture()[skipped:],
            (*map(functions.importable, callers), *filter(None, self._ops)),
        )

    def _count(self, name: str, site: Site) -> None:
        if site in self._sites[name] or len(self._sites[name]) < _MAX_SITES:
            self._sites[name][site] += 1

    def _add(self, name: str, call: Call, before: Sequence[Any]) -> None:
        capture = self._captures[name]
        if os.path.isdir(self._folder):
            call = replace(call, saved=inputs.save(before, self._folder))
        self._seen[name].add(call.arguments)
        # An address is always a hazard, so neither is looked for again once one is found.
        addresses = capture.addresses or hazards.addresses(call.arguments)
        hazard = capture.hazard or hazards.hazard(capture.schema, call.arguments, addresses)
        self._captures[name] = replace(
            capture, calls=(*capture.calls, call), addresses=addresses, hazard=hazard
        )
        self._awaits_backward |= bool(call.needs_grad)
        self._on_call(replace(self._captures[name], sites=tuple(self._sites[name].items())))

    def _follow_views(self, name: str, call: Call, results: Sequence[Any]) -> None:
        """Notes a write to the memory of a result that is a view, for as long as that lives."""
        for index, position, _ in call.outcome.aliases:
            if position >= 0 and position not in call.outcome.written:
                for tensor in values.tensors_in(results[index]):
                    self._views.append(
                        weakref.finalize(tensor, self._check_view, name, *_state_of(tensor))
                    )

    def _stop_following_views(self) -> None:
        while self._views:
            self._views.pop()()

    def _check_view(self, name: str, view: torch.Tensor, *before: object) -> None:
        with self.paused(), private.outside_modes():
            if name in self._captures and _state_of(view)[1:] != before:
                self._captures[name] = replace(self._captures[name], is_written_through=True)

    def _add_later(self, name: str, arguments: Arguments, given: Any, returned: Any) -> None:
        """Keeps only the metadata of a call.

        Such a call is never replayed, so it is dropped where only a replay could show its outcome.
        """
        capture = self._captures.get(name)
        if capture is None or capture.has_more or not capture.calls:
            return
        if (
            len(capture.later) >= MAX_LATER
            or capture.function
            or simulation.device()
            or _region(given)
        ):
            self._captures[name] = replace(capture, has_more=True)
            return
        outlines = [probes.outline(call.arguments) for call in capture.calls]
        origin = outlines.index(own) if (own := probes.outline(arguments)) in outlines else 0
        writable = {*_declared(capture.schema), *capture.calls[origin].outcome.written}
        outcome = values.outcome_of(
            (), given, values.results_of(capture.schema, returned), writable
        )
        self._seen[name].add(arguments)
        later = (*capture.later, (Probe(arguments, origin), outcome))
        self._captures[name] = replace(capture, later=later)

    def _note_refusal(self, name: str, reason: str, stack: Stack) -> None:
        if len(self.refusals) < _MAX_SITES:
            self.refusals.append((name, reason, stack))

    def _note_function(self, visit: FunctionCall, fault: str, returned: Any) -> str:
        """Captures a finished visit. Returns why its function cannot be an op, if it cannot."""
        if visit.function is None:
            return (
                "it is a nested function, or a method with no smaller part of the model around it"
            )
        tensors = values.tensors_in([visit.args, [*visit.kwargs.values()]])
        if not all(map(private.has_data, tensors)):
            return ""
        try:
            with self.paused(), private.outside_modes():
                return self._add_function_call(visit, fault, returned)
        except signatures.Unrepresentable as error:
            return str(error)

    def _add_function_call(self, visit: FunctionCall, fault: str, returned: Any) -> str:
        function, name = functions.importable(visit.name), functions.op_name(visit.name)
        parameters, given, before, returned, form = functions.as_op_call(
            visit, returned, self._held
        )
        known = self._captures.get(name)
        if known and (known.attributes, known.live, known.arrays) != form:
            raise signatures.Unrepresentable("its calls differ in more than tensors and numbers")
        earlier = self._function_calls.get(name, [])
        schema = signatures.derive(name, parameters, [*earlier, (given, returned)])
        frozen = values.frozen(values.bind(schema, before, {}))
        # Its frame is still alive, so who else refers to a result cannot be told.
        held = [i for i, result in enumerate(schema.returns) if result.type.base == "Tensor"]
        call = _call(
            schema,
            frozen,
            values.bind(schema, given, {}),
            returned,
            held,
            visit.generators or python_state.generators(),
        )
        if not values.tensors_in(returned) and not call.outcome.written:
            return "it returns no tensor, and changed none. If it writes to one, return that too"
        if isinstance(visit.function, type):  # its `forward` runs with gradients off
            call = replace(call, needs_grad=_requiring_grad(given))
        inner = "; ".join(
            dict.fromkeys(f"{name} cannot be one: {why}" for name, why, _ in visit.refusals)
        )
        first = Capture(
            schema, function, fault, visit.escape or visit.op, inner=inner, **form._asdict()
        )
        capture = self._captures[name] = replace(self._captures.get(name, first), schema=schema)
        self._count(name, self._site(skipped=visit.frame is not None))
        if _is_new(capture, call.arguments, given):
            self._function_calls[name] = [*earlier, (before, returned)]
            self._add(name, replace(call, seconds=time.monotonic() - visit.started), frozen)
            self._follow_views(name, call, values.results_of(schema, returned))
        elif call.arguments not in self._seen[name]:
            self._add_later(name, call.arguments, given, returned)
        return ""


def _state_of(tensor: torch.Tensor) -> tuple[torch.Tensor, object, int]:
    """Returns an alias that does not keep `tensor` alive, with its checksum and its version."""
    alias = tensor.detach()
    return alias, values.checksums([alias]), 0 if alias.is_inference() else alias._version


def _is_new(capture: Capture, arguments: Arguments, given: Sequence[Any]) -> bool:
    """Returns whether to keep a call with its data.

    Only a few calls are kept that differ in nothing but their sizes.
    """
    needs_grad, outline = set(_needs_grad(given)), probes.outline(arguments)
    kept = (call for call in capture.calls if needs_grad <= set(call.needs_grad))
    alike = [call.arguments for call in kept if probes.outline(call.arguments) == outline]
    is_full = len(capture.calls) >= MAX_CALLS or len(alike) >= _ALIKE_CALLS
    # The same metadata twice shows whether the data changes the result.
    copies_wanted = 2 if len(capture.calls) == 1 else 1
    return not is_full and alike.count(arguments) < copies_wanted


def _bound(schema: Schema, args: Any, kwargs: Any) -> tuple[Any, ...] | None:
    """Returns one value per argument, or None for a call that the op is about to reject."""
    with contextlib.suppress(TypeError, ValueError, RuntimeError, KeyError):
        return values.bind(schema, args, kwargs)
    return None


def _call(
    schema: Schema,
    before: Sequence[Any],
    after: Sequence[Any],
    returned: Any,
    held: Iterable[int],
    generators: tuple[int, int],
) -> Call:
    """Describes a finished call.

    `held` are the results that something besides the caller may refer to. `generators` is the state
    of the global generators before the call.
    """
    written = values.writes(values.checksums(before), after)
    outcome = values.outcome_of(
        written, after, values.results_of(schema, returned), _declared(schema)
    )
    views = {index for index, _, _ in outcome.aliases}
    outcome = outcome._replace(
        resized=tuple(
            at for at in written if values.describe(before[at]) != values.describe(after[at])
        ),
        held=tuple(index for index in held if index not in views),
        effect=python_state.drawn_since(generators),
    )
    if simulation.device() and any(t.is_cuda for t in values.tensors_in([after, returned])):
        outcome = outcome._replace(stale=Stale.UNKNOWN)  # until a probe has repeated it
    return Call("", values.describe(before), outcome, _needs_grad(after), _region(after))


def _declared(schema: Schema) -> list[int]:
    return [at for at, argument in enumerate(schema.arguments) if argument.is_written]


def _region(given: Sequence[Any]) -> str | None:
    """Returns the dtype of the autocast region that a call is in."""
    kinds = {tensor.device.type for tensor in values.tensors_in(given)}
    enabled = filter(torch.is_autocast_enabled, filter(torch.amp.is_autocast_available, kinds))
    dtype: str | None = values.describe(next(map(torch.get_autocast_dtype, enabled), None))
    return dtype


def _requiring_grad(given: Sequence[Any]) -> tuple[int, ...]:
    return tuple(
        i for i, v in enumerate(given) if any(t.requires_grad for t in values.tensors_in(v))
    )


def _needs_grad(given: Sequence[Any]) -> tuple[int, ...]:
    return _requiring_grad(given) if torch.is_grad_enabled() else ()
