"""Keeps what the user's code and torch print out of the tool's results."""

import contextlib
import io
import logging
import os
import sys
import warnings
from collections.abc import Iterator


def flush() -> None:
    """Flushes stdout and stderr, even if the user's code has closed or replaced them."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            stream.flush()


def print_to_stderr() -> None:
    """Sends this process's stdout to stderr."""
    os.dup2(2, 1)


def silence() -> None:
    """Discards all that this process prints from now on."""
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(null, descriptor)
    sys.stdout = sys.stderr = open(null, "w")
    warnings.simplefilter("ignore")


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Turns logging and `sys.stderr` off: torch logs a failed trace at length."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
