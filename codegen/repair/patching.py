"""Offers edits to the user's own code as a patch, after `fix` has been tried on an edited copy."""

import difflib
import io
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from codegen.diagnostics.model import Finding
from codegen.evidence.history import history_path
from codegen.files.errors import FakegenError
from codegen.observe.cases.subjects import CaseFile
from codegen.observe.trace import reference
from codegen.observe.trace.edits import Edit
from codegen.process import jobs
from codegen.repair.fix import Options, Repair, repair
from codegen.repair.hosting import hosted
from codegen.repair.schedule import Progress

#: One edit may uncover the need for another. Each round is a whole `fix`.
_ROUNDS = 4


class Patch(NamedTuple):
    """A unified diff, whose paths start at `folder`."""

    diff: bytes
    folder: str
    #: The errors that are left with it applied.
    remaining: Sequence[Finding]


def patch_for(case: CaseFile, job: Options, outcome: Repair, progress: Progress) -> Patch | None:
    """Returns the edits with which `fix` gets further than it did in `outcome`, or None.

    The edited model must compute what the original does.
    """
    copies, errors = dict[str, bytes](), _errors(outcome)
    best: Patch | None = None
    tried = case
    for _ in range(_ROUNDS):
        edits = [edit for finding, edit in outcome.scanned.edits]
        if not outcome.failed or (edited := _edited(copies, edits)) == copies:
            break
        copies = edited
        progress("trying an edit on a copy")
        try:
            edited_case = replace(case, copies=tuple(copies.items()))
            outcome = _trial(edited_case, job, progress)
        except FakegenError:  # the copy does not import
            break
        if len(left := _errors(outcome)) < len(best.remaining if best else errors):
            best, tried = Patch(*_diff(copies), left), edited_case
    return best if best and _computes_the_same(case, tried, job) else None


def _computes_the_same(case: CaseFile, edited: CaseFile, job: Options) -> bool:
    """Returns whether the edited model has each eager value that the case has on every load."""
    wanted, found = _checksums(case, job), _checksums(edited, job)
    if not (wanted and found):
        return False
    differing = [name for name in wanted if found.get(name) != wanted[name]]
    again = _checksums(case, job) if differing else {}
    return all(name in again and again[name] != wanted[name] for name in differing)


def _checksums(case: CaseFile, job: Options) -> dict[str, object]:
    """Loads the case with a fixed seed, and returns the checksums of its values, if it runs."""
    with hosted(replace(case, seed=0), job.timeout, job.name) as run:
        ((_, found),) = jobs.in_parallel(run.origin, [reference.checksums], run.slow_seconds)
    return {} if isinstance(found, jobs.Died) else found


def _errors(outcome: Repair) -> list[Finding]:
    return [finding for finding in outcome.remaining if finding.fails]


def _edited(copies: Mapping[str, bytes], edits: Sequence[Edit]) -> dict[str, bytes]:
    """Returns `copies`, which maps paths to edited contents, with these edits made too."""
    by_file: dict[str, list[Edit]] = {}
    for edit in dict.fromkeys(edits):
        by_file.setdefault(os.path.abspath(edit.location.path), []).append(edit)
    edited = dict(copies)
    for path in filter(os.path.isfile, by_file):
        # LibCST takes a second to import, and most runs have nothing to edit.
        from codegen.repair.rewriting import rewritten

        old = copies.get(path) or Path(path).read_bytes()
        if (new := rewritten(old, by_file[path])) != old:
            edited[path] = new
    return edited


def _trial(case: CaseFile, job: Options, progress: Progress) -> Repair:
    """Runs `fix` on a copy of the spec, so that nothing of the user's changes."""
    with tempfile.TemporaryDirectory(prefix="fakegen-") as folder:
        spec = Path(folder, "ops.yaml")
        for own, copy in ((job.out, spec), (history_path(job.out), history_path(spec))):
            if own.exists():
                shutil.copyfile(own, copy)
        trial = replace(job, out=spec, install_dir=Path(folder, "gen"), onnx=None)
        return repair(case, trial, progress)


def _diff(copies: Mapping[str, bytes]) -> tuple[bytes, str]:
    """Returns the diff, and the nearest folder, from this one up, that holds all of its files."""
    folder, lines = os.path.commonpath([os.getcwd(), *map(os.path.dirname, copies)]), list[bytes]()
    for path, new in sorted(copies.items()):
        name = os.fsencode(os.path.relpath(path, folder))
        before, after = (io.BytesIO(each).readlines() for each in (Path(path).read_bytes(), new))
        name += b"\t" if b" " in name else b""  # a tab ends a name that has a space
        lines += difflib.diff_bytes(difflib.unified_diff, before, after, b"a/" + name, b"b/" + name)
    ending = b"\n\\ No newline at end of file\n"
    return b"".join(line if line.endswith(b"\n") else line + ending for line in lines), folder
