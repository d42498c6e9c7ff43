"""Examines several ops at once, each in a job of its own, and saves each as it is finished."""

import functools
import gc
import logging
import pkgutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from codegen.evidence.capture import Capture
from codegen.examine.report import OpReport, Stop
from codegen.examine.task import Profile, Task
from codegen.process import jobs
from codegen.process.hosts import Hosts
from codegen.process.jobs import Died
from codegen.repair.reconcile import reconcile
from codegen.repair.saving import Result, SpecFile

_LOG = logging.getLogger(__name__)

Progress = Callable[[str], None]

#: Seconds that the job for one op may go without finishing a batch of probes.
_SILENCE = 1800.0
#: Times that an op is examined again because another run has just changed its entry.
_CONFLICTS = 8


def tasks_for(captures: Mapping[str, Capture], module: str = "") -> list[Task]:
    """Returns a task for each capture. `module` is the one that makes the calls."""

    def inner(outer: Capture) -> list[Capture]:
        return [c for c in captures.values() if any(outer.key in s.inside for s, _ in c.sites)]

    return [Task(capture, inner=inner(capture), module=module) for capture in captures.values()]


@dataclass
class Examiner:
    """Runs `examine/driver.py` on each op in parallel jobs, and saves the entries that result.

    `spec` is where entries are merged, if anywhere. `driver` names the function for one op.
    """

    profile: Profile
    spec: SpecFile | None = None
    progress: Progress = lambda _: None
    driver: str = "codegen.examine.driver:examine"
    #: The ops and functions that a trace does not look into. What only they call needs nothing.
    opaque: set[str] = field(default_factory=set)
    #: Every op so far, in the order of the program's calls.
    order: list[str] = field(default_factory=list)

    def results(self, tasks: Sequence[Task], hosts: Hosts) -> Iterator[Result]:
        """Yields each op's result once it is saved. An op is examined before those that it calls."""
        pending = {task.capture.name: task for task in tasks}
        self.order += [name for name in pending if name not in self.order]
        while pending:
            inner = {c.name for n, task in pending.items() for c in task.inner if c.name != n}
            outermost = [name for name in pending if name not in inner]
            # Ops that call each other in a cycle go together.
            ready = [pending.pop(name) for name in outermost or [*pending]]
            yield from self._saved([t for t in ready if t.capture.traced_sites(self.opaque)], hosts)

    def _saved(self, tasks: list[Task], hosts: Hosts) -> Iterator[Result]:
        for _ in range(_CONFLICTS):
            outdated = []
            for result in self._examined(tasks, hosts):
                if self.spec is None or self.spec.save(result, _imports(result), self.order):
                    yield result
                else:
                    outdated.append(result.task)
            tasks = self.spec.informed(outdated) if self.spec and outdated else []
        for task in tasks:
            yield self._result(
                task, OpReport(task.capture, Stop.DIED, "other runs keep changing its entry")
            )

    def _examined(self, tasks: list[Task], hosts: Hosts) -> Iterator[Result]:
        works = [functools.partial(_examine, self.driver, t, self.profile, hosts) for t in tasks]
        for index, report in jobs.in_parallel(hosts.cheapest, works, _SILENCE, self.progress):
            task = tasks[index]
            if isinstance(report, Died):
                report = OpReport(task.capture, Stop.DIED, f"its job {report}")
            _LOG.info("%s", report)
            if task.capture.registration.is_wrapped or (report.entry and report.entry.wrap):
                self.opaque.add(task.capture.key)
            yield self._result(task, report)

    def _result(self, task: Task, report: OpReport) -> Result:
        return Result(task, report, reconcile(report, task, self.profile.merges))


def _imports(result: Result) -> list[str]:
    """Returns the modules that the spec must import for the op.

    The module that makes the calls is left out, because importing it would run it.
    """
    needed = result.task.capture.imports if result.report.entry else ()
    return [name for name in needed if name != result.task.module]


def _examine(driver: str, task: Task, profile: Profile, hosts: Hosts, _: object) -> OpReport:
    """Examines one op, in a job. The driver is given by name, so `record` need not import torch."""

    def progress(text: str) -> None:
        jobs.connection().send(jobs.Progress(text))

    gc.freeze()  # a collection would copy most of the template's pages
    progress(f"examining {task.capture.name}")
    report: OpReport = pkgutil.resolve_name(driver)(task, profile, hosts, progress)
    return report
