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
    """Knows a finding by its rule, the names in its message, and its op or else its line.

    Of a wrong fake it also knows how that is wrong, so that another difference is a new finding.
    """

    def __init__(self, path: Path | None) -> None:
        #: By key, the differences. A bare property stands for any difference in it.
        self._known: dict[tuple[str, ...], set[str]] = {}
        try:
            for f in json.loads(Source.read(path).text)["findings"] if path else []:
                subject = f["op"] or (f["location"] or {}).get("text", "")
                properties = [row["property"] for row in f["comparison"]] or [""]
                known = self._known.setdefault(_key(f["rule"], f["message"], subject), set())
                known.update(f.get("differences") or properties)
        except (ValueError, TypeError, KeyError, AttributeError):
            raise FakegenError(f"{path} is not a report from `--format json`") from None

    def apply(self, findings: Iterable[Finding]) -> list[Finding]:
        """The findings, with those suppressed that the baseline has."""
        reason = "it is in the baseline"
        return [
            replace(f, suppressed=f.suppressed or reason) if self._has(f) else f for f in findings
        ]

    def _has(self, finding: Finding) -> bool:
        line = finding.location.text if finding.location else ""
        known = self._known.get(_key(finding.rule.name, finding.message, finding.op or line))
        if known is None:
            return False
        properties = {row[0] for row in finding.comparison}
        if not finding.differences:
            return properties <= {each.partition(":")[0] for each in known}
        return set(finding.differences) <= known or (properties or {""}) <= known
