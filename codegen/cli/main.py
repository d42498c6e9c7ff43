"""The entry point: chooses a command, and turns errors into messages and exit codes."""

import contextlib
import importlib
import io
import os
import sys
from collections.abc import Sequence

from codegen.cli.commands import COMMANDS
from codegen.cli.terminal import report_error
from codegen.files.errors import FakegenError


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command, and returns its exit status.

    That is 0 if it is done or clean, 1 if findings remain, and 2 for bad usage or input.
    """
    _prepare_streams()
    try:
        try:
            return _run(list(sys.argv[1:] if argv is None else argv))
        finally:
            # Also when argparse exits: Python's own flush would print an error and exit 120.
            sys.stdout.flush()
    except BrokenPipeError:
        return 141
    except KeyboardInterrupt:
        with contextlib.suppress(OSError):
            print("fakegen: interrupted", file=sys.stderr)
        return 130
    except FakegenError as error:
        return _fail(error)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        return _fail(FakegenError(f"{place}{error.strerror or error}"))
    finally:
        _drop_unwritable_output()


def _run(arguments: list[str]) -> int:
    command = arguments.pop(0) if arguments and arguments[0] in COMMANDS else "generate"
    status: int = importlib.import_module(f"codegen.cli.{command}").run(arguments)
    return status


def _fail(error: FakegenError) -> int:
    with contextlib.suppress(OSError):
        report_error(error)
    return 2


def _prepare_streams() -> None:
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None:  # the process was started with it closed
            setattr(sys, name, open(os.devnull, "w", encoding="utf-8", errors="replace"))
        elif isinstance(stream, io.TextIOWrapper) and stream.errors == "strict":
            stream.reconfigure(errors="backslashreplace")


def _drop_unwritable_output() -> None:
    """Points a closed or full stream at /dev/null, or Python would fail to flush it at exit."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
