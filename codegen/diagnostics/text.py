"""Findings as a compiler prints them."""

from collections import Counter
from collections.abc import Iterable, Iterator

from codegen.diagnostics.model import Finding, Level
from codegen.files.escaping import printable
from codegen.files.source import Location

_COLOURS = {Level.ERROR: "1;31", Level.WARNING: "1;33", Level.NOTE: "1;36", Level.NONE: "2"}
_WIDTH = 160


def render_text(findings: Iterable[Finding], colour: bool = False) -> str:
    """Returns the findings as a compiler prints errors, each with its source line and hint."""
    return "".join(line + "\n" for finding in findings for line in _lines(finding, colour))


def summary(findings: Iterable[Finding]) -> str:
    """Returns the count of findings at each level, such as `2 errors, 1 warning`."""
    counts = Counter("suppressed" if f.suppressed is not None else f.level.value for f in findings)
    parts = [
        f"{counts[word]} {word}{'s' if counts[word] > 1 and word != 'suppressed' else ''}"
        for word in ("error", "warning", "note", "suppressed")
        if counts[word]
    ]
    return ", ".join(parts) or "no findings"


def _lines(finding: Finding, colour: bool) -> Iterator[str]:
    def paint(code: str, text: str) -> str:
        return f"\x1b[{code}m{printable(text)}\x1b[0m" if colour else printable(text)

    suppressed = finding.suppressed is not None
    label = f"{'suppressed' if suppressed else finding.level.value}[{finding.rule.name}]"
    code = _COLOURS[Level.NONE if suppressed else finding.level]
    place = paint("1", f"{finding.location}: ") if finding.location else ""
    repeats = f" ({finding.count} times)" if finding.count > 1 else ""
    yield f"{place}{paint(code, label)}: {_indented(finding.message)}{repeats}"
    hint = finding.hint
    if finding.location and finding.location.text.strip():
        line, marker = _excerpt(finding.location)
        if hint and not finding.rule.next_step and "\n" not in hint:
            marker, hint = f"{marker} {hint}", ""
        yield f"    {line}"
        yield f"    {paint(code, marker)}"
    if finding.comparison:
        rows = [("", "real", "fake"), *finding.comparison]
        first, second = (max(len(row[column]) for row in rows) for column in (0, 1))
        yield from (printable(f"    {a:{first}}  {b:{second}}  {c}") for a, b, c in rows)
    for name, value in finding.details:
        yield f"    {printable(name)}: {_indented(value)}"
    for what, location in finding.related:
        yield printable(f"    {what} at {location}: {location.text.strip()[:_WIDTH]}")
    if len(finding.stack) > 1 or any(frame.locals for frame in finding.stack):
        for frame in finding.stack:
            where = frame.location
            yield printable(f"    in {frame.function} at {where}: {where.text.strip()[:_WIDTH]}")
            yield from (f"        {_indented(f'{n} = {v}')}" for n, v in frame.locals)
    if suppressed:
        yield f"    xfail: {_indented(finding.suppressed or '')}"
    elif hint:
        topic = f" (fakegen explain {finding.rule.id})" if finding.rule.next_step else ""
        head, newline, tail = _indented(hint).partition("\n")
        yield f"    {paint('1', 'next')}{topic}: {head}{newline}{tail}"


def _indented(text: str) -> str:
    return printable(text).replace("\n", "\n        ")


def _excerpt(location: Location) -> tuple[str, str]:
    """The source line, cut to a window around the place, and the marker to print under it."""
    text, column = location.text.replace("\t", " "), location.column - 1
    start = max(min(len(text) - len(text.lstrip()), column), column - _WIDTH // 2)
    before = printable(text[start:column])
    marker = " " * len(before) + "^" * max(1, min(location.length, _WIDTH // 2))
    return before + printable(text[column : start + _WIDTH]), marker
