"""Opens an op's log. Before any probe, the worker must give the answers that the program got."""

from codegen.evidence import probes
from codegen.evidence.capture import Call
from codegen.evidence.log import ProbeLog
from codegen.evidence.probes import Outcome, Status
from codegen.examine.report import Stop
from codegen.examine.task import Profile, Task
from codegen.observe.kernels.worker import Worker
from codegen.process import simulation
from codegen.spec.metadata import TensorMeta


def open_log(task: Task, profile: Profile, worker: Worker) -> tuple[ProbeLog, Stop, str]:
    """The log; and why it can get no probes, or FINISHED."""
    capture, observed = task.capture, task.capture.observed
    seen = {call.arguments for call in capture.calls}
    count = len(capture.schema.arguments)  # which an autocast region may since have raised
    earlier, later = (
        [(p._replace(arguments=(*p.arguments, None)[:count]), o) for p, o in trials]
        for trials in (task.earlier, capture.later)
    )
    earlier = [trial for trial in earlier if trial[0].arguments not in seen]
    closed = ProbeLog([*observed, *earlier], later=later)
    if task.known and task.known.probe is False:
        return closed, Stop.FORBIDDEN, ""
    if capture.hazard:
        return closed, Stop.HAZARD, capture.hazard
    if not profile.repeats:
        return closed, Stop.NO_BUDGET, ""
    replays = [worker.replay(probe) for probe, _ in observed]
    if all(again.status is Status.UNSIMULATED for again in replays):
        return closed, Stop.UNSIMULATED, replays[0].message
    if worker.cannot_start and simulation.obstacle():
        return closed, Stop.UNSIMULATED, simulation.obstacle()
    repeats = [_repeats(again, call) for again, call in zip(replays, capture.calls)]
    if not any(repeats):
        where = "" if worker.is_fork else " in a new process, which lacks what the program has set"
        cause = f"a replay of its call went differently{where} ({replays[0].message or 'other results'})"
        return closed, Stop.UNREPEATABLE, f"it {death}" if (death := worker.cannot_start) else cause
    # A call that went differently stays as the program saw it.
    trials = [
        (p, again._replace(written=again.written or o.written) if same else o)
        for (p, o), again, same in zip(observed, replays, repeats)
    ]
    if not profile.check_budget:
        return ProbeLog([*trials, *earlier], later=later), Stop.NO_BUDGET, ""
    # The library may have changed since another program's call. Its values were not kept, though.
    earlier = [(p, again if (again := worker.replay(p)).ok else o) for p, o in earlier]
    return ProbeLog([*trials, *earlier], worker.run, worker.renew, later), Stop.FINISHED, ""


def _repeats(again: Outcome, call: Call) -> bool:
    has_sizes = not (again.random or again.stale)
    # A replay is outside the autocast region. On a simulated device, the program's ATen ops are the CPU's.
    has_strides = has_sizes and not (call.autocast or call.outcome.stale)

    def facts(value: object) -> object:
        if not isinstance(value, TensorMeta):
            # A float result may differ in its last bits.
            return value if has_sizes and not isinstance(value, float) else None
        sizes = (has_sizes and value.shape, has_strides and value.strides)
        return value.device, call.autocast or value.dtype, sizes

    ours, theirs = (
        [facts(v) for _, _, v in probes.leaves(o.results)] for o in (again, call.outcome)
    )
    pairs = zip(ours, theirs)
    return again.ok and (ours == theirs if has_sizes else all(a == b for a, b in pairs if a and b))
