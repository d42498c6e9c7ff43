"""The job that runs a case eagerly, and captures its ops."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

from codegen.diagnostics.catalog import rule
from codegen.diagnostics.model import Finding
from codegen.evidence.capture import Stack
from codegen.files.source import Location
from codegen.observe import stacks
from codegen.observe.capture import recording
from codegen.observe.capture.eager import both_branches, run_eagerly, taken_branch
from codegen.observe.capture.watcher import Watcher
from codegen.observe.cases.loading import Subject
from codegen.observe.cases.programs import Refusal
from codegen.observe.packages import Package
from codegen.process import jobs
from codegen.process.accelerators import explained


class CaseSummary(NamedTuple):
    """The first message: what the command needs to know of a Subject."""

    module: str = ""
    location: Location | None = None
    strict: bool = False


class Inside(NamedTuple):
    """A message: the model has entered this op, or with no name has left it."""

    op: str = ""
    stack: Stack = ()


class Ran(NamedTuple):
    """A message: the model has returned or raised. An Origin for its process follows."""

    failure: Finding | None
    backward_failure: str
    refusals: list[Refusal]
    has_cond: bool


def watch(
    folder: str, package: Package | None, branching: Collection[str], subject: Subject
) -> None:
    """Runs the case eagerly, writes its captures to `folder`, and waits for the command.

    The captures describe the ops as they are once `package` is imported. The functions in
    `branching` are captured as ops too.
    """
    connection, outbox = jobs.connection(), recording.Outbox(folder)
    connection.send(CaseSummary(subject.module, subject.location, subject.strict))

    def on_enter(op: str, stack: Stack) -> None:
        connection.send(Inside(op, stack))

    watcher = Watcher(folder, outbox.put, on_enter, subject.model, branching)
    conditions = []

    def on_cond(*args: Any) -> Any:
        conditions.append(args[0])
        return taken_branch(*args)

    error, backward_failure = run_eagerly(subject, watcher, on_cond)
    connection.send(
        Ran(
            _failure(subject, error) if error else None,
            backward_failure,
            watcher.refusals,
            bool(conditions),
        )
    )
    if package and not error:
        package.load()
    outbox.put_all(watcher.take().values())
    with recording.snapshot(folder) as origin:
        connection.send(origin)
        connection.recv()


def watch_both_branches(folder: str, package: Package | None, subject: Subject) -> None:
    """Does what `watch` does, but runs both branches of each `torch.cond` and does not wait."""
    outbox = recording.Outbox(folder)
    watcher = Watcher(folder, outbox.put, model=subject.model)
    run_eagerly(subject, watcher, both_branches)
    if package:
        package.load()
    outbox.put_all(watcher.take().values())


def _failure(subject: Subject, error: BaseException) -> Finding:
    stack = stacks.of_error(error)
    where = stacks.blamed(stack, in_forward=False) or subject.location
    failure = rule("model-failed").finding(where, detail=f"raises {explained(error)}")
    return replace(failure, stack=stack)
