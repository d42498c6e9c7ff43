"""What rules call. None of it specialises a symbolic size, or branches on one needlessly."""

import contextvars
import functools
import pkgutil
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from ._torch_rules import (
    check,
    guard_or_false,
    if_then_else,
    set_context,
    statically_known_true,
)

T = TypeVar("T")
Number = TypeVar("Number", int, float)

_FAILURES = (RuntimeError, IndexError, ArithmeticError, ValueError)
_untyped: Any = torch
_OWN_CONTEXT = threading.RLock()
#: Set while a guard tries out values for data-dependent sizes.
TRIAL = contextvars.ContextVar("trial", default=False)
#: Set while a guard runs an inferred rule, whose conditions may ask more than the kernel.
LENIENT = contextvars.ContextVar("lenient", default=False)
#: What answers `dynamic()` in a guard. torch's own context is one for all threads.
SIZES = contextvars.ContextVar[Any]("sizes", default=None)


class Refusal(RuntimeError):
    """The error of a rule that has no answer. The caller adds the op and its arguments."""

    def __init__(self, reason: str, kind: str = "requires") -> None:
        super().__init__(reason)
        self.kind = kind


def _hold(condition: bool, reason: str, kind: str) -> None:
    try:
        # Unlike `if`, this turns a condition on an unbacked size into a run-time check.
        check(condition)
    except RuntimeError:
        raise Refusal(reason, kind) from None


def require(condition: bool, text: str) -> None:
    """Refuses a call that breaks a `requires` condition, whose source is `text`."""
    if condition is not True and not LENIENT.get():
        _hold(condition, f"requires `{text}`", "requires")


def in_domain(condition: bool, text: str) -> None:
    """Refuses a call outside the `domain` that the rule was inferred on."""
    if condition is not True and not LENIENT.get():
        _hold(condition, f"the rule has evidence only where `{text}`", "domain")


def assume(condition: bool, text: str) -> None:
    """Asserts an `assume` condition on a data-dependent size."""
    if not TRIAL.get():
        _hold(condition, f"the spec assumes `{text}`", "assume")


def no_case() -> Refusal:
    """Returns the error for a call that matches no case of the rule."""
    return Refusal("no case of the rule matches", "domain")


def no_rule() -> Refusal:
    """Returns the error for an entry that has no rule."""
    return Refusal("its entry in the spec has no rule", "no_rule")


def sym_min(a: Number, b: Number) -> Number:
    """Returns the lesser number, with no shape guard."""
    if statically_known_true(a <= b):
        return a
    return b if statically_known_true(b <= a) else _untyped.sym_min(a, b)


def sym_max(a: Number, b: Number) -> Number:
    """Returns the greater number, with no shape guard."""
    if statically_known_true(a >= b):
        return a
    return b if statically_known_true(b >= a) else _untyped.sym_max(a, b)


sym_not: Callable[[bool], bool] = _untyped.sym_not
sym_int: Callable[[float], int] = _untyped.sym_int
sym_float: Callable[[int], float] = _untyped.sym_float


def min_of(values: Sequence[int], default: int | None = None) -> int:
    """Returns the least value, or `default` if there is none."""
    return functools.reduce(sym_min, values) if values else _default(default)


def max_of(values: Sequence[int], default: int | None = None) -> int:
    """Returns the greatest value, or `default` if there is none."""
    return functools.reduce(sym_max, values) if values else _default(default)


def _default(default: int | None) -> int:
    if default is None:
        raise Refusal("an empty list has no least or greatest item")
    return default


def all_of(values: Sequence[bool]) -> bool:
    """Returns `all(values)`, with no shape guard."""
    return functools.reduce(lambda a, b: b if a is True else a & b, values, True)


def any_of(values: Sequence[bool]) -> bool:
    """Returns `any(values)`, with no shape guard."""
    return functools.reduce(lambda a, b: b if a is False else a | b, values, False)


def equal(a: Any, b: Any) -> bool:
    """Returns `a == b`, where a list equals a tuple."""
    if a is None or b is None:
        return a is b
    if isinstance(a, (list, tuple)):
        return len(a) == len(b) and all_of([equal(x, y) for x, y in zip(a, b)])
    if isinstance(a, torch.SymBool) or isinstance(b, torch.SymBool):
        a, b = choose(a, lambda: 1, lambda: 0), choose(b, lambda: 1, lambda: 0)
    result: bool = a == b
    return result


def one_of(value: object, values: Sequence[object]) -> bool:
    """Returns `value in values`, with no shape guard."""
    return any_of([equal(value, other) for other in values])


def choose(test: bool, then: Callable[[], T], otherwise: Callable[[], T]) -> T:
    """Returns `then() if test else otherwise()`, with a shape guard only if it must."""
    if not (statically_known_true(test) or statically_known_true(sym_not(test))):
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
    return if_then_else(test, a, b)


def both(first: bool, second: Callable[[], bool]) -> bool:
    """Returns `first and second()`, with a shape guard only if it must."""
    return choose(first, second, lambda: False)


def either(first: bool, second: Callable[[], bool]) -> bool:
    """Returns `first or second()`, with a shape guard only if it must."""
    return choose(first, lambda: True, second)


def power(base: int, exponent: int) -> int:
    """Returns `base ** exponent`, and refuses one that is no 64-bit integer."""
    require(exponent >= 0, "an exponent >= 0")
    if isinstance(base, int) and isinstance(exponent, int):
        fits = abs(base) < 2 or (exponent < 63 and abs(base) ** exponent < 2**63)
        require(fits, "a power that fits in 64 bits")
    result: int = base**exponent
    return result


def bit_length(value: int) -> int:
    """Returns `value.bit_length()`. A symbolic value is held to a range, not specialised."""
    size, bits = sym_max(value, -value), 0
    while bits < 63 and size >= 1 << bits:
        bits += 1
    return bits


def repeat(values: Sequence[T], count: int) -> list[T]:
    """Returns `values * count`, which specialises `count`."""
    return list(values) * int(count)


def flatten(lists: Sequence[Sequence[T]]) -> list[T]:
    """Returns the items of all `lists` in one list."""
    return [item for items in lists for item in items]


def broadcast_shapes(shapes: Sequence[Sequence[int]]) -> Sequence[int]:
    """Returns the shape that all of `shapes` broadcast to."""
    result: Sequence[int] = _untyped.broadcast_shapes(*shapes)
    return result


def dim_order(x: Tensor) -> Sequence[int]:
    """Returns the tensor's dims from outermost to innermost in memory."""
    return shared_order([x])


def shared_order(tensors: Sequence[Tensor]) -> Sequence[int]:
    """Returns the dim order of a pointwise result, by the insertion sort that torch uses."""
    shape, holds = broadcast_shapes([t.shape for t in tensors]), guard_or_false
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
    """Returns a new size that depends on the data."""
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
        check(size >= min)
    if max is not None and not isinstance(max, int):
        check(size <= max)
    result: int = size
    return result


def call_own(function: str, /, *args: object, **kwargs: object) -> Any:
    """Calls the function that a spec's `python` names."""
    return call_fake(pkgutil.resolve_name(function), *args, **kwargs)


def call_fake(fake: Callable[..., Any], /, *args: object, **kwargs: object) -> Any:
    """Calls a fake that a person wrote. In a guard, it gets the guard's data-dependent sizes."""
    if (sizes := SIZES.get()) is None:
        return fake(*args, **kwargs)
    with _OWN_CONTEXT, set_context(lambda: sizes):
        return fake(*args, **kwargs)
