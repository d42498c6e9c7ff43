"""Messages on the standard streams."""

import os
import sys
from typing import TextIO

from codegen.files.errors import FakegenError
from codegen.files.escaping import printable


def wants_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def say(message: str) -> None:
    """Progress, on stderr."""
    print(printable(message), file=sys.stderr, flush=True)


def report_error(error: FakegenError) -> None:
    from codegen.diagnostics.errors import SpecError
    from codegen.diagnostics.text import render_text, summary

    if isinstance(error, SpecError):
        sys.stderr.write(render_text(error.findings, wants_colour(sys.stderr)))
        say(f"fakegen: {summary(error.findings)}; nothing was written")
    else:
        say(f"fakegen: error: {error}")
