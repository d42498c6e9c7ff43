"""Finds the Python function behind an op, and the constants in a function's code."""

import enum
import inspect
import sys
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

#: A table with more items than this is data, and no list of modes.
_MAX_TABLE = 32


class _Entered(BaseException):
    """Stops a kernel before its first line."""


def python_kernel(
    dispatch: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Callable[..., Any] | None:
    """Returns the first Python function that `dispatch` calls, without running its body.

    Torch keeps no table of Python kernels, and its dispatcher specialises each `int`. So the
    function is rebuilt from its frame, to be called directly.
    """
    entered = []

    def stop(frame: types.FrameType, event: str, _: Any) -> None:
        if event == "call":
            entered.append((frame.f_code, frame.f_globals, dict(frame.f_locals)))
            raise _Entered

    before = sys.getprofile()
    sys.setprofile(stop)
    try:
        dispatch(*args, **kwargs)
    except _Entered:
        pass
    finally:
        sys.setprofile(before)
    return _rebuilt(*entered[0], args) if entered else None


def _rebuilt(
    code: types.CodeType, namespace: dict[str, Any], local: dict[str, Any], args: Sequence[Any]
) -> Callable[..., Any]:
    cells = (types.CellType(*([local[n]] if n in local else [])) for n in code.co_freevars)
    function = types.FunctionType(code, namespace, closure=tuple(cells))
    names, rest, options = inspect.getargs(code)
    positional = names[: code.co_argcount]
    given = [*(local[name] for name in positional), *(local[rest] if rest else ())]
    # A method or a partial has arguments of its own in front.
    tensors = ((at, value) for at, value in enumerate(args) if isinstance(value, torch.Tensor))
    shifts = (i - at for at, tensor in tensors for i, each in enumerate(given) if each is tensor)
    own = given[: max(next(shifts, 0), 0)]

    def kernel(*args: Any, **kwargs: Any) -> Any:
        filled = min(len(own) + len(args), len(positional))
        defaults = {name: local[name] for name in names[filled:]}
        return function(*own, *args, **defaults | (local[options] if options else {}) | kwargs)

    return kernel


def constants_in(frame: types.FrameType) -> Iterator[object]:
    """Yields the ints and words in a frame's code, and in the enums and tables that it names."""
    code = frame.f_code
    pending: list[Any] = [*code.co_consts, *(frame.f_globals.get(name) for name in code.co_names)]
    for value in pending:
        if type(value) is int or (type(value) is str and value.replace("-", "_").isidentifier()):
            yield value
        elif isinstance(value, enum.EnumMeta) and len(value) <= _MAX_TABLE:
            members: Any = value.__members__
            pending += (*members, *(member.value for member in members.values()))
        elif type(value) in (tuple, list, dict) and len(value) <= _MAX_TABLE:
            pending += (item for item in value if type(item) in (int, str))
        elif type(value) in (set, frozenset) and len(value) <= _MAX_TABLE:
            pending += sorted((item for item in value if type(item) in (int, str)), key=str)
