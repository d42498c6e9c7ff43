"""`record`: run any program, and infer a rule for each op whose fake is missing or wrong."""

import contextlib
import contextvars
import functools
import itertools
import logging
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from codegen.diagnostics.model import Finding
from codegen.evidence import probes
from codegen.evidence.capture import Capture
from codegen.evidence.claims import claim_of
from codegen.evidence.history import read_seals
from codegen.examine.driver import examine_remains
from codegen.examine.report import OpReport
from codegen.examine.task import Profile, Task
from codegen.files.errors import FakegenError
from codegen.files.paths import PathLike
from codegen.observe import private
from codegen.observe.capture import children, modules
from codegen.observe.capture.watcher import Watcher
from codegen.observe.cases import programs
from codegen.process import isolation
from codegen.process.processes import Died
from codegen.repair import defaults, reporting
from codegen.repair.loop import examine_all, merging
from codegen.repair.reconcile import reconcile
from codegen.repair.saving import Result, Saver
from codegen.repair.seals import examine_unless_sealed, seal_of
from codegen.repair.supervisor import Progress
from codegen.spec.merge import merge_into

_LOG = logging.getLogger(__name__)

NO_CALLS = (
    "the program called no custom op. ATen's own are not watched, nor are calls on fake tensors"
)


@dataclass(frozen=True)
class Recording:
    """`outcomes` says in words what became of each op; `failure` how the program ended, if badly."""

    outcomes: dict[str, str] = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()
    failure: str = ""
    #: What was not checked, and why.
    unchecked: tuple[str, ...] = ()

    def successful(self) -> bool:
        """Whether the program ran to its end and every op that needs a rule has one."""
        return not self.failure and not any(finding.fails for finding in self.findings)


class _Ended(NamedTuple):
    failure: str = ""
    findings: Sequence[Finding] = ()


def record(
    out: PathLike,
    script: PathLike | None = None,
    args: Sequence[str] = (),
    *,
    module: str | None = None,
    budget: int = defaults.BUDGET,
    progress: Progress | None = None,
) -> Recording:
    """Run `script`, or `module` as `python -m` would, and merge what is learned into `out`.

    `budget` is the number of probes per op; with 0, kernels get no inputs but the program's.
    """
    if (script is None) == (module is None):
        raise FakegenError("give a script or a module to record")
    if script is not None and not os.path.exists(script):
        raise FakegenError(f"there is no file {script}")
    settings, tell = merging(Path(out), budget), progress or (lambda _: None)
    private.preload()
    program = programs.Program(None if script is None else os.fspath(script), module, tuple(args))
    child = isolation.start(functools.partial(_watch, program, Path(out), budget))
    seen, results, ended = dict[str, Capture](), dict[str, Result](), _Ended()
    saver = Saver(Path(out))
    try:
        with contextlib.ExitStack() as running:
            running.enter_context(_forwarding_interrupts(child.pid))
            for event in isolation.items_of(child):
                if isinstance(event, Capture):
                    seen[event.name] = event
                elif isinstance(event, _Ended):
                    ended = event
                    running.close()
                elif isinstance(event, str):
                    tell(event)
                else:
                    _LOG.info("%s", event.report)
                    # One test may define an op with a fake, and another without.
                    if event.change.flagged or event.change.op not in results:
                        results[event.change.op] = event
                        saver.save(event, list(seen))
                    tell(
                        f"[{len(results)}/{len(seen | results)}] {event.change.op}: {event.change.outcome}"
                    )
        failure = ended.failure
    except Died as death:
        failure = f"the program {death}"
        for name, task in settings.tasks(
            {n: c for n, c in seen.items() if n not in results}
        ).items():
            results[name] = Result(report := examine_remains(task), reconcile(report, task))
            saver.save(results[name], list(seen))
    except KeyboardInterrupt:
        failure = "it was interrupted before every op was examined"
    if not (seen or results):
        return Recording({}, tuple(ended.findings), "; ".join(filter(None, [failure, NO_CALLS])))
    ordered = [results[name] for name in (seen | results) if name in results]
    changes, reports = [r.change for r in ordered], [r.report for r in ordered]
    merge_into(Path(out), [], [])  # the spec exists afterwards, even if no op needed an entry
    findings = [f for report in reports for f in reporting.findings(report) if not f.rule.generate]
    findings = reporting.tidy(
        [*findings, *filter(None, (c.finding for c in changes)), *ended.findings]
    )
    unchecked = tuple(reporting.unchecked(reports))
    return Recording({c.op: c.summary for c in changes}, tuple(findings), failure, unchecked)


@contextlib.contextmanager
def _forwarding_interrupts(pid: int) -> Iterator[None]:
    """The first Ctrl-C or SIGTERM stops the program but not the inference; the third kills it."""
    count = 0

    def forward(*_: Any) -> None:
        nonlocal count
        count += 1
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGINT if count < 3 else signal.SIGKILL)

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = {number: signal.signal(number, forward) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _is_evidence(capture: Capture) -> bool:
    """An op such as a library's version query is no sign that its kernels were seen."""
    tensors = (probes.tensors(call.arguments + call.outcome.results) for call in capture.calls)
    return not capture.is_catch_all or any(tensors)


def _watch(program: programs.Program, out: Path, budget: int) -> Iterator[Result | _Ended]:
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
        yield _Ended(failure, reporting.refused(watcher.refusals))
        yield from results(captures)
