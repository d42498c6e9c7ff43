"""Examines one op: replays its calls, checks the contract, plans its entry and infers a rule.

This runs in a job that `repair/schedule.py` starts. The kernel runs in the Worker's processes.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from codegen.evidence import probes
from codegen.evidence.comparison import Fault
from codegen.evidence.probes import Outcome
from codegen.examine import contract, fakes, planner, references, simulated
from codegen.examine.planner import Breach, RepairPlan
from codegen.examine.report import OpReport, Stop
from codegen.examine.settling import Settlement, settle
from codegen.examine.subject import Examined
from codegen.examine.task import Profile, Task
from codegen.observe.kernels.worker import Worker
from codegen.process.hosts import Hosts


def examine(
    task: Task, profile: Profile, hosts: Hosts, progress: Callable[[str], None]
) -> OpReport:
    """Probes the task's op, and returns its faults and the entry that it needs.

    An op whose dtypes depend on autocast is examined again, with the region as an argument.
    """
    capture, known = task.capture, task.known if profile.merges else None
    if not capture.calls:
        faults = [Fault("op-not-simulated", capture.obstacle)] if capture.obstacle else []
        return OpReport(capture, Stop.UNSEEN, capture.obstacle, faults)
    if known and known.wrap and known.wrap.autocast and not capture.declared:
        task = replace(task, capture=capture.with_autocast())
    with Worker(task.capture, hosts, task.frozen, task.inner) as worker:
        op = Examined(task, profile, worker, progress)
        if op.stop is Stop.UNSIMULATED:
            return OpReport(op.capture, op.stop, op.cause, [Fault("op-not-simulated", op.cause)])
        if op.stop is Stop.GONE and (capture.function or capture.is_composite):
            return OpReport(op.capture, Stop.UNSEEN, op.cause)
        if not _depends_on_autocast(op):
            return _report(op, hosts)
    return examine(replace(task, capture=capture.with_autocast()), profile, hosts, progress)


def _report(op: Examined, hosts: Hosts) -> OpReport:
    """Probes the op and returns its report. An op that tracing goes through needs no entry."""
    if op.capture.function and contract.is_transparent(op):
        return OpReport(op.capture, Stop.TRACEABLE)
    # A write to a buffer that already holds the answer shows only with other values in it.
    op.explorer.refill(op.log.observed[:1])
    if op.log.is_open and contract.has_only_effects(op):
        op.log.is_open, op.stop = False, Stop.EFFECTS
    has_reference = op.task.known and op.task.known.reference
    if not (op.capture.function or has_reference) and contract.is_transparent(op):
        return OpReport(op.capture, Stop.TRACEABLE)
    op.explore()
    plan, settled = _repair(op)
    if op.task.is_undecided and settled.entry and settled.entry.cases:
        # A wrapper op may spare the rule its branch on a size that the data decides.
        uniform = _repair(op, [contract.UNSTEADY])
        plan, settled = uniform if uniform[1].has_steady_rule else (plan, settled)
    report = _summary(op, plan, settled)
    if simulated.is_simulated(op.capture):
        with op.stage("other devices"):
            report = simulated.qualified(report, op.task, op.log, hosts)
    return replace(report, seconds=op.seconds)


def _repair(op: Examined, extra: Sequence[Breach] = ()) -> tuple[RepairPlan, Settlement]:
    """Checks the contract, plans the entry, and keeps or infers its rule.

    Inference runs more probes, so this repeats until they show no new fault, such as a write.
    """

    def planned() -> RepairPlan:
        found = [*contract.breaches(op), *extra]
        return planner.plan(op.task, found, op.profile, op.wrapper_gradients)

    plan = planned()
    while True:
        settled, again = settle(op, plan), planned()
        if again.entry == plan.entry:
            return again, settled
        plan = again


def _summary(op: Examined, plan: RepairPlan, settled: Settlement) -> OpReport:
    faults, log = list(plan.faults), op.log
    if op.stop is Stop.UNREPEATABLE and op.profile.check_budget:
        faults.append(Fault("op-not-probed", op.cause))
    return OpReport(
        op.capture,
        Stop.CRASHES if op.explorer.crashes.are_too_many else op.stop,
        op.cause,
        faults,
        fakes.reproduction_of(op),
        settled.entry,
        settled.failure,
        settled.objection,
        [(probe, log.outcomes[probe]) for probe in log.observed],
        agreed=len(op.verdict.agreed),
        refused=0 if settled.is_inferred else len(op.verdict.refused),
        unvaried=log.unvaried(),
        reach=log.reach,
        gaps=references.gaps(op),
        counts=log.counts,
    )


def _depends_on_autocast(op: Examined) -> bool:
    """Whether the op's dtypes differ in an autocast region, with no autocast rule to explain that.

    A replay runs outside the region, so it is compared with the program's call.
    """
    capture = op.capture
    if len(op.schema.arguments) > len(capture.calls[0].arguments) or capture.declared:
        return False

    def dtypes(outcome: Outcome) -> list[str]:
        return [tensor.dtype for tensor in probes.tensors(outcome.results).values()]

    inside = ((p, seen) for p, seen in capture.observed if capture.calls[p.origin].autocast)
    differs = any(dtypes(seen) != dtypes(op.log.outcomes[probe]) for probe, seen in inside)
    has_rule = capture.is_composite or op.registration.has_autocast_rule
    return differs and not has_rule
