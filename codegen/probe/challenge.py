"""The one test that every claim meets: the whole log, then fresh probes aimed at its constants."""

from collections.abc import Sequence
from typing import NamedTuple

from codegen.evidence.claims import Claim
from codegen.evidence.comparison import Fault
from codegen.evidence.probes import Probe, Status
from codegen.probe.explorer import Explorer


class Verdict(NamedTuple):
    """How a claim fared on the accepted probes."""

    agreed: list[Probe] = []
    refused: list[Fault] = []
    wrong: list[Fault] = []


def challenge(claim: Claim, explorer: Explorer, count: int, near: Sequence[Probe] = ()) -> Verdict:
    """About `count` fresh probes, some of them `near` the calls that are most in doubt."""
    log = explorer.log
    faults, known = claim.judge(log.accepted), len(log.outcomes)
    explorer.aim(claim.constants, count, near)
    faults += claim.judge([trial for trial in list(log.outcomes.items())[known:] if trial[1].ok])
    if log.counts[Status.CRASHED]:
        log.confirm([fault.probe for fault in faults if fault.probe and not fault.is_refusal])
    faults = [fault for fault in faults if fault.probe and log.outcomes[fault.probe].ok]
    faulty = {fault.probe for fault in faults}
    return Verdict(
        [probe for probe, _ in log.accepted if probe not in faulty],
        [fault for fault in faults if fault.is_refusal],
        [fault for fault in faults if not fault.is_refusal],
    )
