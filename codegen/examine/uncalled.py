"""Examines an op that no program has called."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from codegen.diagnostics.catalog import rule
from codegen.evidence.capture import Call
from codegen.evidence.comparison import Fault
from codegen.evidence.probes import Arguments, Outcome, Probe, Status
from codegen.examine.driver import examine
from codegen.examine.reading import words_in
from codegen.examine.replay import needs_confinement
from codegen.examine.report import OpReport, Stop, flags
from codegen.examine.task import Profile, Task
from codegen.examine.validity import screened
from codegen.observe.capture import inputs, registered
from codegen.observe.kernels.runner import Question, Runner
from codegen.observe.kernels.worker import Worker
from codegen.probe.first_call import FirstCalls
from codegen.process.hosts import Hosts
from codegen.process.jobs import Died


def examine_uncalled(
    task: Task, profile: Profile, hosts: Hosts, progress: Callable[[str], None]
) -> OpReport:
    """Finds calls of the op, and examines it on those. Faults that need no call are always given."""
    capture, static = task.capture, list(registered.static_faults(task.capture))
    cause = Stop.NO_BUDGET.value if not profile.check_budget else registered.obstacle(capture)
    if task.known and task.known.probe is False:
        cause = Stop.FORBIDDEN.value
    calls, last = ([], Outcome(Status.UNUSABLE)) if cause else _first_calls(task, hosts, progress)
    if not calls and last.status is Status.UNSIMULATED:
        faults = [*static, Fault("op-not-simulated", last.message)]
        return OpReport(capture, Stop.UNSIMULATED, last.message, faults)
    if not calls:
        cause = cause or (last.message if last.message == Stop.UNCONFINED.value else "")
        cause = cause or f"no call was accepted; the last answer was: {last.message}"
        return OpReport(capture, Stop.UNSEEN, cause, static or _on_recorded_calls(task, hosts))

    def examined_on(given: Sequence[Call]) -> OpReport:
        called = replace(task, capture=replace(capture, calls=tuple(given)))
        return examine(called, profile, hosts, progress)

    report = examined_on(calls)
    if report.failure and calls[1:] and not task.recorded:
        # A rule must cover each first call, and those of other ranks may be nonsense.
        report = examined_on(calls[:1])
    # The kernel shows better than the schema whether an op needs a fake, and of what it writes.
    misfits = [f for f in static if rule(f.rule).has("wrong-fake") and not flags(report.faults)]
    return replace(report, faults=[*report.faults, *misfits])


def _on_recorded_calls(task: Task, hosts: Hosts) -> list[Fault]:
    """Returns the fake's first fault on the calls that `record` saved. No kernel runs."""
    if not (task.recorded and task.capture.registration.has_fake):
        return []
    questions = [Question(probe, outcome, False) for probe, outcome in task.recorded]
    with Worker(task.capture, hosts) as worker:
        answers = worker.ask_fakes(Runner.judge, questions)
    return [answer for answer in answers if isinstance(answer, Fault)][:1]


def _first_calls(
    task: Task, hosts: Hosts, progress: Callable[[str], None]
) -> tuple[list[Call], Outcome]:
    """Searches for calls that the kernel accepts. Returns them, and the last error."""

    def run(calls: Sequence[Arguments]) -> list[tuple[Arguments, Outcome]]:
        progress("")
        return list(zip(calls, screened(task, worker)([Probe(each) for each in calls])))

    def words(arguments: Arguments) -> list[str]:
        return words_in(task, worker, arguments)

    with Worker(task.capture, hosts) as worker:
        if needs_confinement(task.capture, worker):
            return [], Outcome(Status.UNUSABLE, message=Stop.UNCONFINED.value)
        search = FirstCalls(task.capture.schema, run, words, registered.device_for(task.capture))
        recorded = [probe.arguments for probe, _ in task.recorded]
        found = [Probe(arguments) for arguments in search.find(recorded)]
        worker.renew()  # a call that went before may have corrupted it
        answers = zip(found, worker.ask_kernel(Runner.call, found))
    made = ((probe, *answer) for probe, answer in answers if not isinstance(answer, Died))
    calls = [
        Call(inputs.save(given, hosts.folder), probe.arguments, outcome)
        for probe, outcome, given in made
        if outcome.ok
    ]
    return calls, search.last_error
