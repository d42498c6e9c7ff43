"""What a simulated CUDA device cannot show of an op, and what must then be refused."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from codegen.diagnostics.catalog import rule
from codegen.evidence import probes
from codegen.evidence.capture import Capture
from codegen.evidence.comparison import Fault, compare
from codegen.evidence.log import ProbeLog
from codegen.evidence.probes import Fill, Stale, Trial, show
from codegen.examine.report import Objection, OpReport, keeps_calls
from codegen.examine.task import Task
from codegen.observe.kernels.worker import Worker
from codegen.probe import tuning
from codegen.process import simulation
from codegen.process.hosts import Hosts
from codegen.spec.entry import Entry
from codegen.spec.evaluator import DYNAMIC, evaluator
from codegen.spec.problem import Refusal

_COMPUTED = "it waits for or reads a kernel's result, and no kernel ran"
#: From this architecture on, the other generation to try is an older one; below it, a newer.
_RECENT_SM = 89


def is_simulated(capture: Capture) -> bool:
    """Whether the op's calls were on a simulated CUDA device."""
    return bool(simulation.device() and capture.devices)


def qualified(report: OpReport, task: Task, log: ProbeLog, hosts: Hosts) -> OpReport:
    """Returns `report` without a rule that may hold only on this device, or because no kernel ran."""
    stale, entry = [trial for trial in log.accepted if trial[1].stale], report.entry
    gaps = [f"sizes that depend on data: {_COMPUTED}"] if stale else []
    failure, returns = "", task.capture.schema.returns
    if stale and entry and entry.cases and returns and not _leaves_open(entry, stale):
        failure = f"a size may depend on data, as {_COMPUTED}"
    # A new rule also takes the place of a fake that may be right for the CPU's kernel.
    replaces = (
        task.capture.registration.has_fake and not task.capture.function and entry and entry.cases
    )
    fault = _on_other_devices(task, log, hosts) if log.is_open and returns else None
    if fault := fault or (_on_cpu(task, log, hosts) if replaces and log.is_open else None):
        report = replace(report, faults=[*report.faults, fault])
        failure = f"its results change with the device: {fault.detail}"
    if any(rule(fault.rule).has("blind") for fault in report.faults) and not _is_kept(task):
        failure = "it may write to an argument, and no kernel ran"
        objection = Objection("it has a fake and no write, so a compiler would drop the call", True)
        if task.known and task.known.has_rule:
            report = replace(report, objection=objection)
    if failure and entry and entry.cases:
        blank = replace(entry, requires=(), domain=(), let={}, assume=(), cases=(), probes=0)
        report = replace(report, entry=blank, failure=failure)
    return replace(report, gaps=[*report.gaps, *gaps], simulated=simulation.device())


def _is_kept(task: Task) -> bool:
    return bool(task.known and keeps_calls(task.known.flagged))


def _leaves_open(entry: Entry, stale: Sequence[Trial]) -> bool:
    """Whether the rule has a `dynamic()` for each of these calls, and each showed what it read."""
    op, sizes = entry.check()[0], list[int]()
    assert op is not None
    evaluate = evaluator(op.body)

    def dynamic(least: int, most: int | None) -> int:
        sizes.append(least)
        return max(least, 2)

    for probe, outcome in stale:
        sizes.clear()
        try:
            evaluate({**dict(zip(op.fake_schema.rule_names, probe.arguments)), DYNAMIC: dynamic})
        except Refusal:
            continue
        if not sizes or outcome.stale is Stale.UNKNOWN:
            return False
    return True


def _on_other_devices(task: Task, log: ProbeLog, hosts: Hosts) -> Fault | None:
    """Returns a fault if the op's results have other metadata on another simulated device.

    It tries a smaller device of another generation, and for the calls that this rejects, a smaller
    one of the same.
    """
    own = simulation.device()
    pending = [probe for probe, _ in log.accepted if probe.fill is Fill.OBSERVED]
    for other in ("sm_80" if int(own[3:]) >= _RECENT_SM else "sm_90", own):
        with Worker(task.capture, hosts, task.frozen, task.inner, f"{other} smaller") as worker:
            answers = dict(zip(pending, worker.run(pending) if pending else ()))
        for probe, outcome in answers.items():
            first = log.outcomes[probe]
            if outcome.ok and outcome.results != first.results and log.confirm([probe]):
                there = f"{show(outcome.results)} on a smaller {other}"
                detail = f"{show(first.results)} on {own}, and {there}"
                return Fault("depends-on-device", detail, probe=probe)
        pending = [probe for probe in pending if probe not in answers or not answers[probe].ok]
    return None


def _on_cpu(task: Task, log: ProbeLog, hosts: Hosts) -> Fault | None:
    """Returns a fault if the op's CPU kernel gives other metadata than its CUDA kernel."""

    def moved(values: tuple[Any, ...]) -> tuple[Any, ...]:
        tensors = probes.tensors(values).items()
        return probes.with_leaves(values, {at: t._replace(device="cpu") for at, t in tensors})

    if "cpu" not in task.capture.registration.devices:
        return None
    steady = [(p, o) for p, o in log.accepted if p.fill is Fill.OBSERVED and not o.stale]
    trials = steady[: tuning.BATCH]
    with Worker(task.capture, hosts, task.frozen, task.inner) as worker:
        answers = worker.run([p._replace(arguments=moved(p.arguments)) for p, _ in trials])
    for (probe, own), there in zip(trials, answers):
        if there.ok and not there.random and compare(lambda _: moved(own.results), there):
            detail = f"{show(own.results)} on {simulation.device()}, and {show(there.results)} on the CPU"
            return Fault("depends-on-device", detail, probe=probe)
    return None
