"""What an op's entry must say besides its rule, and whether the spec's entry says it."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from codegen.evidence.capture import Capture
from codegen.evidence.log import ProbeLog
from codegen.examine.report import Objection, needs_twin
from codegen.examine.simulated import is_simulated
from codegen.examine.task import Task
from codegen.process import simulation
from codegen.spec.entry import Entry
from codegen.spec.model import Op, Wrap
from codegen.spec.schema import Alias, Argument, Schema
from codegen.spec.tree import Check, walk


def needed_entry(
    task: Task,
    log: ProbeLog,
    flagged: Sequence[str],
    written: Collection[int],
    differentiable: Sequence[int],
) -> Entry:
    capture, known = task.capture, task.known
    wrap = None
    if needs_twin(flagged):
        names = tuple(capture.schema.rule_names[position] for position in differentiable)
        random = any(outcome.random for _, outcome in log.accepted)
        schema = _corrected(capture, written, task.symbolic)
        wrap = Wrap(
            schema,
            names,
            random,
            capture.function,
            autocast=bool(capture.declared),
            attributes=capture.attributes,
        )
    probe = known.probe if known else False if capture.hazard else ()
    device = (capture.devices or ["cpu"])[0].partition(":")[0]
    if is_simulated(capture):
        device = f"simulated {simulation.device()}"
    return Entry(
        capture.declared or capture.schema,
        tuple(flagged),
        wrap,
        probe,
        device=device,
        library=capture.library,
        is_made_up=task.is_made_up,
        assume=task.assume,
    )


def _corrected(capture: Capture, written: Collection[int], symbolic: Collection[int]) -> Schema:
    """The schema with writes declared. A result stays an alias only if it is a written argument."""
    schema = capture.declared or capture.schema
    taken = {name for a in schema.arguments for alias in a.aliases for name in alias.before}
    letters = (
        name for n in range(9) for c in "abcdefghij" if (name := f"{c}{n or ''}") not in taken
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
    """What was learned from other programs stays."""
    flagged = tuple(dict.fromkeys((*known.flagged, *entry.flagged))) or ("mismatched-fake-kernel",)
    if str(known.schema) != str(entry.schema):
        return replace(entry, flagged=entry.flagged or flagged)
    wrap = entry.wrap or known.wrap
    if wrap and known.wrap:
        arguments = tuple(map(_wider, wrap.schema.arguments, known.wrap.schema.arguments))
        names = tuple(dict.fromkeys((*known.wrap.differentiable, *wrap.differentiable)))
        wrap = replace(wrap, schema=replace(wrap.schema, arguments=arguments), differentiable=names)
        wrap = replace(wrap, uniform=wrap.uniform or known.wrap.uniform)
    assume = tuple(dict.fromkeys((*_assumptions(known), *entry.assume)))
    return replace(entry, flagged=flagged, wrap=wrap, assume=assume)


def lack(entry: Entry, known: Op, task: Task) -> Objection | None:
    """What `entry` has besides its rule, and `known` has not."""
    is_trained = any(call.needs_grad for call in task.capture.calls)
    if entry.wrap:
        has = known.wrap or Wrap(known.schema)
        pairs = zip(entry.wrap.schema.arguments, has.schema.arguments)
        if (
            not (known.wrap or needs_twin(known.flagged))
            or any(
                a.is_written > b.is_written or a.type.base == "SymInt" != b.type.base
                for a, b in pairs
            )
            or entry.wrap.autocast > has.autocast
            or (is_trained and not set(entry.wrap.differentiable) <= set(has.differentiable))
        ):
            return Objection("the op needs the `wrap` that is shown below")
    if "hidden-effect" in entry.flagged and "hidden-effect" not in known.flagged:
        return Objection("it lacks `flagged: [hidden-effect]`")
    if task.is_undecided and known.is_rewritable and not (known.wrap and known.wrap.uniform):
        return Objection("it branches on a size that the data decides")
    if set(entry.assume) - set(_assumptions(known)):
        return Objection(f"it lacks `assume: [{', '.join(entry.assume)}]`")
    has_body = known.has_rule or known.python or known.cpp or known.fake_schema.needs_no_fake
    return (
        None if has_body or set(entry.flagged) <= {"hidden-effect"} else Objection("it has no rule")
    )
