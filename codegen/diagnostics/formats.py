"""The report formats, by name."""

import gzip
import json
import linecache
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from codegen import __version__
from codegen.diagnostics.model import Finding
from codegen.diagnostics.sarif import render_runs
from codegen.diagnostics.text import render_text, summary
from codegen.files import disk
from codegen.files.resources import resource
from codegen.files.source import Location


def _text(findings: Sequence[Finding], title: str, unchecked: Sequence[str]) -> str:
    return f"{render_text(findings)}{title}: {summary(findings)}\n"


def _sarif(findings: Sequence[Finding], title: str, unchecked: Sequence[str]) -> str:
    return render_runs([("fakegen", __version__, findings)], title, unchecked)


def _json(findings: Sequence[Finding], title: str, unchecked: Sequence[str]) -> str:
    entries = [
        asdict(finding)
        | {"rule": finding.rule.name, "id": finding.rule.id, "level": finding.level.value}
        | {"details": dict(finding.details), "differences": dict(finding.differences)}
        | {"comparison": [dict(zip(("property", "real", "fake"), r)) for r in finding.comparison]}
        for finding in findings
    ]
    successful = not any(finding.fails for finding in findings)
    report = {"version": 1, "subject": title, "successful": successful, "findings": entries}
    return json.dumps(report | {"unchecked": list(unchecked)}, indent=2) + "\n"


def _excerpt(location: Location) -> list[tuple[int, str]]:
    """The line, and its neighbours if the file still has them."""
    numbers = range(max(location.line - 2, 1), location.line + 3)
    lines = {n: linecache.getline(location.path, n) for n in numbers}
    if lines[location.line].rstrip() != location.text.rstrip():
        return [(location.line, location.text)]
    return [(number, text.rstrip()) for number, text in lines.items() if text]


def _html(findings: Sequence[Finding], title: str, unchecked: Sequence[str]) -> str:
    from codegen.files.templates import environment

    page = environment(resource("templates")).get_template("report/report.html.jinja")
    return page.render(
        findings=findings,
        title=title,
        summary=summary(findings),
        excerpt=_excerpt,
        unchecked=unchecked,
    )


#: Each takes the findings, a title, and what was not checked. As text, that goes to stderr instead.
FORMATS: Mapping[str, Callable[[Sequence[Finding], str, Sequence[str]], str]] = {
    "text": _text,
    "sarif": _sarif,
    "html": _html,
    "json": _json,
}


def format_of(path: Path | None) -> str:
    """The format that a file's name suggests."""
    suffixes = [suffix[1:].lower() for suffix in path.suffixes] if path else []
    return next((suffix for suffix in suffixes[-2:] if suffix in FORMATS), "text")


def save(text: str, path: Path, compress: bool = False) -> None:
    """Writes a report as UTF-8, gzipped if `compress` is set or the name ends in `.gz`."""
    content = text.encode("utf-8", "backslashreplace")
    compress = compress or path.suffix == ".gz"
    disk.write_users_file(path, gzip.compress(content, mtime=0) if compress else content)
