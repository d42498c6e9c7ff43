"""Runs a case in child processes, so that what was found outlives a crash or a hang."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Union

from codegen.diagnostics.catalog import rule
from codegen.diagnostics.model import Finding
from codegen.evidence.capture import Target
from codegen.files.errors import FakegenError
from codegen.observe import private, stacks
from codegen.observe.capture.eager import run_eagerly
from codegen.observe.capture.watcher import Watcher
from codegen.observe.cases.loading import Subject
from codegen.process import isolation
from codegen.process.processes import Died
from codegen.repair import defaults, reporting
from codegen.repair.loop import Loop, Progress, Settings, Stage, Survey

_Event = Union[str, Stage, Target, Survey]


def survey(load: Callable[[], Subject], settings: Settings, progress: Progress) -> Survey:
    """`load` runs in a child process. Raises FakegenError if it fails."""
    private.preload()
    result, stage, is_alone = Survey(), Stage("loading"), False

    def timeout() -> float | None:
        return _limit(stage, settings) if is_alone or stage.name == "loading" else None

    try:
        for event in isolation.isolated(lambda: _host(load, settings), timeout):
            if isinstance(event, str):
                progress(event)
            stage = event if isinstance(event, Stage) else stage
            is_alone |= stage.is_alone and stage.name == "eager"
            result = event if isinstance(event, Survey) else result
    except Died as death:
        if stage.name == "loading":
            raise FakegenError(f"the case does not import: it {death}") from None
        result.findings.append(_death(death, stage, None))
    return result


def _limit(stage: Stage, settings: Settings) -> float | None:
    if stage.name == "loading" or (stage.name == "tracing" and stage.is_alone):
        return settings.timeout * defaults.SLOW
    return settings.timeout if stage.name == "eager" else None


def _death(death: Died, stage: Stage, subject: Subject | None) -> Finding:
    where = stacks.blamed(stage.stack) or (subject.location if subject else None)
    if stage.name != "eager":
        doing = "tracing" if stage.name == "tracing" else "the process that ran the fakes"
        return rule("export-failed").finding(where, detail=f"{doing} {death}")
    detail = f"{death}{f' inside {stage.op}' * bool(stage.op)}"
    return replace(
        rule("model-failed").finding(where, op=stage.op, detail=detail), stack=stage.stack
    )


def _host(load: Callable[[], Subject], settings: Settings) -> Iterator[_Event]:
    """Holds the loaded case, so that it outlives an eager run that dies."""
    if isolation.is_child():
        os.dup2(2, 1)  # what the model prints is not a result
    subject = load()
    yield (stage := Stage("eager", is_alone=not isolation.can_fork()))
    seen, result = dict[str, Target](), None
    try:
        for event in isolation.isolated(
            lambda: _watch(subject, settings), lambda: _limit(stage, settings)
        ):
            stage = event if isinstance(event, Stage) else stage
            result = event if isinstance(event, Survey) else result
            if isinstance(event, Target):
                seen[event.name] = event
            else:
                yield event
    except Died as death:
        if result and stage.name == "tracing":
            yield replace(result, findings=[*result.findings, _death(death, stage, subject)])
            return
        known = {n: t for n, t in seen.items() if t.function or private.find_op(n) is not None}
        yield from Loop(subject, settings, known, [_death(death, stage, subject)]).run(traces=False)


def _watch(subject: Subject, settings: Settings) -> Iterator[_Event]:
    watcher = Watcher(
        on_call=lambda target: isolation.tell_parent(target.portable()),
        on_enter=lambda op, stack: isolation.tell_parent(Stage("eager", op, stack), is_news=False),
    )
    error = run_eagerly(subject, watcher)
    yield Stage("examining")
    findings = reporting.refused(watcher.refusals)
    if error is not None:
        stack = stacks.of_error(error)
        where = stacks.blamed(stack, in_forward=False) or subject.location
        failure = rule("model-failed").finding(where, detail=f"raises {stacks.first_line(error)}")
        findings.append(replace(failure, stack=stack))
    targets = {name: target for name, target in watcher.targets.items() if target.calls}
    yield from Loop(subject, settings, targets, findings).run(traces=error is None)
