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
    """Suppresses the findings that an earlier JSON report already has.

    A finding matches by its rule, the names in its message, and its op or else its source line.
    A wrong fake must also differ in the same way, so another difference is a new finding.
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
        """Returns the findings, with those suppressed that the baseline has.

        One that it has in part gets a detail for each new difference.
        """
        return [self._judged(finding) for finding in findings]

    def _judged(self, finding: Finding) -> Finding:
        line = finding.location.text if finding.location else ""
        known = self._known.get(_key(finding.rule.name, finding.message, finding.op or line))
        if known is None:
            return finding
        if _is_covered(finding, known):
            return replace(finding, suppressed=finding.suppressed or "it is in the baseline")
        new = [f"{way}, as for {call}" for way, call in finding.differences if way not in known]
        if not new:
            return finding
        return replace(finding, details=(*finding.details, ("not in the baseline", "\n".join(new))))


def _is_covered(finding: Finding, known: set[str]) -> bool:
    """Whether the `known` differences include all of the finding's."""
    properties = {row[0] for row in finding.comparison}
    if not finding.differences:
        return properties <= {each.partition(":")[0] for each in known}
    ways = {way for way, _ in finding.differences}
    return ways <= known or (properties or {""}) <= known
