"""Decides what a new entry does to the one that the user's spec already has."""

from __future__ import annotations

from dataclasses import dataclass, replace

from codegen.diagnostics.catalog import rule
from codegen.diagnostics.model import Finding
from codegen.evidence import probes
from codegen.evidence.judge import Judge, Verdict
from codegen.evidence.probes import show
from codegen.examine.report import Examination
from codegen.repair import reporting
from codegen.spec.entry import Entry
from codegen.spec.model import Op
from codegen.spec.tree import Check, walk


@dataclass(frozen=True)
class Change:
    """`entry` is what to write, if anything; `finding` what a person must still decide."""

    op: str
    outcome: str
    flagged: tuple[str, ...] = ()
    entry: Entry | None = None
    finding: Finding | None = None

    @property
    def is_repaired(self) -> bool:
        return bool(self.flagged) and self.finding is None


def reconcile(examination: Examination, known: Op | None) -> Change:
    entry, name = examination.entry, examination.target.name
    if entry is None:
        return Change(name, "nothing to repair")
    change = Change(name, "kept", entry.flagged)
    objection = _objection(examination, entry, known) if known else "new"
    if known and not objection:
        return change
    if known and not known.inferred:
        finding = rule("spec-disagrees").finding(known.location, op=name, detail=objection)
        finding = replace(finding, details=(("inferred", "\n".join(entry.lines())),))
        return replace(change, outcome="disagrees with your entry", finding=finding)
    if known:
        entry = _inheriting(entry, known)
    if examination.failure:
        stub = None if known and known.has_rule and "is wrong" not in objection else entry
        return replace(
            change, outcome="no rule found", entry=stub, finding=reporting.unexplained(examination)
        )
    how = (
        f"from the observed calls alone: {examination.unprobed}"
        if examination.unprobed
        else f"{entry.probes} probes agree"
    )
    return replace(change, outcome=f"{'updated' if known else 'added'}, {how}", entry=entry)


def assumptions(op: Op) -> tuple[str, ...]:
    found = (
        node.text for node in walk(*op.body) if isinstance(node, Check) and node.key == "assume"
    )
    return tuple(dict.fromkeys(found))


def _inheriting(entry: Entry, known: Op) -> Entry:
    """What was learned from other programs stays."""
    if str(known.schema) != str(entry.schema) and not entry.wrap:
        return entry
    flagged = tuple(dict.fromkeys((*known.flagged, *entry.flagged)))
    wrap = entry.wrap or known.wrap
    if wrap and known.wrap and str(known.schema) == str(entry.schema):
        pairs = zip(wrap.schema.arguments, known.wrap.schema.arguments)
        arguments = (
            replace(
                new,
                type=old.type if old.type.base == "SymInt" else new.type,
                aliases=new.aliases or old.aliases,
            )
            for new, old in pairs
        )
        differentiable = tuple(dict.fromkeys((*known.wrap.differentiable, *wrap.differentiable)))
        wrap = replace(
            wrap,
            schema=replace(wrap.schema, arguments=tuple(arguments)),
            differentiable=differentiable,
        )
    entry = replace(entry, flagged=flagged, wrap=wrap)
    assuming = replace(entry, assume=tuple(dict.fromkeys((*assumptions(known), *entry.assume))))
    return entry if assuming.check()[1] else assuming


def _objection(examination: Examination, entry: Entry, known: Op) -> str:
    """Why the existing entry will not do, if it will not."""
    if str(known.schema) != str(entry.schema):
        return f"it is wrong about the schema, which is {entry.schema}"
    wraps = known.wrap or any("wrap" in rule(name).generate for name in known.flagged)
    if entry.wrap:
        pairs = zip(entry.wrap.schema.arguments, known.fake_schema.arguments)
        lacks = any(
            new.is_written > old.is_written or (new.type.base == "SymInt" != old.type.base)
            for new, old in pairs
        )
        gradients = set(entry.wrap.differentiable) <= set(
            known.wrap.differentiable if known.wrap else ()
        )
        if (
            not wraps
            or lacks
            or (not gradients and any(c.needs_grad for c in examination.target.calls))
        ):
            return "the op needs the `wrap` that is shown below"
    if set(entry.assume) - set(assumptions(known)):
        return f"it lacks `assume: [{', '.join(entry.assume)}]`"
    if known.python or known.fake_schema.needs_no_fake:
        return ""
    judge, observed = Judge(known), len(examination.target.calls)
    for index, (probe, outcome) in enumerate(examination.evidence):
        verdict = judge(probe, outcome)
        call = f"({reporting.call_text(examination.target, probe.arguments)})"
        if verdict is Verdict.WRONG and (
            index < observed or known.inferred or _is_alike(examination, probe.arguments)
        ):
            return f"it is wrong for {call}, where the kernel gives {show(outcome.results)}"
        if verdict is Verdict.REFUSES and index < observed:
            return f"it refuses {call}" if known.has_rule else "it has no rule"
    return ""


def _is_alike(examination: Examination, arguments: tuple[object, ...]) -> bool:
    """A person's rule need not cover ranks, dtypes and layouts that their program never uses."""
    traits = probes.traits(arguments)
    return any(probes.traits(call.arguments) == traits for call in examination.target.calls)
