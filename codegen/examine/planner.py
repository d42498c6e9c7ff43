"""Plans an op's entry, apart from its rule, from its breaches of the contract. It calls no kernel."""

import enum
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from codegen.diagnostics.catalog import rule
from codegen.evidence.capture import Capture
from codegen.evidence.comparison import Fault
from codegen.examine.report import Objection, flags, keeps_calls, needs_rule, needs_wrapper
from codegen.examine.simulated import is_simulated
from codegen.examine.task import Profile, Task
from codegen.process import simulation
from codegen.spec.entry import Entry
from codegen.spec.model import RESULT_PARTS, Op, Wrap
from codegen.spec.reader import WRAP_FLAGS
from codegen.spec.schema import Alias, Argument, Schema
from codegen.spec.tree import Check, walk

#: Alias sets are named `a` to `j`, then `a1` to `j1`, and so on: more than a schema needs.
_ALIAS_LETTERS = "abcdefghij"
_ALIAS_ROUNDS = 9


class Counts(enum.Enum):
    """The condition under which a breach is reported and repaired.

    Each is decided in this order, from the faults before it. IF_WRITTEN is about writing a rule
    into the spec, and not about a written argument.
    """

    ALWAYS = "whatever else is wrong"
    IF_ALONE = "unless another fault already gets the op a rule"
    IF_RULE = "if the op gets a rule, which cannot do what its own fake may"
    IF_WRITTEN = "if this run writes the op a rule, because then the tool vouches for it"
    IF_UNWRAPPED = "unless the op gets a wrapper op anyway, which repairs it"
    IF_WRAPPED = "if the op gets a wrapper op, which causes it"


class Needs(NamedTuple):
    """What the op's wrapper op must do, if it gets one."""

    #: The arguments to declare as written, and as SymInt.
    written: Collection[int] = ()
    symbolic: Collection[int] = ()
    #: Keys of `wrap`.
    flags: Collection[str] = ()
    #: The results that are an argument in the observed calls, and a new tensor in some other.
    fresh: Collection[int] = ()


class Breach(NamedTuple):
    """A fault, with what its repair needs and when it counts.

    With `fault=None` nothing is reported, but `needs` applies if the op gets a wrapper op anyway.
    """

    fault: Fault | None
    needs: Needs = Needs()
    counts: Counts = Counts.ALWAYS


class RepairPlan(NamedTuple):
    """The faults that count, and the entry that repairs them, which has no rule yet."""

    faults: Sequence[Fault]
    #: Its `flagged` names the failure rules that it repairs, and is empty if there are none.
    entry: Entry

    @property
    def is_refused(self) -> bool:
        """Whether any repair would make a program wrong that was right."""
        return any(rule(fault.rule).has("refuses") for fault in self.faults)


def plan(
    task: Task,
    breaches: Sequence[Breach],
    profile: Profile,
    differentiable: Callable[[], Sequence[int]],
) -> RepairPlan:
    """Returns the faults among `breaches` that count, and the entry that would repair them.

    `differentiable` gives the arguments that need a gradient. Only a wrapper op asks for them.
    """
    saved = task.known if profile.merges else None
    counted = _counted(breaches, saved, profile.merges)
    # One fault of each kind is enough to decide on, and to read.
    faults: dict[object, Fault] = {}
    for fault in (breach.fault for breach in counted if breach.fault):
        faults.setdefault((fault.rule, fault.differences), fault)
    flagged = flags(faults.values())
    wrap = (
        _wrap(task.capture, [b.needs for b in counted], differentiable())
        if needs_wrapper(flagged)
        else None
    )
    entry = replace(_entry(task, flagged, wrap), corrects=_wrong_parts(task, faults.values()))
    return RepairPlan([*faults.values()], entry)


def _wrong_parts(task: Task, faults: Iterable[Fault]) -> tuple[str, ...] | None:
    """Returns what a rule is to correct in the op's own fake; None if it replaces that fake.

    Made-up calls may miss a whole kind of call, which the fake must then still answer.
    """
    earlier = task.known.corrects if task.known and task.known.is_rewritable else None
    if not task.capture.registration.has_fake or (earlier is None and not task.is_made_up):
        return None
    parts = set(earlier or ())
    for fault in (each for each in faults if rule(each.rule).has("wrong-fake")):
        parts |= {row.part for row in fault.rows}
        parts |= {"shape"} if rule(fault.rule).has("specialises") else set()
    return tuple(part for part in RESULT_PARTS if part in parts)


def _counted(breaches: Sequence[Breach], saved: Op | None, merges: bool) -> list[Breach]:
    """Returns the breaches whose `counts` condition holds."""
    counted: list[Breach] = []
    for counts in Counts:
        flagged = flags(breach.fault for breach in counted if breach.fault)
        has_rule = needs_rule(flagged) or bool(saved and saved.has_rule)
        is_wrapped = needs_wrapper(flagged)
        applies = {
            Counts.ALWAYS: True,
            Counts.IF_ALONE: not has_rule,
            Counts.IF_RULE: has_rule,
            Counts.IF_WRITTEN: merges and needs_rule(flagged) and not saved,
            Counts.IF_UNWRAPPED: not is_wrapped,
            Counts.IF_WRAPPED: is_wrapped,
        }
        counted += (breach for breach in breaches if breach.counts is counts and applies[counts])
    return counted


