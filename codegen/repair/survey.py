"""Runs a case in child processes, so that what was found outlives a crash or a hang."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Union

from codegen.diagnostics.catalog import rule
from codegen.diagnostics.model import Finding
from codegen.files.errors import FakegenError
from codegen.observe import isolation, private, stacks
from codegen.observe.cases import Subject
from codegen.observe.eager import run_eagerly
from codegen.observe.processes import Died
from codegen.observe.targets import Stack, Target
from codegen.observe.watcher import Watcher
from codegen.repair import defaults, reporting
from codegen.repair.loop import Loop, Progress, Settings, Survey


@dataclass(frozen=True)
class _Stage:
    name: str
    op: str = ""
    stack: Stack = ()
    #: The host cannot fork, and so cannot time the eager run.
    is_alone: bool = False


_Event = Union[str, _Stage, Target, Survey]


def survey(load: Callable[[], Subject], settings: Settings, progress: Progress) -> Survey:
    """`load` runs in a child process. Raises FakegenError if it fails."""
    private.preload()
    result, stage, is_alone = Survey(), _Stage("loading"), False

    def timeout() -> float | None:
        if stage.name == "eager" and is_alone:
            return settings.timeout
        return settings.timeout * defaults.SLOW if stage.name == "loading" else None

    try:
        for event in isolation.isolated(lambda: _host(load, settings), timeout):
            if isinstance(event, str):
                progress(event)
            stage = event if isinstance(event, _Stage) else stage
            is_alone |= stage.is_alone
            result = event if isinstance(event, Survey) else result
    except Died as death:
        if stage.name == "loading":
            raise FakegenError(f"the case does not import: it {death}") from None
        result.findings.append(_death(death, stage, None))
    return result


def _death(death: Died, stage: _Stage, subject: Subject | None) -> Finding:
    where = stacks.blamed(stage.stack) or (subject.location if subject else None)
    detail = f"{death}{f' inside {stage.op}' * bool(stage.op)}"
    return replace(
        rule("model-failed").finding(where, op=stage.op, detail=detail), stack=stage.stack
    )


def _host(load: Callable[[], Subject], settings: Settings) -> Iterator[_Event]:
    """Holds the loaded case, so that it outlives an eager run that dies."""
    if isolation.is_child():
        os.dup2(2, 1)  # what the model prints is not a result
    subject = load()
    yield (stage := _Stage("eager", is_alone=not isolation.can_fork()))
    seen: dict[str, Target] = {}

    def timeout() -> float | None:
        return settings.timeout if stage.name == "eager" else None

    try:
        for event in isolation.isolated(lambda: _watch(subject, settings), timeout):
            stage = event if isinstance(event, _Stage) else stage
            if isinstance(event, Target):
                seen[event.name] = event
            else:
                yield event
    except Died as death:
        known = {n: t for n, t in seen.items() if t.function or private.find_op(n) is not None}
        yield from Loop(subject, settings, known, [_death(death, stage, subject)]).run(traces=False)


def _watch(subject: Subject, settings: Settings) -> Iterator[_Event]:
    watcher = Watcher(
        on_call=lambda target: isolation.tell_parent(target.portable()),
        on_enter=lambda op, stack: isolation.tell_parent(_Stage("eager", op, stack), is_news=False),
    )
    error = run_eagerly(subject, watcher)
    yield _Stage("examining")
    findings = reporting.refused(watcher.refusals)
    if error is not None:
        stack = stacks.of_error(error)
        where = stacks.blamed(stack, in_forward=False) or subject.location
        failure = rule("model-failed").finding(where, detail=f"raises {stacks.first_line(error)}")
        findings.append(replace(failure, stack=stack))
    targets = {name: target for name, target in watcher.targets.items() if target.calls}
    yield from Loop(subject, settings, targets, findings).run(traces=error is None)
