"""Examines several ops at once, each in a process of its own."""

from collections.abc import Callable, Iterator, Mapping

from codegen.examine.driver import examine
from codegen.examine.report import OpReport, Stop
from codegen.examine.task import Profile, Task
from codegen.observe import private
from codegen.process import isolation


def examine_all(
    tasks: Mapping[str, Task],
    profile: Profile,
    opaque: set[str],
    how: Callable[[Task, Profile], OpReport] = examine,
) -> Iterator[OpReport]:
    """Callers come first: what is called only inside a twin needs nothing. `opaque` gains those."""

    def look(task: Task) -> OpReport:
        return how(task, profile)

    def announce(running: list[Task]) -> None:
        isolation.tell_parent(f"examining {', '.join(task.capture.name for task in running)}")

    def lost(task: Task, cause: str) -> OpReport:
        return OpReport(task.capture.without_data(), Stop.DIED, cause)

    pending = dict(tasks)
    while pending:
        waiting = {
            c.name for task in pending.values() for c in task.inner if c.name != task.capture.name
        }
        ready = [
            pending.pop(name) for name in [n for n in pending if n not in waiting] or [*pending]
        ]
        met = [task for task in ready if task.capture.traced_sites(opaque)]
        for report in isolation.in_parallel(look, met, lost, announce):
            if private.has_twin(report.capture.key) or (report.entry and report.entry.wrap):
                opaque.add(report.capture.key)
            yield report