def _wrap(capture: Capture, needs: Sequence[Needs], differentiable: Sequence[int]) -> Wrap:
    written = {position for each in needs for position in each.written}
    symbolic = {position for each in needs for position in each.symbolic}
    fresh = {index for each in needs for index in each.fresh}
    options: dict[str, Any] = {flag: True for each in needs for flag in each.flags}
    return Wrap(
        _corrected(capture, written, symbolic, fresh),
        tuple(capture.schema.rule_names[position] for position in differentiable),
        function=capture.function,
        autocast=bool(capture.declared),
        attributes=capture.attributes,
        live=capture.live,
        arrays=capture.arrays,
        **options,
    )


def _entry(task: Task, flagged: tuple[str, ...], wrap: Wrap | None) -> Entry:
    capture, known = task.capture, task.known
    device = (capture.devices or ["cpu"])[0].partition(":")[0]
    return Entry(
        capture.declared or capture.schema,
        flagged,
        wrap,
        known.probe if known else False if capture.hazard else (),
        device=f"simulated {simulation.device()}" if is_simulated(capture) else device,
        library=capture.library,
        is_made_up=task.is_made_up and not task.starts_from_a_record,
        assume=task.assume,
    )


def _corrected(
    capture: Capture, written: Collection[int], symbolic: Collection[int], fresh: Collection[int]
) -> Schema:
    """Returns the wrapper op's schema, with its writes and SymInts declared.

    A result stays an alias only if it is a written argument.
    """
    schema = capture.declared or capture.schema
    taken = {name for a in schema.arguments for alias in a.aliases for name in alias.before}
    letters = (
        name
        for n in range(_ALIAS_ROUNDS)
        for c in _ALIAS_LETTERS
        if (name := f"{c}{n or ''}") not in taken
    )
    arguments = []
    for position, argument in enumerate(schema.arguments):
        aliases = argument.aliases if argument.is_written else ()
        if position in written or (aliases and "$" in aliases[0].before[0]):
            letter = (next(letters),)
            aliases = (Alias(letter, letter, True, "[]" in str(argument.type)),)
        type = argument.type.with_base("SymInt") if position in symbolic else argument.type
        arguments.append(replace(argument, type=type, aliases=aliases))
    always = set.intersection(*({*call.outcome.aliases} for call in capture.calls))
    always = {alias for alias in always if alias[0] not in fresh}
    plain = {at for at, argument in enumerate(arguments) if str(argument.type) == "Tensor"}
    returned = {i: arguments[at].aliases for i, at, same in always if same and at in plain}
    returned = {i: a for i, a in returned.items() if str(schema.returns[i].type) == "Tensor"}
    returns = (replace(r, aliases=returned.get(i, ())) for i, r in enumerate(schema.returns))
    return replace(schema, arguments=tuple(arguments), returns=tuple(returns))


def _assumptions(op: Op) -> list[str]:
    return [n.text for n in walk(*op.body) if isinstance(n, Check) and n.key == "assume"]


def _wider(a: Argument, b: Argument) -> Argument:
    return replace(b if b.type.base == "SymInt" else a, aliases=a.aliases or b.aliases)


def inheriting(entry: Entry, known: Op) -> Entry:
    """Returns `entry`, with the flags, `wrap` and assumptions that the spec's entry already has."""
    flagged = tuple(dict.fromkeys((*known.flagged, *entry.flagged))) or ("mismatched-fake-kernel",)
    if str(known.schema) != str(entry.schema):
        return replace(entry, flagged=entry.flagged or flagged)
    wrap = entry.wrap or known.wrap
    if wrap and known.wrap:
        arguments = tuple(map(_wider, wrap.schema.arguments, known.wrap.schema.arguments))
        names = tuple(dict.fromkeys((*known.wrap.differentiable, *wrap.differentiable)))
        wrap = replace(wrap, schema=replace(wrap.schema, arguments=arguments), differentiable=names)
        kept: dict[str, Any] = {flag: True for flag in WRAP_FLAGS if getattr(known.wrap, flag)}
        wrap = replace(wrap, **kept)
    assume = tuple(dict.fromkeys((*_assumptions(known), *entry.assume)))
    return replace(entry, flagged=flagged, wrap=wrap, assume=assume)


def lack(entry: Entry, known: Op, task: Task) -> Objection | None:
    """Returns what `entry` needs, besides its rule, that the spec's entry lacks; or None."""
    is_trained = any(call.needs_grad for call in task.capture.calls)
    if entry.wrap:
        has = known.wrap or Wrap(known.schema)
        pairs = zip(entry.wrap.schema.arguments, has.schema.arguments)
        if (
            not (known.wrap or needs_wrapper(known.flagged))
            or any(
                a.is_written > b.is_written or a.type.base == "SymInt" != b.type.base
                for a, b in pairs
            )
            or (entry.wrap.live, entry.wrap.arrays) != (has.live, has.arrays)
            or any(getattr(entry.wrap, flag) > getattr(has, flag) for flag in WRAP_FLAGS)
            or (is_trained and not set(entry.wrap.differentiable) <= set(has.differentiable))
        ):
            return Objection("the op needs the `wrap` that is shown below")
    if keeps_calls(entry.flagged) and not keeps_calls(known.flagged):
        return Objection(f"it lacks `flagged: [{', '.join(entry.flagged)}]`")
    if known.corrects is not None and set(entry.corrects or ()) - set(known.corrects):
        return Objection(f"it lacks `corrects: [{', '.join(entry.corrects or ())}]`")
    if task.is_undecided and known.is_rewritable and not (known.wrap and known.wrap.uniform):
        return Objection("it branches on a size that the data decides")
    if set(entry.assume) - set(_assumptions(known)):
        return Objection(f"it lacks `assume: [{', '.join(entry.assume)}]`")
    has_body = known.has_rule or known.python or known.cpp or known.fake_schema.needs_no_fake
    return None if has_body or not needs_rule(entry.flagged) else Objection("it has no rule")
