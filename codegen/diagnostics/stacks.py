"""Python and C++ stacks as frames."""

import dis
import itertools
import linecache
import re
from types import FrameType

from codegen.diagnostics.model import Frame
from codegen.files.errors import FakegenError
from codegen.files.source import Location


def place(filename: str, line: int, start: int | None = None, end: int | None = None) -> Location:
    """Returns the location of a span in one line of a Python file.

    `start` and `end` count bytes, as Python's positions do. They default to the whole line.
    """
    text = linecache.getline(filename, line).rstrip()
    raw = text.encode("utf-8", "replace")
    indent = len(text) - len(text.lstrip())
    first = indent if start is None else len(raw[:start].decode(errors="ignore"))
    last = len(text) if end is None else len(raw[:end].decode(errors="ignore"))
    return Location(filename, max(line, 1), first + 1, max(last - first, 1), text)


def frame_at(frame: FrameType, instruction: int | None = None, line: int | None = None) -> Frame:
    """Returns the Frame for a Python frame, at its current instruction unless one is given."""
    code, line = frame.f_code, line or frame.f_lineno or 1
    start = end = None
    if hasattr(code, "co_positions"):
        index = max(frame.f_lasti if instruction is None else instruction, 0) // 2
        first, last, start, end = next(itertools.islice(code.co_positions(), index, None))
        if first != line:
            start = None
        if not first == last == line:
            end = None
    function = getattr(code, "co_qualname", code.co_name)
    return Frame(place(code.co_filename, line, start, end), function)


def python_stack(frame: FrameType | None) -> tuple[Frame, ...]:
    """Returns `frame` and its callers, innermost first."""
    frames = []
    while frame is not None:
        frames.append(frame_at(frame))
        frame = frame.f_back
    return tuple(frames)


def cpp_stack() -> tuple[Frame, ...]:
    """The native frames of this thread. A frame's path is its library."""
    import torch

    capture = getattr(torch._C, "_get_cpp_backtrace", None)
    if capture is None:
        raise FakegenError(f"torch {torch.__version__} cannot give a C++ stack")
    frames = []
    for line in capture(0, 32).splitlines():
        found = re.match(r"frame #\d+: (.*?)(?: \(0x\w+ in (.*)\))?$", line)
        if found or line.strip():
            function, library = found.groups() if found else (line.strip(), None)
            frames.append(Frame(Location(library or "unknown"), function))
    return tuple(frames)


def is_raised_on_purpose(error: BaseException) -> bool:
    """Whether a `raise` or an `assert` statement made the error, as in `torch._check`."""
    step = error.__traceback__
    while step and step.tb_next:
        step = step.tb_next
    return bool(step and dis.opname[step.tb_frame.f_code.co_code[step.tb_lasti]] == "RAISE_VARARGS")


def first_line(error: BaseException) -> str:
    """The error's class, and the first line of its message."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:400]}" if lines else type(error).__name__
