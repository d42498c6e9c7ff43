"""What only tracing shows: branches on data, guards on sizes, and sizes passed as `int`."""

import contextlib
import linecache
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from types import FrameType
from typing import Any, NamedTuple

import sympy
import torch

from codegen.diagnostics.catalog import rule
from codegen.diagnostics.model import Finding
from codegen.diagnostics.stacks import first_line, frame_at
from codegen.evidence.capture import Capture, Stack
from codegen.observe import private, stacks
from codegen.observe.capture import eager
from codegen.observe.capture.functions import boundary
from codegen.observe.capture.visits import named
from codegen.observe.cases.loading import Subject
from codegen.observe.trace import dynamic_shapes, edits, shims
from codegen.observe.trace.conditions import python_text, shown_locals, stated, symbol_names
from codegen.observe.trace.edits import Edit
from codegen.observe.trace.placeholder_ops import PlaceholderOps
from codegen.process import output
from codegen.runtime._routing import intercept, route_function
from codegen.spec.model import Shim

#: Times that `dynamic_shapes` is corrected and traced again. Export names a few faults at a time.
_CORRECTIONS = 4
_IN_A_LIBRARY = (
    "This line is in a library. If the condition always holds, state it with `torch._check` "
    "before you call that. If not, call the library from a function of tensors, which `fix` can "
    "make one op."
)
_SPECIALISED = (
    "No call of {} with another size was found, so its rule's `domain` fixes this one.\n"
    "Give such a call as the case's `extra_args`, or make the size static in `dynamic_shapes`. "
    "If the kernel takes no other, move the condition to `requires`."
)
_UNPROBED = "No call with other sizes was accepted. Give one as the case's `extra_args`."
#: Frames that a finding shows with their variables. Those further out seldom explain a branch.
_MAX_FRAMES = 10
#: Characters of export's message that are quoted if it lists no reason. The rest is advice.
_MESSAGE_LENGTH = 300


class Traced(NamedTuple):
    """A finding, with what a spec could do about it."""

    finding: Finding
    #: The positions of `finding.op`'s int arguments that were symbolic.
    symbolic: tuple[int, ...] = ()
    #: The condition in the names of the op's rule; "" if the op has no rule of ours yet.
    assumption: str | None = None
    #: The op's own fake branched on a data-dependent size.
    is_undecided: bool = False
    shim: Shim | None = None
    #: A function that holds both sides of the branch, and so could be an op.
    branching: str = ""
    edit: Edit | None = None


class _Guard(NamedTuple):
    """A shape guard on the inputs' sizes, with what would do away with it."""

    expression: Any
    sources: dict[Any, str]
    stack: Stack
    #: What needs it, in words.
    subject: str
    is_domain: bool
    shim: Shim | None
    edit: Edit | None


@dataclass(frozen=True)
class _Origin:
    stack: Stack
    op: str = ""
    let: str = ""
    is_placeholder: bool = False


def trace(
    subject: Subject, captures: Mapping[str, Capture], faulty: Sequence[str]
) -> Iterator[Traced]:
    """Exports the model, and yields what only tracing shows.

    `faulty` names the captures whose calls are traced as the placeholder op.
    """
    if needed := list(shims.for_arguments(captures.values())):
        for capture, shim in needed:
            where = stacks.blamed(capture.sites[0][0].stack)
            detail = f"the class {shim.name} has no fake class"
            yield Traced(rule("export-failed").finding(where, detail=detail), shim=shim)
        return
    tracer = _Tracer(subject, captures, faulty)
    with output.quiet(), tracer.hooks():
        plain = None if faulty else tracer.attempt(drafting=False)
        if faulty or (
            plain and (tracer.placeholders.used or not dynamic_shapes.is_violation(plain))
        ):
            error = tracer.attempt(drafting=True)
            # Drafting has crashes of its own, so only an error of plain export counts.
            if error and not dynamic_shapes.is_violation(error):
                found = list(tracer.found)
                error = tracer.attempt(drafting=False, dynamic=not faulty)
                tracer.found = found or tracer.found
            elif (
                plain
                and not error
                and not tracer.found
                and not tracer.undecided
                and not tracer.placeholders.used
            ):
                error = plain
        else:
            error = plain
        if error and dynamic_shapes.is_violation(error):
            violations = tracer.violations(str(error))
            tracer.found += violations
        elif error and not (tracer.found and private.is_data_dependent(error)):
            tracer.found.append(
                Traced(_failure(subject, error), shim=shims.for_failure(subject.model))
            )
        elif not error:
            tracer.found += tracer.specialised
    yield from tracer.found
    for op in sorted((private.undecided() | tracer.undecided) & captures.keys()):
        where = stacks.blamed(captures[op].sites[0][0].stack)
        detail = "it branches on a size that the data decides"
        yield Traced(
            rule("fake-kernel-raises").finding(where, op=op, detail=detail), is_undecided=True
        )


