"""Compares the function that an entry names as `reference` with the real kernel."""

from collections.abc import Iterator
from typing import NamedTuple

from codegen.evidence import probes
from codegen.evidence.claims import claim_of
from codegen.evidence.comparison import Fault
from codegen.evidence.log import ProbeLog
from codegen.evidence.probes import Fill, Probe
from codegen.examine import simulated
from codegen.examine.planner import Breach
from codegen.examine.report import keeps_calls
from codegen.examine.subject import Examined
from codegen.observe.deploy.references import Comparison, compare
from codegen.probe import tuning
from codegen.process.jobs import Died
from codegen.spec.model import Op

#: About this many probes are compared, besides the program's own calls.
_PROBES = 400


class _Verdict(NamedTuple):
    fault: Fault | None = None
    #: What was not compared, and why.
    gap: str = ""


def matches_reference(op: Examined, log: ProbeLog) -> Iterator[Breach]:
    """Yields the smallest call on which the entry's reference differs from the kernel, if any."""
    if fault := op.once(_verdict).fault:
        yield Breach(fault)


def gaps(op: Examined) -> list[str]:
    """Returns a line on what is not known of the entry's reference, if anything."""
    gap = op.once(_verdict).gap
    return [gap] if gap else []


def _verdict(op: Examined) -> _Verdict:
    entry = op.task.known
    if not (entry and entry.reference):
        return _Verdict()
    if obstacle := _obstacle(op, entry):
        return _Verdict(gap=f"its reference: {obstacle}")
    own = [probe for probe, _ in op.capture.observed]
    calls = [*own, *_probes(op, entry)]
    with op.stage("reference"):
        op.worker.renew()
        answers = op.worker.ask_kernel(compare, [(entry.reference, probe) for probe in calls])
    compared = [(p, answer) for p, answer in zip(calls, answers) if isinstance(answer, Comparison)]
    # A reference need not take every call that the kernel does, but it must take the program's.
    wrong = [(p, a.difference or a.error) for p, a in compared if a.difference or p in own]
    if wrong := [(probe, detail) for probe, detail in wrong if detail]:
        probe, detail = min(wrong, key=lambda pair: probes.elements(pair[0].arguments))
        return _Verdict(Fault("reference-differs", detail, probe=probe))
    if answers and isinstance(death := answers[-1], Died):
        if len(answers) <= len(own):
            detail = f"the job that compares them {death}"
            return _Verdict(Fault("reference-differs", detail, probe=calls[len(answers) - 1]))
        return _Verdict(gap=f"its reference after {len(compared)} calls: the job {death}")
    if not compared:
        return _Verdict(gap="its reference: equal calls of the kernel give different values")
    raised = sum(bool(answer.error) for _, answer in compared)
    return _Verdict(gap=f"its reference on {raised} calls: it raises on them" if raised else "")


def _obstacle(op: Examined, entry: Op) -> str:
    """Says why the values of the op cannot be compared, if they cannot."""
    if not op.may_call:
        return "the kernel may not be called again"
    if simulated.is_simulated(op.capture):
        return "the device is simulated"
    if entry.schema.rule_names != op.capture.schema.rule_names[: len(entry.schema.arguments)]:
        return "the entry has another schema"
    if any(outcome.random for _, outcome in op.log.accepted):
        return "the op's results are random"
    has_effect = keeps_calls(entry.flagged) or op.registration.has_effects
    return "the op has an effect" if has_effect or any(r.state for _, r in op.repeats) else ""


def _probes(op: Examined, entry: Op) -> list[Probe]:
    """Returns small probes with ordinary values and layouts that the entry accepts, least first."""

    def is_ordinary(probe: Probe) -> bool:
        tensors = probes.tensors(probe.arguments).values()
        is_plain = all(t.numel <= tuning.SMALL and t.is_contiguous() for t in tensors)
        return is_plain and probe.fill <= Fill.NEGATIVE and probe not in op.log.observed

    if not op.log.is_open:
        return []
    # A reshaped empty result is the wrapper op's, and not the kernel's.
    is_uniform = entry.wrap and entry.wrap.uniform
    trials = [
        (probe, outcome)
        for probe, outcome in op.log.accepted
        if is_ordinary(probe)
        and not (is_uniform and any(not t.numel for t in probes.tensors(outcome.results).values()))
    ]
    refused = {fault.probe for fault in claim_of(entry).judge(trials) if fault.is_refusal}
    accepted = [probe for probe, _ in trials if probe not in refused]
    accepted.sort(key=lambda probe: probes.elements(probe.arguments))
    half = _PROBES // 2
    return accepted[:half] + accepted[half :: len(accepted) // half + 1]
