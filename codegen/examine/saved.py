"""Holds the spec's own entry for an op to the kernel."""

from collections.abc import Sequence

from codegen.evidence import probes
from codegen.evidence.claims import claim_of
from codegen.evidence.probes import Probe, show
from codegen.examine.fakes import plainest
from codegen.examine.report import Objection
from codegen.examine.task import Task
from codegen.probe.challenge import Verdict
from codegen.probe.explorer import Explorer
from codegen.spec.model import Op


def objection_to(verdict: Verdict, task: Task, explorer: Explorer) -> Objection | None:
    for fault in sorted(plainest(verdict, explorer), key=lambda fault: fault.is_refusal):
        assert fault.probe is not None
        call = f"({task.capture.call_text(fault.probe.arguments)})"
        real = show(explorer.log.outcomes[fault.probe].results)
        wrong = Objection(f"it is wrong for {call}, where the kernel gives {real}", True)
        return Objection(f"it refuses {call}") if fault.is_refusal else wrong
    return None


def covers(new: Op, agreed: Sequence[Probe], explorer: Explorer) -> bool:
    """Where an older rule's own calls were not kept, the probes that it is right on stand in."""
    tensors = ((probe, probes.tensors(probe.arguments).values()) for probe in agreed)
    plain = (probe for probe, ts in tensors if all(t.numel and t.is_contiguous() for t in ts))
    trials = [(probe, explorer.log.outcomes[probe]) for probe in plain]
    return bool(trials) and not claim_of(new).judge(trials)