def _lists_values(guard: Any) -> bool:
    """Returns whether it says that a size is one number, or one of a few."""
    options = guard.args if isinstance(guard, sympy.Or) else (guard,)
    return all(o.is_Equality and o.lhs.is_Symbol and o.rhs.is_Integer for o in options)


def _is_in_domain_check() -> bool:
    """Returns whether a generated fake is checking its rule's `domain`."""
    codes = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))
    return any(c.co_name == "in_domain" and stacks.is_machinery(c.co_filename) for c in codes)


def _inlined_cond(pred: Any, true_fn: Any, false_fn: Any, operands: Sequence[Any] = ()) -> Any:
    """Traces both branches of a `torch.cond` in line. Drafting crashes in the real one."""
    if isinstance(pred, bool):
        return eager.taken_branch(pred, true_fn, false_fn, operands)
    with private.outside_modes():
        is_true = bool(private.real_value(pred))
    with contextlib.suppress(Exception):
        eager.taken_branch(not is_true, true_fn, false_fn, operands)
    return eager.taken_branch(is_true, true_fn, false_fn, operands)


def _failure(subject: Subject, error: BaseException) -> Finding:
    stack = stacks.of_error(error)
    where = stacks.blamed(stack, in_forward=False) or subject.location
    expression = re.search(r"data-dependent expression (.*?) \(unhinted", str(error))
    if expression:
        finding = rule("data-dependent-expression").finding(
            where, expression=expression[1], value="one outcome"
        )
    else:
        method = re.search(r"attr '(\w+)' on a FakeScriptObject", str(error))
        hint = (
            f"Register a fake class that has `{method[1]}`, with torch._library.register_fake_class."
            if method
            else ""
        )
        finding = rule("export-failed").finding(where, hint=hint, detail=first_line(error))
    return replace(finding, stack=stack)


