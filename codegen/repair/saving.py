"""Saves each op's entry as soon as it is known, so that a run that is killed loses only one."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from codegen.evidence.history import update_history
from codegen.examine.report import OpReport
from codegen.repair.reconcile import Change
from codegen.spec.merge import merge_into


class Result(NamedTuple):
    report: OpReport
    change: Change
    imports: Sequence[str] = ()
    seal: str = ""


class Saver:
    def __init__(self, spec: Path) -> None:
        self._spec, self._added = spec, set[str]()

    def save(self, result: Result, order: Sequence[str]) -> None:
        """New entries stand as their ops do in `order`, whichever is finished first."""
        change = result.change
        if change.entry or result.imports:
            later = order[order.index(change.op) + 1 :] if change.op in order else ()
            entries = [change.entry] if change.entry else []
            merge_into(self._spec, entries, result.imports, above=self._added.intersection(later))
        if change.is_new:
            self._added.add(change.op)
        if change.history:
            update_history(
                self._spec, dict([change.history]), {change.op: result.seal} if result.seal else {}
            )
