"""Messages on the standard streams."""

import contextlib
import logging
import os
import shutil
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TextIO

from codegen.diagnostics.model import Finding
from codegen.files.errors import FakegenError
from codegen.files.escaping import printable

_CLEAR = "\r\x1b[K"
#: In a log, a step that takes longer than this is named again.
_REMINDER_SECONDS = 30
#: The width of a table that is piped: so wide that each row stays one line.
_PIPED_WIDTH = 1000


def wants_colour(stream: TextIO) -> bool:
    """Whether the stream is a terminal, and neither NO_COLOR nor TERM rules colour out."""
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def say(message: str) -> None:
    """Prints a line on stderr, with unprintable characters escaped."""
    print(printable(message), file=sys.stderr, flush=True)


def report_error(error: FakegenError) -> None:
    """Prints the error on stderr. That of a spec shows each finding at its place."""
    from codegen.diagnostics.errors import SpecError
    from codegen.diagnostics.text import render_text, summary

    if isinstance(error, SpecError):
        sys.stderr.write(render_text(error.findings, wants_colour(sys.stderr)))
        say(f"fakegen: {summary(error.findings)}; nothing was written")
    else:
        say(f"fakegen: error: {error}")


@contextlib.contextmanager
def status_line(first: str, verbose: bool = False) -> Iterator[Callable[[str], None]]:
    """Yields a function that shows progress on stderr. With `verbose`, the log is shown too.

    On a terminal the line overwrites itself, and counts seconds.

    Elsewhere a slow step is named again from time to time. A timer's signal does both, because
    a spinner's thread would not survive a fork.
    """
    is_live = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
    text, since = first, time.monotonic()
    handler, log = logging.StreamHandler(), logging.getLogger("codegen")
    handler.setFormatter(logging.Formatter(f"{_CLEAR if is_live else ''}%(message)s"))
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.DEBUG if verbose else logging.WARNING)

    def draw(*_: object) -> None:
        line = printable(f"{text} ({time.monotonic() - since:.0f} s)")
        line = _CLEAR + line[: shutil.get_terminal_size().columns - 1] if is_live else f"{line}\n"
        if text:
            with contextlib.suppress(OSError):
                os.write(2, line.encode())

    def show(message: str) -> None:
        nonlocal text, since
        text, since = message, time.monotonic()
        signal.setitimer(signal.ITIMER_REAL, period, period)
        if is_live:
            draw()
        elif message:
            say(message)

    period, before = 1 if is_live else _REMINDER_SECONDS, signal.signal(signal.SIGALRM, draw)
    signal.setitimer(signal.ITIMER_REAL, 0.01 if is_live else period, period)
    try:
        yield show
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
        if is_live:
            os.write(2, _CLEAR.encode())


def print_unchecked(lines: Sequence[str]) -> None:
    """Prints the "Not checked" list on stderr, after all that is on stdout."""
    sys.stdout.flush()
    say("\n  ".join(["Not checked:", *lines]))


def print_list(heading: str, lines: Sequence[str]) -> None:
    """Prints the lines below their heading on stderr, if there are any."""
    if lines:
        say("\n  ".join([heading, *lines]))


def print_findings(findings: Iterable[Finding]) -> None:
    """Prints the findings as text on stdout."""
    from codegen.diagnostics.text import render_text

    sys.stdout.write(render_text(findings, wants_colour(sys.stdout)))


def emit_report(
    findings: Sequence[Finding],
    title: str,
    format: str | None,
    out: Path | None,
    unchecked: Sequence[str] = (),
) -> None:
    """Writes the report to `out`, or else to stdout. Without `format`, the file's name decides."""
    from codegen.diagnostics.formats import FORMATS, format_of, save
    from codegen.diagnostics.text import summary

    format = format or format_of(out)
    if out:
        save(FORMATS[format](findings, title, unchecked), out)
        say(f"{title}: {summary(findings)}; the report is {out}")
    elif format == "text":
        print_findings(findings)
        print(printable(f"{title}: {summary(findings)}"))
    else:
        sys.stdout.write(FORMATS[format](findings, title, unchecked))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Prints a table on stdout."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(
        *(Column(h, overflow="fold") for h in headings),
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
    )
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console(
        width=None if sys.stdout.isatty() else _PIPED_WIDTH, force_terminal=wants_colour(sys.stdout)
    )
    with console.capture() as capture:
        console.print(table)
    print("\n".join(line.rstrip() for line in capture.get().splitlines()))
