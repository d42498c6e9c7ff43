"""Gives a planned entry its rule: the spec's own if that is right, and else an inferred one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from codegen.evidence import probes
from codegen.evidence.claims import claim_of, rule_claim
from codegen.evidence.probes import Probe, show
from codegen.examine import fakes, planner
from codegen.examine.planner import RepairPlan
from codegen.examine.reading import reader
from codegen.examine.report import Objection, needs_rule, needs_wrapper
from codegen.examine.subject import Examined
from codegen.infer.inference import infer
from codegen.infer.rule import Unexplained
from codegen.probe.challenge import Verdict
from codegen.spec.entry import Entry
from codegen.spec.model import Op, Wrap

#: A saved rule's calls get the budget divided by this, so that most is left for inference.
_SAVED_CALLS_DIVISOR = 3


class Settlement(NamedTuple):
    """A planned entry with its rule, and any objection to the spec's entry.

    `entry` has no rule if `failure` says why, if it needs none, or if the spec's is right.
    """

    entry: Entry | None = None
    objection: Objection | None = None
    failure: str = ""
    is_inferred: bool = False

    @property
    def has_steady_rule(self) -> bool:
        """Whether it has a rule with no branch on a size."""
        op = self.entry.check()[0] if self.entry else None
        return bool(op and op.has_rule and not op.branches_on_size)


def settle(op: Examined, plan: RepairPlan) -> Settlement:
    """Checks the spec's rule against the kernel, and infers one if that is missing or must change."""
    entry, saved = plan.entry, op.saved
    if plan.is_refused:
        return Settlement()
    objection, agreed = _objection(op, saved, entry) if saved else (None, [])
    if objection and saved and (saved.is_rewritable or not entry.flagged):
        entry = planner.inheriting(entry, saved)
    elif op.wrapper and op.task.known:
        entry = replace(entry, wrap=entry.wrap or op.task.known.wrap)
    if not entry.flagged:
        return Settlement(None, objection)
    wants_rule = needs_rule(entry.flagged) or not entry.schema.returns
    if not (wants_rule and op.profile.infers and (objection or not saved)):
        return Settlement(entry, objection)
    try:
        with op.stage("inference"):
            return Settlement(_inferred(op, entry, objection, agreed), objection, is_inferred=True)
    except Unexplained as failure:
        return Settlement(replace(entry, assume=()), objection, str(failure))


def _objection(op: Examined, saved: Op, entry: Entry) -> tuple[Objection | None, list[Probe]]:
    """Returns why the spec's entry must change, or None; and the probes that it is right on."""
    if str(saved.schema) != str(entry.schema):
        return Objection(f"it is wrong about the schema, which is {entry.schema}", True), []
    with op.stage("saved rule"):
        verdict = _verdict_on(op, saved)
    for fault in sorted(fakes.plainest(verdict, op.explorer), key=lambda fault: fault.is_refusal):
        assert fault.probe is not None
        call = f"({op.capture.call_text(fault.probe.arguments)})"
        real = show(op.log.outcomes[fault.probe].results)
        wrong = Objection(f"it is wrong for {call}, where the kernel gives {real}", True)
        return Objection(f"it refuses {call}") if fault.is_refusal else wrong, verdict.agreed
    objection = planner.lack(entry, saved, op.task)
    if not objection and saved.is_simulated and entry.device == "cuda" and op.log.is_open:
        objection = Objection("it was inferred on a simulated device")
    return objection, verdict.agreed


def _verdict_on(op: Examined, saved: Op) -> Verdict:
    wrap = saved.wrap or (Wrap(saved.schema) if needs_wrapper(saved.flagged) else None)
    if saved.python:
        return op.challenged(fakes.fake_claim(op.worker, op.explorer, wrap, saved.python))
    if saved.has_rule:
        return op.challenged(rule_claim(saved.body, saved.fake_schema, wrap))
    return Verdict()


def _inferred(
    op: Examined, entry: Entry, objection: Objection | None, agreed: Sequence[Probe]
) -> Entry:
    """Returns `entry` with an inferred rule. Raises Unexplained if none is found."""
    saved, has_calls = op.saved, bool(op.task.earlier)
    if agreed and not has_calls:
        # These take the place of the calls of the saved rule, which the new one must cover.
        op.explorer.walk(op.profile.budget // _SAVED_CALLS_DIVISOR, near=agreed)
    read = reader(op.task, op.worker)
    inferred = infer(replace(entry, assume=()), op.explorer, op.profile.budget, read)
    checked, problems = inferred.check()
    if checked is None or problems:
        raise Unexplained(f"the rule is outside the language: {problems[0].message}")
    if entry.corrects and not _answers_a_fault(op, checked):
        raise Unexplained("no rule covers the calls on which the fake is wrong")
    stands = (
        saved and saved.is_rewritable and saved.has_rule and not (objection and objection.is_wrong)
    )
    if stands and not has_calls and not _covers(op, checked, agreed):
        raise Unexplained("it might lose the saved rule's calls; delete that to start anew")
    assuming = replace(inferred, assume=entry.assume)
    return inferred if assuming.check()[1] else assuming


def _answers_a_fault(op: Examined, new: Op) -> bool:
    """Whether the new rule is right on a call that shows the fake to be wrong, if one does."""
    shown = [fault.probe for fault in op.once(fakes.examined).faults if fault.probe]
    trials = [(probe, op.log.outcomes[probe]) for probe in shown]
    return not trials or len(claim_of(new).judge(trials)) < len(trials)


def _covers(op: Examined, new: Op, agreed: Sequence[Probe]) -> bool:
    """Whether the new rule is right on the plain probes that the saved rule is right on.

    They take the place of the saved rule's own calls, where those were not kept.
    """
    tensors = ((probe, probes.tensors(probe.arguments).values()) for probe in agreed)
    plain = (probe for probe, ts in tensors if all(t.numel and t.is_contiguous() for t in ts))
    trials = [(probe, op.log.outcomes[probe]) for probe in plain]
    return bool(trials) and not claim_of(new).judge(trials)
