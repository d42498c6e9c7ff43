"""`record`: run any program, and infer a rule for each op whose fake is missing or wrong."""

import contextlib
import functools
import logging
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from codegen.diagnostics.model import Finding
from codegen.evidence.capture import Capture
from codegen.examine.driver import examine_remains
from codegen.files.errors import FakegenError
from codegen.files.paths import PathLike
from codegen.observe import private
from codegen.observe.cases import programs
from codegen.process import isolation
from codegen.process.processes import Died
from codegen.repair import defaults, reporting
from codegen.repair.reconcile import reconcile
from codegen.repair.saving import Result, Saver
from codegen.repair.settings import merging
from codegen.repair.supervisor import Progress
from codegen.repair.watching import Ended, watch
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
    child = isolation.start(functools.partial(watch, program, Path(out), budget))
    seen, results, ended = dict[str, Capture](), dict[str, Result](), Ended()
    saver = Saver(Path(out))
    try:
        with contextlib.ExitStack() as running:
            running.enter_context(_forwarding_interrupts(child.pid))
            for event in isolation.items_of(child):
                if isinstance(event, Capture):
                    seen[event.name] = event
                elif isinstance(event, Ended):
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
