"""An earlier report, whose findings no longer fail a run."""

import json
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from codegen.diagnostics.model import Finding
from codegen.files.errors import FakegenError
from codegen.files.source import Source


class Baseline:
    """A finding is known by its rule and its op, or with no op by the text of its line."""

    def __init__(self, path: Path | None) -> None:
        try:
            found = json.loads(Source.read(path).text)["findings"] if path else []
            self._known = {
                (f["rule"], f["op"] or (f["location"] or {}).get("text", "").strip()) for f in found
            }
        except (ValueError, TypeError, KeyError, AttributeError):
            raise FakegenError(f"{path} is not a report from `--format json`") from None

    def apply(self, findings: Iterable[Finding]) -> list[Finding]:
        def is_known(finding: Finding) -> bool:
            line = finding.location.text.strip() if finding.location else ""
            return (finding.rule.name, finding.op or line) in self._known

        return [
            replace(f, suppressed=f.suppressed or "it is in the baseline") if is_known(f) else f
            for f in findings
        ]
