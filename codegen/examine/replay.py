"""Replays an op's observed calls, and starts its log of probes with them.

The log is open, which means that it can run more probes, only if a replay matches the program's
call. A closed log has only calls that programs made.
"""

import os
from collections.abc import Callable, Sequence

from codegen.evidence import probes
from codegen.evidence.capture import Call, Capture
from codegen.evidence.log import ProbeLog
from codegen.evidence.probes import Outcome, Probe, Status
from codegen.examine.report import Stop
from codegen.examine.task import Profile, Task
from codegen.examine.validity import screened
from codegen.observe.kernels.worker import Worker
from codegen.process import variables
from codegen.spec.metadata import TensorMeta


def open_log(
    task: Task, profile: Profile, worker: Worker, progress: Callable[[str], None]
) -> tuple[ProbeLog, Stop, str]:
    """Replays the observed calls, and returns the op's log, a Stop and more on its cause.

    The Stop is FINISHED if the log can take probes, and otherwise says why it cannot.
    """
    capture, observed = task.capture, task.capture.observed
    seen = {call.arguments for call in capture.calls}
    count = len(capture.schema.arguments)  # which an autocast region may since have raised
    earlier, later = (
        [(p._replace(arguments=(*p.arguments, None)[:count]), o) for p, o in trials]
        for trials in (task.earlier, capture.later)
    )
    earlier = [trial for trial in earlier if trial[0].arguments not in seen]
    closed = ProbeLog([*observed, *earlier], later=later)
    if not worker.has_op():
        return closed, Stop.GONE, f"its process ended, and {worker.obstacle}"
    if task.known and task.known.probe is False:
        return closed, Stop.FORBIDDEN, ""
    if capture.hazard:
        return closed, Stop.HAZARD, capture.hazard
    if not profile.repeats:
        return closed, Stop.NO_BUDGET, ""
    if needs_confinement(capture, worker):
        return closed, Stop.UNCONFINED, ""

    def is_acceptable(outcomes: Sequence[Outcome]) -> bool:
        has_word = (again.effect or again.status is Status.UNSIMULATED for again in outcomes)
        return any(map(_repeats, outcomes, capture.calls)) or all(has_word)

    may_vary = bool(profile.check_budget and capture.schema.returns)
    replays = worker.replay_observed(is_acceptable, may_vary)
    if all(again.status is Status.UNSIMULATED for again in replays):
        return closed, Stop.UNSIMULATED, replays[0].message
    repeats = [_repeats(again, call) for again, call in zip(replays, capture.calls)]
    if not any(repeats) and capture.obstacle:
        return closed, Stop.UNSIMULATED, capture.obstacle
    observed = [
        (p, o._replace(effect=again.effect or o.effect)) for (p, o), again in zip(observed, replays)
    ]
    if not any(repeats):
        closed = ProbeLog([*observed, *earlier], later=later)
        return closed, Stop.UNREPEATABLE, _why_different(replays[0], worker)
    # A call that went differently stays as the program saw it.
    trials = [
        (p, again._replace(written=again.written or o.written, effect=o.effect) if same else o)
        for (p, o), again, same in zip(observed, replays, repeats)
    ]
    if not profile.check_budget:
        return ProbeLog([*trials, *earlier], later=later), Stop.NO_BUDGET, ""
    # The library may have changed since another program's call. Its values were not kept, though.
    earlier = [(p, again if (again := worker.replay(p)).ok else o) for p, o in earlier]

    def run(batch: Sequence[Probe]) -> Sequence[Outcome]:
        progress("")
        return screened(task, worker)(batch)

    return ProbeLog([*trials, *earlier], run, worker.renew, later), Stop.FINISHED, ""


def needs_confinement(capture: Capture, worker: Worker) -> bool:
    """Whether the op takes a string, which may be a path, where its writes would be real."""
    takes_text = any(argument.type.base == "str" for argument in capture.schema.arguments)
    return takes_text and not worker.is_confined and variables.UNCONFINED not in os.environ


def _why_different(again: Outcome, worker: Worker) -> str:
    if again.effect:
        return f"{again.effect}, and fails when that is denied"
    where = (
        " in a new process, which lacks what the program has set" if worker.is_new_process else ""
    )
    cause = f"a replay of its call went differently{where} ({again.message or 'other results'})"
    return f"{cause}, and {worker.obstacle}" if worker.obstacle else cause


def _repeats(again: Outcome, call: Call) -> bool:
    """Whether a replay gave the metadata that the program's call did."""
    has_sizes = not (again.random or again.stale)
    # A replay is outside the autocast region. On a simulated device, the program's ATen ops are the CPU's.
    has_strides = has_sizes and not (call.autocast or call.outcome.stale)

    def facts(value: object) -> object:
        if not isinstance(value, TensorMeta):
            # A float result may differ in its last bits.
            return value if has_sizes and not isinstance(value, float) else None
        sizes = (has_sizes and value.shape, has_strides and value.strides)
        return value.device, call.autocast or value.dtype, sizes

    ours = [facts(value) for _, _, value in probes.leaves(again.results)]
    theirs = [facts(value) for _, _, value in probes.leaves(call.outcome.results)]
    pairs = zip(ours, theirs)
    return again.ok and (ours == theirs if has_sizes else all(a == b for a, b in pairs if a and b))
