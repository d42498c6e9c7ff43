"""The child of `record`: runs the program, and then examines the ops that it called."""

import contextvars
import itertools
import os
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from codegen.diagnostics.model import Finding
from codegen.evidence import probes
from codegen.evidence.capture import Capture
from codegen.evidence.claims import claim_of
from codegen.evidence.history import read_seals
from codegen.examine.driver import examine_remains
from codegen.examine.report import OpReport
from codegen.examine.schedule import examine_all
from codegen.examine.task import Profile, Task
from codegen.observe import private
from codegen.observe.capture import children, modules
from codegen.observe.capture.watcher import Watcher
from codegen.observe.cases import programs
from codegen.process import isolation
from codegen.repair import reporting
from codegen.repair.reconcile import reconcile
from codegen.repair.saving import Result
from codegen.repair.seals import examine_unless_sealed, seal_of
from codegen.repair.settings import merging


class Ended(NamedTuple):
    failure: str = ""
    findings: Sequence[Finding] = ()


def _is_evidence(capture: Capture) -> bool:
    """An op such as a library's version query is no sign that its kernels were seen."""
    tensors = (probes.tensors(call.arguments + call.outcome.results) for call in capture.calls)
    return not capture.is_catch_all or any(tensors)


def watch(program: programs.Program, out: Path, budget: int) -> Iterator[Result | Ended]:
    settings, context, lock = merging(out, budget), contextvars.copy_context(), threading.RLock()

    def tell(item: Capture | Result) -> None:
        """From any of the program's threads, which do not inherit the way to the parent."""
        with lock:
            context.copy().run(isolation.tell_parent, item)

    def on_call(capture: Capture) -> None:
        if _is_evidence(capture):
            tell(capture.without_data()) if os.getpid() == own else children.leave(capture)

    watcher = Watcher(on_call)
    own, opaque, seals = os.getpid(), set[str](), read_seals(out)
    #: For ops that tests define again and again: the report on the last definition.
    earlier: dict[str, OpReport] = {}

    def renewed(task: Task) -> Task | None:
        report = earlier.get(task.capture.name)
        op = report.entry.check()[0] if report and report.entry else None
        if not (report and op and op.has_rule and report.capture.schema == task.capture.schema):
            return task if _is_evidence(task.capture) else None
        is_covered = not claim_of(op).judge(task.capture.observed)
        return (
            None
            if is_covered
            else replace(task, earlier=[(p._replace(origin=0), o) for p, o in report.calls])
        )

    def how(task: Task, profile: Profile) -> OpReport:
        return examine_unless_sealed(task, profile, seals.get(task.capture.name, ""))

    def results(captures: dict[str, Capture]) -> Iterator[Result]:
        tasks = {n: new for n, task in settings.tasks(captures).items() if (new := renewed(task))}
        # Of an op that only a child had, the calls are all that is left.
        gone = [n for n, t in tasks.items() if not (t.capture.function or private.find_op(n))]
        live = {name: task for name, task in tasks.items() if name not in gone}
        remains = (examine_remains(tasks[name]) for name in gone)
        for report in itertools.chain(remains, examine_all(live, settings.profile, opaque, how)):
            earlier[name := report.capture.name] = report
            imports = (
                modules.defining(report.capture, [program.module or ""]) if report.entry else []
            )
            change = reconcile(report, tasks[name])
            op = change.entry.check()[0] if change.entry else tasks[name].known
            is_sealed = op and change.is_repaired and report.is_probed
            yield Result(
                report,
                change,
                imports,
                seal_of(op, report.capture, budget) if op and is_sealed else "",
            )

    def before_undefined(names: set[str]) -> None:
        """An op that a test defines for itself must be probed while it still exists."""
        if os.getpid() == own:
            with watcher.paused():
                for result in results(watcher.take(names)):
                    tell(result)

    # The program's exit handlers come last, as they may take away what its kernels need.
    with programs.own_exit_handlers():
        with children.inheriting() as folder:
            with private.before_undefining(before_undefined), watcher.watching():
                failure = program.run()
            if os.getpid() != own:  # the program forked, and this is its child
                os._exit(0)
            captures = children.joined(watcher.take(), folder)
        for capture in filter(_is_evidence, (c for c in captures.values() if c.calls)):
            tell(capture.without_data())
        yield Ended(failure, reporting.refused(watcher.refusals))
        yield from results(captures)