class _Tracer:
    def __init__(
        self, subject: Subject, captures: Mapping[str, Capture], faulty: Sequence[str]
    ) -> None:
        self.subject, self.captures, self.faulty = subject, captures, faulty
        self.placeholders = PlaceholderOps()
        self.found: list[Traced] = []
        self.origins: dict[Any, _Origin] = {}
        self.guards: list[_Guard] = []
        self.op = ""
        self.was_drafting = False
        self.undecided: set[str] = set()
        #: The sizes that a rule's `domain` has fixed. With `Dim.AUTO`, export says nothing of those.
        self.specialised: list[Traced] = []

    @contextlib.contextmanager
    def hooks(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(private.intercepting(self.on_call))
            stack.enter_context(
                private.listening(self.on_symbol, self.on_assumption, self.on_guard)
            )
            functions = (
                c for name, c in self.captures.items() if c.function and name in self.faulty
            )
            for capture in functions:
                stack.callback(self.route_to_placeholder(capture))
            yield

    def route_to_placeholder(self, capture: Capture) -> Callable[[], object]:
        """Sends a captured function's calls to the placeholder op. Returns what undoes that."""

        def placeholder(*args: Any, **kwargs: Any) -> Any:
            with self.inside(capture.name):
                return self.placeholders.call(capture, original, args, kwargs)

        private.allow_in_graph(placeholder)
        edge = boundary(capture)
        function, undo = route_function(capture.key, edge, placeholder, lambda: not self.op)
        original = edge.kernel(function)
        return undo

    @contextlib.contextmanager
    def inside(self, op: str) -> Iterator[None]:
        self.op = op
        try:
            yield
        finally:
            self.op = ""

    def attempt(self, drafting: bool, dynamic: bool = True) -> Exception | None:
        """Exports once, collecting findings afresh. Returns export's error, if any."""
        self.found, self.origins, self.guards, self.specialised = [], {}, [], []
        self.was_drafting = drafting
        try:
            with contextlib.ExitStack() as stack:
                if drafting:
                    stack.enter_context(private.drafting())
                if drafting and not self.subject.strict:
                    stack.callback(intercept(torch.cond, lambda _: _inlined_cond)[1])
                self.subject.export(dynamic)
        except Exception as error:
            return error
        return None

    def on_call(self, op: Any, call: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        capture = self.captures.get(private.name_of(op))
        if self.op or capture is None:
            return call(*args, **kwargs)
        with self.inside(capture.name):
            symbolic = self.symbolic_ints(capture, args, kwargs)
            if symbolic:
                stack = stacks.capture()
                names = " and ".join(f"`{capture.schema.rule_names[i]}`" for i in symbolic)
                finding = rule("size-passed-as-int").finding(
                    stacks.blamed(stack), op=capture.name, detail=names
                )
                self.found.append(Traced(replace(finding, stack=stack), symbolic))
            if symbolic or capture.name in self.faulty:
                return self.placeholders.call(capture, call, args, kwargs)
            return call(*args, **kwargs)

    def symbolic_ints(self, capture: Capture, args: Any, kwargs: Any) -> tuple[int, ...]:
        """Returns the positions of the `int` arguments that this call gives a symbolic size."""
        live = (private.registered_wrap(capture.name) or capture).schema
        positions = []
        for position, (argument, live_argument) in enumerate(
            zip(capture.schema.arguments, live.arguments)
        ):
            value = args[position] if position < len(args) else kwargs.get(argument.name)
            expressions = map(private.expression_of, private.pytree.tree_leaves(value))
            symbols = {s for e in expressions if e is not None for s in e.free_symbols}
            if live_argument.type.base == "int" and symbols and not self.is_made_up(symbols):
                positions.append(position)
        return tuple(positions)

    def is_made_up(self, symbols: Any) -> bool:
        """Returns whether any of the symbols is a size of the placeholder op."""
        return any(self.origins[s].is_placeholder for s in symbols if s in self.origins)

    def on_symbol(self, symbol: Any) -> None:
        """Notes where an unbacked symbol was made."""
        lines = (
            linecache.getline(f.f_code.co_filename, n)
            for f, n in traceback.walk_stack(sys._getframe())
        )
        let = next((m[1] for line in lines if (m := re.match(r"\s+(\w+) = dynamic\(", line))), "")
        self.origins[symbol] = _Origin(stacks.capture(), self.op, let, self.placeholders.is_making)

    def on_guard(self, expression: Any, sources: dict[Any, str]) -> None:
        """Notes a shape guard, with its stack and what could remove it."""
        stack, is_domain = stacks.capture(), _is_in_domain_check()
        subject = f"the fake of {self.op}" if self.op else "the model"
        subject = f"the inferred rule of {self.op or 'an op'}" if is_domain else subject
        is_specialised = len(sources) == 1 and _lists_values(expression)
        frames = stacks.live_frames() if is_specialised and not self.op else []
        shim = shims.for_int(frames)
        edit = edits.for_number(frames[0], expression) if frames else None
        self.guards.append(_Guard(expression, sources, stack, subject, is_domain, shim, edit))
        if is_specialised and is_domain:
            text = python_text(expression, {s: _readable(name) for s, name in sources.items()})
            where = stacks.blamed(stack) or self.subject.location
            hint = _SPECIALISED.format(self.op or "an op")
            make = rule("constraint-violation").finding
            finding = make(where, hint=hint, subject=subject, expression=text)
            self.specialised.append(Traced(replace(finding, stack=stack)))

    def on_assumption(self, expression: Any, value: Any) -> None:
        """Reports a data-dependent expression whose value the trace has taken from the example."""
        symbols = sorted((s for s in expression.free_symbols if s in self.origins), key=str)
        if self.is_made_up(symbols):
            return
        if self.op and not self.captures[self.op].is_composite or private.registered_wrap(self.op):
            return self.undecided.add(self.op)
        frames = stacks.live_frames()
        stack = tuple(
            replace(frame_at(frame), locals=shown_locals(frame)) for frame in frames[:_MAX_FRAMES]
        )
        where = stacks.blamed(stack, in_forward=False) or self.subject.location
        at = next((f for f, s in zip(frames, stack) if s.location == where), None)
        condition, names = stated(expression, value), symbol_names(at) if at else {}
        origins = [self.origins[symbol] for symbol in symbols]
        check = f"torch._check({python_text(condition, names)})"
        if expression.free_symbols <= names.keys():
            hint = f"If it always holds, add above this line: {check}"
        else:
            hint = f"Give the value a name, and if it always holds add: {check}"
        hint, shim, edit = f"{hint}\nIf not, keep both branches with torch.cond.", None, None
        if not expression.is_Boolean and not expression.is_Relational:
            # A check here would specialise a data-dependent number.
            hint = "Keep the number symbolic: take it with `.item()`, not `int()`, and use it only as a size or in arithmetic."
            shim = shims.for_int(frames)
            edit = edits.for_number(frames[0], expression) if frames else None
        if frames and not stacks.is_users(frames[0].f_code.co_filename):
            hint = _IN_A_LIBRARY
        ops = {origin.op for origin in origins}
        op = ops.pop() if len(ops) == 1 else ""
        lets = {symbol: origin.let for symbol, origin in zip(symbols, origins) if origin.let}
        assumption = python_text(condition, lets) if expression.free_symbols <= lets.keys() else ""
        finding = rule("data-dependent-expression").finding(
            where,
            hint=hint,
            op=op,
            expression=python_text(expression, {}),
            value=value,
        )
        related = tuple(
            (f"{symbol} was made by {origin.op}".removesuffix(" by "), made)
            for symbol, origin in zip(symbols, origins)
            if (made := stacks.blamed(origin.stack, in_forward=False))
        )
        self.found.append(
            Traced(
                replace(finding, stack=stack, related=related),
                (),
                assumption if op else None,
                shim=shim,
                branching="" if shim else self.function_around(frames),
                edit=edit,
            )
        )

    def function_around(self, frames: Sequence[FrameType]) -> str:
        """Returns the name of the innermost function, if making that one op is a repair.

        It is if the function is in a library, which the user cannot edit, or leads to a custom op.
        """
        for frame in frames:
            function, name = named(frame, has_methods=True)
            if function is not None and frame.f_locals.get("self") is not self.subject.model:
                sites = (site for capture in self.captures.values() for site, _ in capture.sites)
                leads_to_op = any(name in site.inside for site in sites)
                return name if leads_to_op or not stacks.is_users(frame.f_code.co_filename) else ""
        return ""

    def corrected_shapes(self, message: str) -> str:
        """Returns a line of Python with a `dynamic_shapes` that exports; empty if none is found.

        Each correction is traced, because export names only some violations at a time.
        """
        subject, found, drafting = self.subject, self.found, self.was_drafting
        try:
            for round in range(_CORRECTIONS):
                is_last = round == _CORRECTIONS - 1
                shapes = dynamic_shapes.corrected(self.subject, message, give_up=is_last)
                self.subject = replace(subject, dynamic_shapes=shapes)
                error = self.attempt(drafting)
                if error is None:
                    return f"dynamic_shapes = {dynamic_shapes.source(shapes)}"
                message = str(error)
            return ""
        finally:
            self.subject, self.found = subject, found

    def violations(self, message: str) -> list[Traced]:
        """Returns a finding for each shape guard that export's error `message` is about."""
        guards, source = self.guards, self.corrected_shapes(message)
        hint = f"If these sizes are all you need:\n{source}" if source else ""
        blamed = _readable(f"{message} {dynamic_shapes.blamed_sizes(self.subject, message)}")
        found = []
        for expression, sources, stack, subject, is_domain, shim, edit in guards:
            names = {symbol: _readable(text) for symbol, text in sources.items()}
            is_blamed = (re.search(rf"\b{re.escape(name)}", blamed) for name in names.values())
            if stack and any(is_blamed):
                finding = rule("constraint-violation").finding(
                    stacks.blamed(stack, in_forward=False),
                    hint=f"{_UNPROBED}\n{hint}".strip() if is_domain else hint,
                    subject=subject,
                    expression=python_text(expression, names),
                )
                origins = ", ".join(f"{symbol} is {name}" for symbol, name in names.items())
                details = (("guard", f"{expression}, where {origins}"),)
                finding = replace(finding, stack=stack, details=details)
                found.append(Traced(finding, shim=shim, edit=edit))
        reason = next(
            (line.strip(" -") for line in message.splitlines() if line.lstrip().startswith("-")),
            message[:_MESSAGE_LENGTH],
        )
        make = rule("constraint-violation").finding
        return found or [
            Traced(
                make(
                    self.subject.location,
                    hint=hint,
                    subject="the model",
                    expression=_readable(reason),
                )
            )
        ]


def _readable(source: str) -> str:
    """Rewrites `L['x'].size()[0]` as `x.shape[0]`."""
    return re.sub(r"\b(?:L|inputs)\['(\w+)'\]", r"\1", source).replace(".size()[", ".shape[")
