"""An earlier report, whose findings no longer fail a run."""

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from codegen.diagnostics.model import Finding
from codegen.files.errors import FakegenError
from codegen.files.source import Source


def _key(rule: str, message: str, subject: str) -> tuple[str, ...]:
    return (rule, subject.strip(), *re.findall(r"`\w+`", message))


class Baseline:
    """A finding is known by its rule, the names in its message, and its op or else its line."""

    def __init__(self, path: Path | None) -> None:
        try:
            found = json.loads(Source.read(path).text)["findings"] if path else []
            self._known = {
                _key(f["rule"], f["message"], f["op"] or (f["location"] or {}).get("text", ""))
                for f in found
            }
        except (ValueError, TypeError, KeyError, AttributeError):
            raise FakegenError(f"{path} is not a report from `--format json`") from None

    def apply(self, findings: Iterable[Finding]) -> list[Finding]:
        def is_known(finding: Finding) -> bool:
            line = finding.location.text if finding.location else ""
            return _key(finding.rule.name, finding.message, finding.op or line) in self._known

        return [
            replace(f, suppressed=f.suppressed or "it is in the baseline") if is_known(f) else f
            for f in findings
        ]
