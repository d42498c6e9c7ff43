"""Runs a case in child processes, so that what was found outlives a crash or a hang."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from codegen.diagnostics.catalog import rule
from codegen.diagnostics.model import Finding
from codegen.evidence.capture import Capture, Stack
from codegen.examine.report import OpReport
from codegen.files.errors import FakegenError
from codegen.observe import private, stacks
from codegen.observe.capture.eager import run_eagerly
from codegen.observe.capture.watcher import Watcher
from codegen.observe.cases.loading import Subject
from codegen.process import isolation
from codegen.process.accelerators import explained
from codegen.process.processes import Died
from codegen.repair import defaults, reporting
from codegen.repair.reconcile import Change
from codegen.spec.model import Shim

_LOG = logging.getLogger(__name__)


class Run(NamedTuple):
    """An eager run of a case. Unless it `is_whole`, its last finding says how it ended."""

    subject: Subject
    captures: dict[str, Capture]
    findings: list[Finding]
    is_whole: bool = False
    backward_failure: str = ""


@dataclass(frozen=True)
class Stage:
    """What the process is about to do, for a parent that times it and may see it die."""

    name: str
    op: str = ""
    stack: Stack = ()
    #: The process cannot fork, and so cannot time this itself.
    is_alone: bool = False

    def limit(self, timeout: float) -> float | None:
        is_slow = self.name == "loading" or (self.name == "tracing" and self.is_alone)
        return timeout * defaults.SLOW if is_slow else timeout if self.name == "eager" else None

    def finding(self, death: Died, subject: Subject | None) -> Finding:
        where = stacks.blamed(self.stack) or (subject.location if subject else None)
        if self.name != "eager":
            doing = "tracing" if self.name == "tracing" else "the process that ran the fakes"
            return rule("export-failed").finding(where, detail=f"{doing} {death}")
        detail = f"{death} inside {self.op}" if self.op else death
        return replace(
            rule("model-failed").finding(where, op=self.op, detail=detail), stack=self.stack
        )


class Survey(NamedTuple):
    """All that is known of a case so far."""

    findings: Sequence[Finding] = ()
    reports: Sequence[OpReport] = ()
    changes: Sequence[Change] = ()
    imports: Sequence[str] = ()
    #: The ops that a process without Python cannot run.
    python_ops: Sequence[str] = ()
    unchecked: Sequence[str] = ()
    #: What the spec needs besides entries, and the findings that this repairs.
    shims: Sequence[Shim] = ()
    shimmed: Sequence[Finding] = ()


Event = str | Stage | Capture | OpReport | Survey
Progress = Callable[[str], None]
Work = Callable[[Run], Iterable[Event]]


def survey(load: Callable[[], Subject], work: Work, timeout: float, progress: Progress) -> Survey:
    """Loads a case, runs it, and gives the run to `work`. Raises FakegenError if `load` fails."""
    private.preload()
    result, stage, is_alone = Survey(), Stage("loading"), False

    def limit() -> float | None:
        return stage.limit(timeout) if is_alone or stage.name == "loading" else None

    try:
        for event in isolation.isolated(lambda: _host(load, work, timeout), limit):
            if isinstance(event, Stage):
                stage, is_alone = event, is_alone or (event.is_alone and event.name == "eager")
            if isinstance(event, OpReport):
                _LOG.info("%s", event)
            if isinstance(event, str) or event is stage and stage.name == "tracing":
                progress(event if isinstance(event, str) else stage.name)
            result = event if isinstance(event, Survey) else result
    except Died as death:
        if stage.name == "loading":
            raise FakegenError(f"the case does not import: it {death}") from None
        return result._replace(findings=[*result.findings, stage.finding(death, None)])
    return result


def _host(load: Callable[[], Subject], work: Work, timeout: float) -> Iterator[Event]:
    """Holds the loaded case, so that it outlives an eager run that dies."""
    isolation.print_to_stderr()
    subject = load()
    yield (stage := Stage("eager", is_alone=not isolation.can_fork()))
    seen, result = dict[str, Capture](), None
    try:
        for event in isolation.isolated(
            lambda: _watch(subject, work), lambda: stage.limit(timeout)
        ):
            stage = event if isinstance(event, Stage) else stage
            result = event if isinstance(event, Survey) else result
            if isinstance(event, Capture):
                seen[event.name] = event
            else:
                yield event
    except Died as death:
        if result and stage.name == "tracing":
            yield result._replace(findings=[*result.findings, stage.finding(death, subject)])
            return
        known = {name: c for name, c in seen.items() if c.function or private.find_op(name)}
        yield Stage("examining")
        yield from work(Run(subject, known, [stage.finding(death, subject)]))


def _watch(subject: Subject, work: Work) -> Iterator[Event]:
    watcher = Watcher(
        on_call=lambda capture: isolation.tell_parent(capture.portable()),
        on_enter=lambda op, stack: isolation.tell_parent(Stage("eager", op, stack), is_news=False),
        model=subject.model,
    )
    error, backward_failure = run_eagerly(subject, watcher)
    yield Stage("examining")
    findings = reporting.refused(watcher.refusals)
    if error is not None:
        stack = stacks.of_error(error)
        where = stacks.blamed(stack, in_forward=False) or subject.location
        failure = rule("model-failed").finding(where, detail=f"raises {explained(error)}")
        findings.append(replace(failure, stack=stack))
    yield from work(Run(subject, watcher.take(), findings, error is None, backward_failure))
