"""Opens an op's log. Before any probe, the worker must give the answers that the program got."""

from codegen.evidence import probes
from codegen.evidence.capture import Call
from codegen.evidence.log import ProbeLog
from codegen.evidence.probes import Outcome, Status
from codegen.examine.report import Stop
from codegen.examine.task import Profile, Task
from codegen.observe.kernels.worker import Worker
from codegen.process import simulation


def open_log(task: Task, profile: Profile, worker: Worker) -> tuple[ProbeLog, Stop, str]:
    """The log; and why it can get no probes, or FINISHED."""
    capture, observed = task.capture, task.capture.observed
    seen = {call.arguments for call in capture.calls}
    count = len(capture.schema.arguments)  # which an autocast region may since have raised
    padded = ((p._replace(arguments=(*p.arguments, None)[:count]), o) for p, o in task.earlier)
    earlier = [trial for trial in padded if trial[0].arguments not in seen]
    closed = ProbeLog([*observed, *earlier])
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
    repeats = [_repeats(again, call, worker.is_fork) for again, call in zip(replays, capture.calls)]
    if not any(repeats):
        where = "" if worker.is_fork else " in a new process, which lacks what the program has set"
        cause = f"a replay of its call went differently{where} ({replays[0].message or 'other results'})"
        return closed, Stop.UNREPEATABLE, f"it {death}" if (death := worker.cannot_start) else cause
    # A call that went differently stays as the program saw it.
    trials = [(p, again if same else o) for (p, o), again, same in zip(observed, replays, repeats)]
    if not profile.check_budget:
        return ProbeLog([*trials, *earlier]), Stop.NO_BUDGET, ""
    # The library may have changed since another program's call. Its values were not kept, though.
    earlier = [(p, again if (again := worker.replay(p)).ok else o) for p, o in earlier]
    return ProbeLog([*trials, *earlier], worker.run, worker.renew), Stop.FINISHED, ""


def _repeats(again: Outcome, call: Call, is_fork: bool) -> bool:
    def sizes(outcome: Outcome) -> list[object]:
        # A float result may differ in its last bits.
        leaves = (value for _, _, value in probes.leaves(outcome.results))
        return [getattr(value, "shape", value) for value in leaves if not isinstance(value, float)]

    pairs = zip(*(probes.tensors(outcome.results).values() for outcome in (again, call.outcome)))
    has_types = all(
        a.device == b.device and (a.dtype == b.dtype or bool(call.autocast)) for a, b in pairs
    )
    return (
        again.ok
        and (again.random or bool(again.stale) or sizes(again) == sizes(call.outcome))
        and (is_fork or has_types)
    )
