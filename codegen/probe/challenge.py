"""Tests a fake or a rule against the whole log, then against fresh probes aimed at it."""

from collections.abc import Sequence
from typing import NamedTuple

from codegen.evidence.claims import Claim
from codegen.evidence.comparison import Fault
from codegen.evidence.probes import Probe, Status
from codegen.probe.explorer import Explorer


class Verdict(NamedTuple):
    """The accepted probes that a claim agreed on, and its refusals and errors on the rest."""

    agreed: list[Probe] = []
    refused: list[Fault] = []
    wrong: list[Fault] = []


def challenge(claim: Claim, explorer: Explorer, count: int, near: Sequence[Probe] = ()) -> Verdict:
    """Returns the verdict on `claim`, from the log and about `count` fresh probes.

    Some of the fresh probes are mutations of `near`, the calls that are most in doubt.
    """
    log = explorer.log
    faults = claim.judge(log.accepted)
    known = len(log.outcomes)
    explorer.aim(claim.constants, count, near)
    fresh = list(log.outcomes.items())[known:]
    faults += claim.judge([trial for trial in fresh if trial[1].ok])
    # A probe that crashed may have corrupted the worker first, so wrong answers are run again.
    if log.counts[Status.CRASHED]:
        log.confirm([fault.probe for fault in faults if fault.probe and not fault.is_refusal])
    faults = [fault for fault in faults if fault.probe and log.outcomes[fault.probe].ok]
    faulty = {fault.probe for fault in faults}
    return Verdict(
        [probe for probe, _ in log.accepted if probe not in faulty],
        [fault for fault in faults if fault.is_refusal],
        [fault for fault in faults if not fault.is_refusal],
    )
