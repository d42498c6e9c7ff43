"""`record`: run any program, and infer a rule for each op whose fake is missing or wrong."""

import contextlib
import os
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from codegen.diagnostics.model import Finding
from codegen.evidence import probes
from codegen.evidence.capture import Capture
from codegen.evidence.capture_files import collect
from codegen.evidence.claims import claim_of
from codegen.examine.task import Profile
from codegen.files.errors import FakegenError
from codegen.files.paths import PathLike
from codegen.observe.cases import programs
from codegen.observe.cases.programs import Ended, Program, Waiting
from codegen.process import hosts, jobs
from codegen.process.hosts import Hosts
from codegen.repair import defaults, reporting
from codegen.repair.saving import Result, SpecFile
from codegen.repair.schedule import Examiner, Progress, tasks_for

NO_CALLS = (
    "the program called no custom op. ATen's own are not watched, nor are calls on fake tensors"
)
#: Seconds between looks at whether the program is still alive. Its children may hold its pipe.
_POLL_SECONDS = 0.05
#: This interrupt kills the program, which may have caught the earlier ones.
_KILLING_INTERRUPT = 3
#: An interrupt is sent again after this long, which the program still takes for an echo.
_REPEAT_SECONDS = 0.1


@dataclass(frozen=True)
class Recording:
    """The result of `record`.

    `outcomes` says in words what became of each op; `failure` how the program ended, if badly.
    """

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
    program = Program(None if script is None else os.fspath(script), module, tuple(args))
    recorder = _Recorder(SpecFile(Path(out)), budget, module or "", progress or (lambda _: None))
    try:
        with hosts.for_a_command() as found:
            recorder.follow(program, found)
    except KeyboardInterrupt:
        recorder.ended = Ended("it was interrupted before every op was examined")
    return recorder.recording()


class _Recorder:
    """Follows one program, and merges an entry for each of its faulty ops into the spec."""

    def __init__(self, spec: SpecFile, budget: int, module: str, progress: Progress) -> None:
        self.spec, self.module, self.progress = spec, module, progress
        self.examiner = Examiner(Profile.merging(budget), spec, progress)
        self.results: dict[str, Result] = {}
        self.ended: Ended | None = None

    def follow(self, program: Program, found: Hosts) -> None:
        """Runs the program, and examines its ops whenever it waits for that."""
        with programs.started(program, found.folder) as (process, connection):
            with contextlib.ExitStack() as running:
                running.enter_context(_forwarding_interrupts(process.pid))
                for message in _messages(process, connection):
                    if isinstance(message, Ended):
                        self.ended = message
                        running.close()
                    elif isinstance(message, Waiting):
                        captures = collect(found.folder, message.names)
                        self.examine(captures, found._replace(watched=message.origin))
                        self.progress("")
                        with contextlib.suppress(ConnectionError):
                            connection.send(None)
                    else:
                        raise message
        if self.ended is None or process.returncode:
            failure = f"the program {jobs.ending(process.returncode)}"
            self.ended = (self.ended or Ended(""))._replace(failure=failure)
        # These are the ops of a program that crashed, and of children that it did not wait for.
        self.examine(collect(found.folder), found)

    def examine(self, captures: Mapping[str, Capture], found: Hosts) -> None:
        """Examines the ops that are new, and saves their entries or their calls."""
        new = [t for t in tasks_for(captures, self.module) if self.is_new(t.capture)]
        total = len({*self.results, *(task.capture.name for task in new)})
        for result in self.examiner.results(self.spec.informed(new), found):
            change = result.change
            if not (change.flagged or result.task.known or result.task.capture.function):
                self.spec.keep_calls(result.task.capture)
            # One test may define an op with a fake, and another without.
            if change.is_faulty or change.op not in self.results:
                self.results[change.op] = result
            self.progress(f"[{len(self.results)}/{total}] {change.op}: {change.outcome}")

    def is_new(self, capture: Capture) -> bool:
        """Whether the op needs examining: not if it is defined again, and its last rule still fits."""
        calls = (probes.tensors(call.arguments + call.outcome.results) for call in capture.calls)
        if capture.is_composite and not any(calls):  # such as a library's version query
            return False
        last = self.results.get(capture.name)
        op = last.change.entry.check()[0] if last and last.change.entry else None
        if not (last and op and op.has_rule and last.task.capture.schema == capture.schema):
            return True
        return bool(claim_of(op).judge(capture.observed))

    def recording(self) -> Recording:
        """Finishes the spec, and returns the result."""
        ended = self.ended or Ended("")
        refused = reporting.refused(ended.refusals)
        if not self.examiner.order:
            return Recording({}, tuple(refused), "; ".join(filter(None, [ended.failure, NO_CALLS])))
        self.spec.finish()
        ordered = [self.results[name] for name in self.examiner.order if name in self.results]
        changes, reports = [r.change for r in ordered], [r.report for r in ordered]
        findings = [f for r in reports for f in reporting.findings(r) if not f.rule.generate]
        findings += (finding for change in changes for finding in change.findings)
        return Recording(
            {change.op: change.summary for change in changes},
            tuple(reporting.tidy([*findings, *refused])),
            ended.failure,
            tuple(reporting.unchecked(reports)),
        )


def _messages(process: "subprocess.Popen[bytes]", connection: Connection) -> Iterator[Any]:
    """Yields the program's messages until it exits, with no time limit."""
    with contextlib.suppress(EOFError, ConnectionError):
        while process.poll() is None or connection.poll():
            if connection.poll(_POLL_SECONDS):
                yield connection.recv()
    process.wait()


@contextlib.contextmanager
def _forwarding_interrupts(pid: int) -> Iterator[None]:
    """Passes Ctrl-C and SIGTERM to the program, so that they stop it but not the inference.

    The third kills it.
    """
    count = 0

    def forward(*_: Any) -> None:
        nonlocal count
        count += 1
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGINT if count < _KILLING_INTERRUPT else signal.SIGKILL)
            # A signal that comes just before a blocking call, or goes to another thread, does not
            # end that call. This one does, and the program counts the two as one.
            time.sleep(_REPEAT_SECONDS)
            os.kill(pid, signal.SIGINT)

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = {number: signal.signal(number, forward) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
