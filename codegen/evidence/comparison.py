"""The one comparison of what a rule or a fake says with what a kernel returned."""

import bisect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from codegen.evidence.probes import (
    Opaque,
    Outcome,
    Probe,
    is_list,
    reshaped,
    show,
    tensors,
    with_leaves,
)
from codegen.spec.metadata import TensorMeta
from codegen.spec.model import RESULT_PARTS

#: Is given the bounds of a size that the data decides, and answers with a size.
Dynamic = Callable[[int, "int | None"], int]
#: The results that a rule or a fake gives for one call.
Prediction = Callable[[Dynamic], tuple[Any, ...]]
#: The indices that lead to a number in an op's results.
_Path = tuple[int, ...]

#: A number that a fake leaves wholly open.
ANY: Any = Opaque("any number")
#: Two values to try for a data-dependent size, far enough apart to show through any rounding.
_LOW, _HIGH = 3, 1 << 20
#: A data-dependent size before it is solved for: the smallest that is neither empty nor broadcast.
_UNSOLVED = 2
#: Bisection looks for a size below this, which is far above any that a probe gives.
_SIZE_LIMIT = 1 << 31


class Row(NamedTuple):
    """One property in which a claim differs from the real result."""

    what: str
    real: str
    claimed: str

    @property
    def part(self) -> str:
        """The part of a result that differs, as an entry's `corrects` names it."""
        word = self.what.rpartition(" ")[2]
        return word if word in RESULT_PARTS else "shape"


class Fault(NamedTuple):
    """A failure rule that an op breaks, and the probe that shows it, if one does."""

    rule: str
    detail: str = ""
    rows: tuple[Row, ...] = ()
    probe: Probe | None = None
    #: The rule or fake gave no answer, which it may do for a call that no program has made.
    is_refusal: bool = False
    #: Each way in which the property differs, with a probe that shows it. A baseline knows these.
    differences: tuple[tuple[str, Probe], ...] = ()


def mismatch(rows: Sequence[Row], probe: Probe | None = None) -> Fault:
    """Returns a `mismatched-fake-kernel` fault, whose detail describes the first of `rows`."""
    what, real, claimed = rows[0]
    verb = "are" if what.endswith("strides") else "is"
    detail = f"{what} {verb} {real}, but the fake says"
    return Fault("mismatched-fake-kernel", f"{detail} {claimed}", tuple(rows), probe)


def compare(predict: Prediction, outcome: Outcome) -> list[Row]:
    """Returns the differences between a prediction and `outcome`; empty if they agree.

    Each data-dependent size is given the value that fits the real results best.
    """
    bounds: list[tuple[int, int | None]] = []
    real = outcome.results

    def given(sizes: Sequence[int]) -> tuple[Any, ...]:
        def dynamic(least: int, most: int | None) -> int:
            bounds.append((least, most))
            return sizes[len(bounds) - 1] if len(bounds) <= len(sizes) else _UNSOLVED

        bounds.clear()
        return predict(dynamic)

    claimed, sizes = given(()), list[int]()
    if bounds:
        solved = _solve(lambda v: _numbers(given(v)), len(bounds), _numbers(real))
        # A size that this call's results do not use can be any that its bounds allow.
        sizes = [least if size is None else size for size, (least, _) in zip(solved, bounds)]
        claimed = given(sizes)
    if outcome.is_uniform:
        # An empty result takes the claimed shape, if that is empty too and has another rank.
        wanted = tensors(claimed)
        void = ((at, t, wanted.get(at, t)) for at, t in tensors(real).items() if not t.numel)
        shaped = {at: reshaped(t, w.shape) for at, t, w in void if t.ndim != w.ndim and not w.numel}
        real = with_leaves(real, shaped)
    if claimed == real and not bounds:
        return []
    if len(claimed) != len(real):
        return [Row("number of results", str(len(real)), str(len(claimed)))]
    labels = [f"result {index}" for index in range(len(real))] if real[1:] else ["result"]
    rows = [row for parts in zip(labels, claimed, real) for row in _rows(*parts)]
    return rows or [
        Row("a data-dependent size", str(size), f"{least}..{'' if most is None else most}")
        for size, (least, most) in zip(sizes, bounds)
        if not outcome.stale and (size < least or (most is not None and size > most))
    ]


def _numbers(value: Any, path: _Path = ()) -> dict[_Path, Any]:
    """Returns each size and scalar in `value`, by its place. A wrong rank then shifts no other."""
    items = value.shape if isinstance(value, TensorMeta) else value
    if not is_list(items):
        return {path: value}
    return {at: n for i, item in enumerate(items) for at, n in _numbers(item, (*path, i)).items()}


def _solve(
    numbers: Callable[[list[int]], dict[_Path, Any]], count: int, real: dict[_Path, Any]
) -> list[int | None]:
    """Finds the `count` data-dependent sizes for which `numbers` gives `real`.

    A size that appears unchanged in a result is read from there. Otherwise it is found by
    bisection. It is None if no result depends on it.
    """
    sizes, unused = [_UNSOLVED] * count, set[int]()
    for index in range(count):

        def with_size(size: int) -> dict[_Path, Any]:
            return numbers([*sizes[:index], size, *sizes[index + 1 :]])

        lows, highs = with_size(_LOW), with_size(_HIGH)
        columns = ((at, low, highs.get(at, low), real.get(at)) for at, low in lows.items())
        moved = [(at, a, b, n) for at, a, b, n in columns if a != b and isinstance(n, int)]
        if bare := [n for _, low, high, n in moved if (low, high) == (_LOW, _HIGH)]:
            sizes[index] = bare[0]
        elif moved:
            at, low, high, wanted = moved[0]
            sign = 1 if low < high else -1
            key = lambda size: sign * with_size(size)[at]  # noqa: E731
            sizes[index] = bisect.bisect_left(range(_SIZE_LIMIT), sign * wanted, key=key)
        else:
            unused.add(index)
    return [None if index in unused else size for index, size in enumerate(sizes)]


def _rows(label: str, claimed: Any, real: Any) -> Iterator[Row]:
    if is_list(claimed) and is_list(real):
        if len(claimed) != len(real):
            yield Row(f"{label} length", str(len(real)), str(len(claimed)))
        for index, pair in enumerate(zip(claimed, real)):
            yield from _rows(f"{label}[{index}]", *pair)
    elif isinstance(claimed, TensorMeta) and isinstance(real, TensorMeta):
        if claimed.ndim != real.ndim:
            yield Row(f"{label} rank", *(f"{t.ndim} {list(t.shape)}" for t in (real, claimed)))
        elif claimed.shape != real.shape:
            yield Row(f"{label} size", str(list(real.shape)), str(list(claimed.shape)))
        elif not real.has_strides(
            [r if c == ANY else c for c, r in zip(claimed.strides, real.strides)]
        ):
            yield Row(f"{label} strides", str(list(real.strides)), str(list(claimed.strides)))
        if claimed.dtype != real.dtype:
            yield Row(f"{label} dtype", real.dtype, claimed.dtype)
        if claimed.device != real.device:
            yield Row(f"{label} device", real.device, claimed.device)
    elif claimed != real and claimed != ANY and not type(claimed) is type(real) is Opaque:
        yield Row(label, show(real), show(claimed))
