"""Python's operations, in forms that neither pin a symbolic size nor branch on one."""

import functools
import pkgutil
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from . import _torch
from ._errors import SIZES, TRIAL, Refusal, require

T = TypeVar("T")
Number = TypeVar("Number", int, float)

_FAILURES = (RuntimeError, IndexError, ArithmeticError, ValueError)
_symbolic: Any = torch
_OWN_CONTEXT = threading.RLock()


def sym_min(a: Number, b: Number) -> Number:
    return (
        a
        if _torch.is_known(a <= b)
        else b if _torch.is_known(b <= a) else _symbolic.sym_min(a, b)
    )


def sym_max(a: Number, b: Number) -> Number:
    return (
        a
        if _torch.is_known(a >= b)
        else b if _torch.is_known(b >= a) else _symbolic.sym_max(a, b)
    )


sym_not: Callable[[bool], bool] = _symbolic.sym_not
sym_int: Callable[[float], int] = _symbolic.sym_int
sym_float: Callable[[int], float] = _symbolic.sym_float


def min_of(values: Sequence[int], default: int | None = None) -> int:
    return functools.reduce(sym_min, values) if values else _default(default)


def max_of(values: Sequence[int], default: int | None = None) -> int:
    return functools.reduce(sym_max, values) if values else _default(default)


def _default(default: int | None) -> int:
    if default is None:
        raise Refusal("an empty list has no least or greatest item")
    return default


def all_of(values: Sequence[bool]) -> bool:
    return functools.reduce(lambda a, b: b if a is True else a & b, values, True)


def any_of(values: Sequence[bool]) -> bool:
    return functools.reduce(lambda a, b: b if a is False else a | b, values, False)


def equal(a: Any, b: Any) -> bool:
    """`==`, where a list equals a tuple."""
    if a is None or b is None:
        return a is b
    if isinstance(a, (list, tuple)):
        return len(a) == len(b) and all_of([equal(x, y) for x, y in zip(a, b)])
    if isinstance(a, torch.SymBool) or isinstance(b, torch.SymBool):
        a, b = choose(a, lambda: 1, lambda: 0), choose(b, lambda: 1, lambda: 0)
    result: bool = a == b
    return result


def one_of(value: object, values: Sequence[object]) -> bool:
    return any_of([equal(value, other) for other in values])


def choose(test: bool, then: Callable[[], T], otherwise: Callable[[], T]) -> T:
    """`then() if test else otherwise()`. It guards on `test` only if it has to."""
    if not (_torch.is_known(test) or _torch.is_known(sym_not(test))):
        try:
            a: Any = then()
            b: Any = otherwise()
            return _blend(test, a, b)  # type: ignore[no-any-return]
        except _FAILURES:
            pass
    return then() if test else otherwise()


def _blend(test: Any, a: Any, b: Any) -> Any:
    if isinstance(a, (list, tuple)):
        return [_blend(test, x, y) for x, y in zip(a, b, strict=True)]
    if isinstance(a, (bool, torch.SymBool)):
        if a is True or b is False:
            return test | b if a is True else test & a
        return (test & a) | (sym_not(test) & b)
    return _torch.if_then_else(test, a, b)


def both(first: bool, second: Callable[[], bool]) -> bool:
    return choose(first, second, lambda: False)


def either(first: bool, second: Callable[[], bool]) -> bool:
    return choose(first, lambda: True, second)


def power(base: int, exponent: int) -> int:
    require(exponent >= 0, "an exponent >= 0")
    if isinstance(base, int) and isinstance(exponent, int):
        fits = abs(base) < 2 or (exponent < 63 and abs(base) ** exponent < 2**63)
        require(fits, "a power that fits in 64 bits")
    result: int = base**exponent
    return result


def bit_length(value: int) -> int:
    size, bits = sym_max(value, -value), 0
    while bits < 63 and size >= 1 << bits:
        bits += 1
    return bits


def repeat(values: Sequence[T], count: int) -> list[T]:
    return list(values) * int(count)


def flatten(lists: Sequence[Sequence[T]]) -> list[T]:
    return [item for items in lists for item in items]


def broadcast_shapes(shapes: Sequence[Sequence[int]]) -> Sequence[int]:
    result: Sequence[int] = _symbolic.broadcast_shapes(*shapes)
    return result


def dim_order(x: Tensor) -> Sequence[int]:
    return shared_order([x])


def shared_order(tensors: Sequence[Tensor]) -> Sequence[int]:
    """The insertion sort by which torch orders the dims of a pointwise result."""
    shape, holds = broadcast_shapes([t.shape for t in tensors]), _torch.holds_or_false
    operands = []
    for tensor in tensors:
        missing = len(shape) - tensor.ndim
        steps = zip(tensor.shape, tensor.stride(), shape[missing:])
        own = [
            0 if holds(n == 1) and not holds(full == 1) else s for n, s, full in steps
        ]
        operands.append([0] * missing + own)

    def compare(a: int, b: int) -> int:
        for strides in operands:
            if holds(strides[a] == 0) or holds(strides[b] == 0):
                continue
            if holds(strides[a] < strides[b]):
                return -1
            if holds(strides[a] > strides[b]) or holds(shape[a] > shape[b]):
                return 1
        return 0

    order = list(reversed(range(len(shape))))
    for start in range(1, len(shape)):
        moving = start
        for other in reversed(range(start)):
            if (verdict := compare(order[other], order[moving])) < 0:
                break
            if verdict > 0:
                order[other], order[moving], moving = order[moving], order[other], other
    return order[::-1]


def dynamic(min: int = 0, max: int | None = None) -> int:
    """A size that depends on the data."""
    context = SIZES.get() or torch.library.get_ctx()
    if not TRIAL.get() and isinstance(max, int) and isinstance(min, int) and min >= max:
        require(min == max, "min <= max in dynamic()")
        return min
    # torch takes only constant bounds here; symbolic ones become run-time checks.
    size: Any = context.new_dynamic_size(
        min=min if isinstance(min, int) else 0,
        max=max if isinstance(max, int) else None,
    )
    if not isinstance(min, int):
        _torch.check(size >= min)
    if max is not None and not isinstance(max, int):
        _torch.check(size <= max)
    result: int = size
    return result


def call_own(function: str, /, *args: object, **kwargs: object) -> Any:
    """Call the function that a spec's `python` names."""
    if (sizes := SIZES.get()) is None:
        return pkgutil.resolve_name(function)(*args, **kwargs)
    with _OWN_CONTEXT, _torch.set_context(lambda: sizes):
        return pkgutil.resolve_name(function)(*args, **kwargs)
