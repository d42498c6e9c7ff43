"""Which lines of a stack are the user's own."""

import functools
import importlib.util
import os
import site
import sys
import sysconfig
import traceback
from collections.abc import Callable, Collection, Iterable
from types import FrameType
from typing import Any

from codegen.diagnostics.model import Frame
from codegen.diagnostics.stacks import frame_at, place
from codegen.files.resources import PACKAGE
from codegen.files.source import Location

_STANDARD = os.path.join(sysconfig.get_path("stdlib"), "")
_INSTALLED = tuple(
    os.path.join(p, "") for p in (*site.getsitepackages(), site.getusersitepackages())
)
#: Found by import, because a source build of torch is in no site-packages.
_LIBRARIES = tuple(
    os.path.join(folder, "")
    for name in ("torch", "functorch", "numpy", "triton", "_pytest", "pluggy", "sympy")
    for folder in getattr(importlib.util.find_spec(name), "submodule_search_locations", ())
)
_EXAMPLES = (f"{os.sep}db{os.sep}examples{os.sep}", f"{os.sep}gallery{os.sep}examples{os.sep}")


@functools.cache
def is_machinery(filename: str) -> bool:
    """Python, torch, this tool or its generated code: nothing that a finding should point at."""
    if any(part in filename for part in _EXAMPLES):
        return False
    if filename.startswith(("<frozen", "<eval_with_key", *_LIBRARIES, os.path.join(PACKAGE, ""))):
        return True
    is_standard = filename.startswith(_STANDARD) and not filename.startswith(_INSTALLED)
    return is_standard or is_generated(filename)


def is_generated(filename: str) -> bool:
    """Whether the file is a module of a generated package."""
    folder, name = os.path.split(filename)
    markers = ("_registration.py", "_entry.py", "_errors.py")
    return name.startswith("_") and all(os.path.exists(os.path.join(folder, m)) for m in markers)


@functools.cache
def _has_packages(folder: str) -> bool:
    """Whether pip has installed into the folder, as with `--target`."""
    return os.path.isdir(folder) and any(n.endswith(".dist-info") for n in os.listdir(folder))


def is_users(filename: str) -> bool:
    """Whether the file is the user's own, and so theirs to edit."""
    is_example = any(part in filename for part in _EXAMPLES)
    # A library that generates code names the file for its own module, as in `package.layer_x.py`.
    is_libraries = filename.startswith(_INSTALLED) or f"{os.sep}site-packages{os.sep}" in filename
    around = (p for p in sys.path if p != os.getcwd() and filename.startswith(os.path.join(p, "")))
    is_libraries |= any(map(_has_packages, filter(None, around)))
    is_libraries |= os.path.basename(filename).count(".") > 2
    return not is_machinery(filename) and (is_example or not is_libraries)


def _is_shown(frame: FrameType) -> bool:
    """torch wraps the model in a lambda that it compiles from a string."""
    place = (frame.f_code.co_filename, frame.f_code.co_name)
    return not is_machinery(place[0]) and place != ("<string>", "<lambda>")


def live_frames() -> list[FrameType]:
    """Innermost first, down to where this tool called the user's code."""
    frames: list[FrameType] = []
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name == "run_users_code":
            break
        if _is_shown(frame):
            frames.append(frame)
    return frames


def run_users_code(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Marks the bottom of the stacks that findings show."""
    return function(*args, **kwargs)


def capture() -> tuple[Frame, ...]:
    return tuple(frame_at(frame) for frame in live_frames()[:30])


def of_error(error: BaseException) -> tuple[Frame, ...]:
    found: list[Frame] = []
    entry = error.__traceback__
    while entry is not None:
        if _is_shown(entry.tb_frame):
            found.insert(0, frame_at(entry.tb_frame, entry.tb_lasti, entry.tb_lineno))
        entry = entry.tb_next
    return tuple(found) or from_summaries(getattr(error, "real_stack", None) or ())


def is_users_error(error: BaseException) -> bool:
    """Whether it was raised below `run_users_code`, and so not by this tool."""
    return any(s.name == "run_users_code" for s in traceback.extract_tb(error.__traceback__))


def from_summaries(summaries: Iterable[traceback.FrameSummary]) -> tuple[Frame, ...]:
    kept = [s for s in summaries if not is_machinery(s.filename)]
    return tuple(Frame(place(s.filename, s.lineno or 1), s.name) for s in reversed(kept))


def blamed(stack: Collection[Frame], in_forward: bool = True) -> Location | None:
    """The user's innermost line; for an op, the one in a `forward` that leads to it."""
    own = [frame for frame in stack if is_users(frame.location.path)]
    forwards = [frame for frame in own if "forward" in frame.function.split(".") and in_forward]
    return next((frame.location for frame in (*forwards, *own, *stack)), None)
