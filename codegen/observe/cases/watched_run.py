"""The job that runs a case eagerly, and captures its ops."""

from dataclasses import replace
from typing import NamedTuple

from codegen.diagnostics.catalog import rule
from codegen.diagnostics.model import Finding
from codegen.evidence.capture import Stack
from codegen.files.source import Location
from codegen.observe import stacks
from codegen.observe.capture import recording
from codegen.observe.capture.eager import run_eagerly
from codegen.observe.capture.watcher import Watcher
from codegen.observe.cases.loading import Subject
from codegen.observe.cases.programs import Refusal
from codegen.observe.packages import Package
from codegen.process import jobs
from codegen.process.accelerators import explained


class Case(NamedTuple):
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


def watch(folder: str, package: Package | None, subject: Subject) -> None:
    """Leaves the captures in `folder`, as they are once `package` is imported, and then waits."""
    connection, outbox = jobs.connection(), recording.Outbox(folder)
    connection.send(Case(subject.module, subject.location, subject.strict))
    watcher = Watcher(folder, outbox.put, lambda *at: connection.send(Inside(*at)), subject.model)
    error, backward_failure = run_eagerly(subject, watcher)
    connection.send(
        Ran(_failure(subject, error) if error else None, backward_failure, watcher.refusals)
    )
    if package and not error:
        package.load()
    outbox.put_all(watcher.take().values())
    with recording.snapshot(folder) as origin:
        connection.send(origin)
        connection.recv()


def _failure(subject: Subject, error: BaseException) -> Finding:
    stack = stacks.of_error(error)
    where = stacks.blamed(stack, in_forward=False) or subject.location
    failure = rule("model-failed").finding(where, detail=f"raises {explained(error)}")
    return replace(failure, stack=stack)
