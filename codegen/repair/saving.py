"""Saves each op's entry as soon as it is known, so that a run that is killed loses only one."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from codegen.evidence import probes
from codegen.evidence.capture import Capture
from codegen.evidence.history import History, read_history, update_history
from codegen.examine.report import OpReport
from codegen.examine.task import Task
from codegen.files import disk
from codegen.files.source import Source
from codegen.repair.reconcile import Change
from codegen.spec.merge import entry_text, merge_into, open_spec
from codegen.spec.model import Shim, Spec


class Result(NamedTuple):
    """One examined op: what was asked, what was found, and what that does to the spec."""

    task: Task
    report: OpReport
    change: Change


class SpecFile:
    """The spec that a command merges into, which other runs and an editor may change meanwhile."""

    def __init__(self, path: Path) -> None:
        """Raises FakegenError if the spec cannot be read or written."""
        self.path, self.has_changed = path, False
        self._added = set[str]()
        #: By op: its entry and its calls, as this run has last read or written them.
        self._seen: dict[str, object] = {}
        self.read()
        disk.check_writable(path)

    def read(self) -> tuple[Source, Spec, History]:
        """Returns the spec's text, its model and its saved calls, as they are on disk now."""
        return *open_spec(self.path), read_history(self.path)

    def informed(self, tasks: Sequence[Task]) -> list[Task]:
        """Returns each task with its op's entry as it is now, and the calls behind that."""
        source, spec, history = self.read()
        informed = []
        for task in tasks:
            known = spec.find(task.capture.name)
            earlier = history.get(str(task.capture.schema), ()) if known and known.inferred else ()
            text = entry_text(source, known) if known else ""
            informed.append(replace(task, known=known, known_text=text, earlier=earlier))
            self._seen[task.capture.name] = _state_of(task, source, spec, history)
        return informed

    def save(self, result: Result, imports: Sequence[str], order: Sequence[str]) -> bool:
        """Writes the op's entry, imports and calls, and returns True.

        Returns False, and writes nothing, if the op's entry has changed since it was read.

        New entries stand as their ops do in `order`, whichever is finished first.
        """
        task, change = result.task, result.change
        if not (change.entry or change.history or imports):
            return True
        with disk.locked(self.path.resolve().parent):
            if self._seen[change.op] != _state_of(task, *self.read()):
                return False
            # If the run is killed between the two, calls without their rule do no harm.
            if change.history:
                update_history(self.path, dict([change.history]))
            later = self._added.intersection(order[order.index(change.op) + 1 :])
            entries = [change.entry] if change.entry else []
            self.has_changed |= merge_into(self.path, entries, imports, above=later)
            self._seen[change.op] = _state_of(task, *self.read())
        if change.is_new:
            self._added.add(change.op)
        return True

    def keep_calls(self, capture: Capture) -> None:
        """Saves the kinds of call that are new, of an op that needs no entry. `audit` can use them."""
        schema = str(capture.schema)
        with disk.locked(self.path.resolve().parent):
            known = read_history(self.path).get(schema, ())
            outlines = [probes.outline(probe.arguments) for probe, _ in known]
            new = [t for t in capture.observed if probes.outline(t[0].arguments) not in outlines]
            update_history(self.path, {schema: [*known, *new]} if new else {})

    def finish(self, shims: Sequence[Shim] = ()) -> None:
        """Adds the shims. The spec exists afterwards, even if no op needed an entry."""
        self.has_changed |= merge_into(self.path, [], [], shims)


def _state_of(task: Task, source: Source, spec: Spec, history: History) -> object:
    known = spec.find(task.capture.name)
    return known and entry_text(source, known), history.get(str(task.capture.schema))
