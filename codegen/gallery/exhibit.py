"""Runs one case through `fix`, and keeps what its page shows."""

import os
import re
import site
import sysconfig
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from codegen.diagnostics.text import render_text
from codegen.files.errors import FakegenError
from codegen.gallery.bank import Listing
from codegen.observe.cases.subjects import CaseFile
from codegen.observe.cases.support import SupportLevel
from codegen.repair.fix import Options, repair
from codegen.repair.proving import TRACING_BACKEND


@dataclass(frozen=True)
class Exhibit:
    """What `fix` did with a case. `level` is what the run showed, not what the case claims."""

    case: Listing
    level: SupportLevel
    findings: str = ""
    rules: tuple[str, ...] = ()
    spec: str = ""
    graph: str = ""
    error: str = ""


def exhibit(case: Listing, timeout: float, _: object = None) -> Exhibit:
    """Runs `fix` on a case in a temporary folder, and returns what its page shows."""
    with tempfile.TemporaryDirectory(prefix="fakegen-") as folder:

        def portable(text: str) -> str:
            return _portable(
                text, [folder, str(case.path.parent), os.path.abspath(case.path.parent)]
            )

        job = Options(
            Path(folder, "ops.yaml"), Path(folder, "gen"), timeout=timeout, backend=TRACING_BACKEND
        )
        try:
            if case.error:
                raise FakegenError(case.error)
            result = repair(
                CaseFile(str(case.path), case_name=case.name, seed=0), job, lambda _: None
            )
        except Exception as error:  # whatever goes wrong costs only this page
            last = str(error).strip().splitlines()[-1]
            return Exhibit(case, SupportLevel.NOT_SUPPORTED_YET, error=portable(last))
        # `fix` adds findings of its own, such as an op that it found no rule for.
        seen = {(finding.rule, finding.op) for finding in result.found}
        findings = result.found + [f for f in result.remaining if (f.rule, f.op) not in seen]
        failure = next((finding.message for finding in result.remaining if finding.fails), "")
        level = SupportLevel.SUPPORTED_AFTER_FIX if result.changes else SupportLevel.SUPPORTED
        graph = re.sub(
            r"(?m)^ *#.*\n|^ *\n|;  [\w =]+ = None$|\w+__check_\w+ = ", "", result.proof.graph
        )
        return Exhibit(
            case,
            SupportLevel.NOT_SUPPORTED_YET if failure else level,
            portable(render_text(replace(finding, stack=()) for finding in findings)),
            tuple(dict.fromkeys(finding.rule.name for finding in findings)),
            job.out.read_text(encoding="utf-8") if result.changes else "",
            "" if failure else portable(graph),
            portable(failure.partition("\n")[0]),
        )


def _portable(text: str, folders: list[str]) -> str:
    """Returns `text` without the paths and addresses that differ between machines or runs."""
    roots = [*folders, *site.getsitepackages(), sysconfig.get_path("stdlib"), os.getcwd()]
    roots += [os.path.relpath(root) for root in folders]
    for root in sorted(set(roots) - {".", os.sep}, key=len, reverse=True):
        text = re.sub(rf"(?<![\w/]){re.escape(os.path.join(root, ''))}", "", text)
    return re.sub(r"\b0x[0-9a-f]{6,}\b", "0x...", text)
