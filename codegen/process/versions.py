"""The releases of torch whose private API this tool knows."""

import contextlib
import os
import traceback
from collections.abc import Iterator

import torch

from codegen.diagnostics.stacks import first_line
from codegen.files.errors import FakegenError

#: The oldest release, and the newest.
OLDEST, NEWEST = (2, 9), (2, 16)


def mismatch(what: str) -> FakegenError:
    """Returns the error for an unsupported torch. `what` completes "torch VERSION ..."."""
    return FakegenError(
        f"torch {torch.__version__} {what}. torch-fakegen uses private APIs of torch "
        f"{OLDEST[0]}.{OLDEST[1]} to {NEWEST[0]}.{NEWEST[1]}: install one of those, or upgrade torch-fakegen"
    )


@contextlib.contextmanager
def blaming_the_version() -> Iterator[None]:
    """Reports an internal error in the block as a version mismatch, if torch is untested."""
    try:
        yield
    except (FakegenError, OSError):
        raise
    except Exception as error:
        if OLDEST <= tuple(map(int, torch.__version__.split(".")[:2])) <= NEWEST:
            raise
        at = traceback.extract_tb(error.__traceback__)[-1]
        cause = f"{first_line(error)}, at {os.path.basename(at.filename)}:{at.lineno}"
        raise mismatch(f"does not behave as expected ({cause})") from None
