"""The entry point: chooses a command, and turns errors into messages and exit codes."""

import importlib
import io
import os
import sys
from collections.abc import Sequence

from codegen.cli.commands import COMMANDS
from codegen.cli.terminal import report_error
from codegen.files.errors import FakegenError


def main(argv: Sequence[str] | None = None) -> int:
    """0: done, or clean. 1: findings remain. 2: bad usage or input."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    command = arguments.pop(0) if arguments and arguments[0] in COMMANDS else "generate"
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and stream.errors == "strict":
            stream.reconfigure(errors="backslashreplace")
    try:
        status: int = importlib.import_module(f"codegen.cli.{command}").run(arguments)
        sys.stdout.flush()
        return status
    except FakegenError as error:
        report_error(error)
        return 2
    except KeyboardInterrupt:
        print("fakegen: interrupted", file=sys.stderr)
        return 130
    except OSError as error:
        # Python would fail again on flushing a closed or full stdout at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return 141
        place = f"{error.filename}: " if error.filename else ""
        report_error(FakegenError(f"{place}{error.strerror or error}"))
        return 2
