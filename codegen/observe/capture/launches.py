"""Recognises the launch of a Triton kernel among the calls of a running program."""

import sys
import traceback
from types import FrameType

from codegen.observe import stacks
from codegen.observe.simulated import triton_kernels

#: The module and the name of each function that launches.
_LAUNCHES = {
    ("triton.runtime.jit", "run"),
    ("triton.runtime.interpreter", "run"),
    ("triton.compiler.compiler", "runner"),
    (triton_kernels.__name__, triton_kernels.run.__name__),
}
_NAMES = {name for _, name in _LAUNCHES}


def is_launch(frame: FrameType) -> bool:
    """Returns whether the frame launches a kernel for the user's code, and not for torch."""
    name = frame.f_code.co_name
    if name not in _NAMES or (_module(frame), name) not in _LAUNCHES:
        return False
    outer = (each for each, _ in traceback.walk_stack(frame.f_back))
    caller = next((each for each in outer if not _module(each).startswith("triton.")), frame)
    return not (frame.f_locals.get("warmup") or stacks.is_machinery(caller.f_code.co_filename))


def is_kernel(value: object) -> bool:
    """Returns whether `value` is a Triton kernel or autotuner, or a subclass of one."""
    return isinstance(value, getattr(sys.modules.get("triton"), "KernelInterface", ()))


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
