"""Many calls of one kind at once, as columns of sizes and ints, and any term's value on them."""

import itertools
import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy as np

from codegen.evidence import probes
from codegen.evidence.paths import Term
from codegen.evidence.probes import Arguments, Slot
from codegen.infer.grammar.formula import compute
from codegen.infer.grammar.table import Ints, Mask

#: No tensor of a point has more elements, so that products of sizes stay within an int64.
_MAX_ELEMENTS = 2**36
_SMALL = (0, 1, 2, 3, 4, 5, 7, 8, 9, 12, 16, 17, 31, 32, 48, 64, 100, 128, 255, 256, 1000, 1024)
#: Slots that change per point, so that conditions on several sizes can be met together.
_CHANGES = 3
#: How often a random value may be huge, and its bits otherwise. Most points must stay possible.
_HUGE_CHANCE, _USUAL_BITS = 0.25, 13
#: The largest constants, whose products are drawn too. The products are quadratic in this.
_MULTIPLIED = 6
#: Points that `solve` draws: few at first, which is quick, and more only if none fits.
_SAMPLES = (256, 4096)


def _bit_length(values: Any) -> Any:
    return np.frexp(np.abs(values))[1].astype(np.int64)


def _rounded(how: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda values: np.nan_to_num(how(values), posinf=0, neginf=0).astype(np.int64)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "/": np.true_divide,
    "**": lambda a, b: a ** np.clip(b, 0, 62),
    "<<": lambda a, b: a << np.clip(b, 0, 62),
    ">>": lambda a, b: a >> np.clip(b, 0, 62),
    "&": operator.and_,
    "neg": operator.neg,
    "abs": np.abs,
    "bit_length": _bit_length,
    "next_power_of_2": lambda a: 1 << _bit_length(np.maximum(a - 1, 0)),
    "floor": _rounded(np.floor),
    "ceil": _rounded(np.ceil),
    "trunc": _rounded(np.trunc),
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
    "if": np.where,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


class Points:
    """A sample of calls, each one of `bases` with a few of the `free` slots changed.

    The new values lie around the numbers in `terms`, where a condition may flip.
    """

    def __init__(
        self, bases: Sequence[Arguments], free: Collection[Slot], terms: Iterable[Term], count: int
    ) -> None:
        rng, rows = np.random.default_rng(0), [probes.slots(base) for base in bases]
        self._bases, self._slots = bases, list(rows[0])
        self._free = np.array([slot in free for slot in self._slots], dtype=bool)
        self._base_of = np.arange(count) % len(bases)
        start = np.array([[*row.values()] for row in rows], dtype=np.int64)[self._base_of]
        self._matrix, pool = start.copy(), _numbers(terms)
        for _ in range(_CHANGES if self._free.any() else 0):
            self._change_one(rng, pool)
        self._matrix[: len(bases)] = start[: len(bases)]
        self._values: dict[Term, Any] = {}

    def _change_one(self, rng: np.random.Generator, pool: Ints) -> None:
        """In most rows, changes one slot, and often those that equal it too."""
        matrix, count = self._matrix, len(self._matrix)
        chosen = rng.choice(np.flatnonzero(self._free), count)
        old = matrix[np.arange(count), chosen]
        top = np.where(rng.random(count) < _HUGE_CHANCE, np.log2(_MAX_ELEMENTS) - 4, _USUAL_BITS)
        anywhere = (2 ** (top * rng.random(count))).astype(np.int64)
        options = (rng.choice(pool, count), rng.choice(pool, count), anywhere, old * 2, old)
        new = np.choose(rng.integers(0, len(options), count), options)
        tied = (matrix == old[:, None]) & (rng.random((count, 1)) < 0.5) & self._free
        tied[np.arange(count), chosen] = True
        is_size = np.array([slot.dim >= 0 for slot in self._slots])
        self._matrix = np.where(tied & ~(is_size & (new[:, None] < 0)), new[:, None], matrix)

    def __len__(self) -> int:
        return len(self._matrix)

    def values(self, term: Term) -> Any:
        """Returns the value of `term` at each point."""
        if term not in self._values:
            self._values[term] = self._computed(term)
        return self._values[term]

    def _computed(self, term: Term) -> Any:
        if term.is_literal:
            return np.full(len(self), min(max(term.label, -(2**62)), 2**62))
        if term.operator == "slot":
            return self._matrix[:, self._slots.index(term.label)]
        if term.operator == "setting":
            position, value = term.label
            return np.array([base[position] == value for base in self._bases])[self._base_of]
        parts = map(self.values, term.parts)
        function = _FUNCTIONS.get(term.operator)
        return function(*parts) if function else compute(term.operator, *parts)

    def holds(self, *tests: Term) -> Mask:
        """Returns the points that are possible calls and meet all of `tests`."""
        result: Mask = np.all([self.are_possible, *map(self.values, tests)], axis=0)
        return result

    def equate(self, tests: Iterable[Term]) -> None:
        """Makes half of the points meet each `slot == term`, which chance would seldom do."""
        for test in (test for test in tests if test.operator == "=="):
            for slot, other in (test.parts, test.parts[::-1]):
                if slot.operator == "slot" and not other.has("/", "float"):
                    at = self._slots.index(slot.label)
                    if self._free[at]:
                        self._matrix[1::2, at], self._values = self.values(other)[1::2], {}
                        break

    def _sizes(self) -> list[Ints]:
        owners: dict[tuple[int, int], list[int]] = {}
        for at, slot in enumerate(self._slots):
            if slot.dim >= 0:
                owners.setdefault(slot[:2], []).append(at)
        return [self._matrix[:, columns] for columns in owners.values()]

    @property
    def are_possible(self) -> Mask:
        """The points at which no tensor has a negative size or too many elements."""
        fits = [
            (s.min(axis=1) >= 0) & (np.maximum(s, 1.0).prod(axis=1) <= _MAX_ELEMENTS)
            for s in self._sizes()
        ]
        result: Mask = np.all([np.ones(len(self), dtype=bool), *fits], axis=0)
        return result

    def plainest(self, rows: Mask, preferred: Sequence[Term]) -> Arguments:
        """Returns the call among `rows` that meets most of `preferred`.

        Ties go to the one with the fewest values below 2, and then to the smallest.
        """
        misses = sum((~self.values(test).astype(bool) for test in preferred), np.zeros(len(self)))
        volume = sum((sizes.astype(float).prod(axis=1) for sizes in self._sizes()), 0.0)
        order = (volume + np.abs(self._matrix).sum(axis=1), (self._matrix < 2).sum(axis=1), misses)
        best = int(np.lexsort((*order, ~rows))[0])
        base = self._bases[self._base_of[best]]
        slots = zip(self._slots, self._matrix[best].tolist())
        before = probes.slots(base)
        return probes.with_slots(base, {slot: n for slot, n in slots if n != before[slot]})


def _numbers(terms: Iterable[Term]) -> Ints:
    """Returns the values to draw from: small ones, and those around the constants in `terms`."""
    found = {t.label for term in terms for t in term.walk() if t.operator == "int"}
    # One block inside another shows only past their product.
    found |= {
        a * b for a, b in itertools.combinations_with_replacement(sorted(found)[-_MULTIPLIED:], 2)
    }
    near = {
        scaled + step
        for n in found
        if abs(n) < _MAX_ELEMENTS
        for scaled in (n, 2 * n, 3 * n, n // 2, int(abs(n) ** 0.5))
        for step in (-1, 0, 0, 1, 3)
    }
    return np.array(sorted({*_SMALL, *near, -1}), dtype=np.int64)


def solve(
    base: Arguments, free: Collection[Slot], tests: Sequence[Term], preferred: Sequence[Term]
) -> Arguments | None:
    """Returns a call like `base` that meets `tests`, and if it can `preferred`; or None."""
    for count in _SAMPLES:
        points = Points([base], free, tests, count)
        points.equate([*tests, *preferred, *tests])
        if (rows := points.holds(*tests)).any():
            return points.plainest(rows, preferred)
    return None
