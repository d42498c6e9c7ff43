"""Joins partial answers into a short list of cases, and leaves out what none explains."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from codegen.infer.grammar.conditions import conditions, thresholds, usual_rows
from codegen.infer.grammar.nodes import Form, Node
from codegen.infer.grammar.table import MISSING, Mask, Table
from codegen.probe.tuning import MAX_CASES, MAX_EXCLUSIONS, MIN_SUPPORT

#: The conditions that cover most rows are tried in pairs. The cost is quadratic in this.
_MAX_PAIRED = 70
#: The answers that cover most rows are each tried as the last case. Each is a whole search.
_MAX_DEFAULTS = 3
#: Characters that a case, and an `and` or `or`, count as. Fewer cases beat shorter conditions.
_CASE_WIDTH, _JOIN_WIDTH = 40, 30
#: What a row counts for if it takes two conditions, which fit by accident more often than one.
_PAIR_DISCOUNT = 0.7
#: The cost of any exclusion, and of losing all rows. Losing all usual calls costs 1, far more.
_BASE_COST, _LOST_ROWS_COST = 0.05, 0.3
#: What an exclusion costs more for a second condition, and for one on a size or on contiguity, so
#: that the plainer of two like exclusions wins.
_PAIR_COST, _FRAGILE_COST = 0.04, 0.05


class Answer(NamedTuple):
    """A candidate for one part of a result, and the rows in which it is right."""

    node: Node
    holds: Mask


class Decision(NamedTuple):
    """A list of cases. The first whose condition holds gives the answer, and the last has none.

    `gaps` are the unprobed values around its bounds. It has no answer outside its `limits`.
    """

    cases: list[tuple[Node | None, Node]]
    gaps: list[range] = []
    limits: list[Node] = []


class _Test(NamedTuple):
    """One condition or two, with their kinds, and as `bits` the rows in which they hold."""

    parts: tuple[Node, ...]
    kinds: tuple[str, ...]
    bits: int
    gap: range = range(0)

    @property
    def node(self) -> Node:
        return self.parts[0] & self.parts[1] if self.parts[1:] else self.parts[0]


_Option = tuple[Node, int]
#: The kinds of condition that fit by accident most often.
_DOUBTFUL = ("size", "bound", "int", "empty")


def _bits(mask: Mask) -> int:
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


def _belong_together(a: _Test, b: _Test) -> bool:
    """Returns whether two conditions may be joined with `and`.

    Two on unrelated things fit a few probes by accident far more often than by design.
    """
    kinds = {*a.kinds, *b.kinds}
    if kinds == {"int"}:
        return a.node.variables[0] is b.node.variables[0]
    with_rank = "rank" in kinds and bool(kinds & {"layout", "int", "empty", "size"})
    return "flag" in kinds or len(kinds) == 1 or with_rank


class Decider:
    """Finds the conditions that choose between answers, from those of some `kinds`.

    Sets of rows are the bits of an int, so that pairs of conditions are cheap to try. If
    `cautious`, it uses no pairs, and no kind that often fits by accident.
    """

    def __init__(
        self, table: Table, kinds: tuple[str, ...], observed: Mask, cautious: bool = False
    ) -> None:
        self._kinds = tuple(k for k in kinds if not (cautious and k in _DOUBTFUL))
        self._table, self._observed, self._cautious = table, _bits(observed), cautious
        self._conditions = list(conditions(table, self._kinds))
        self._support = 1 if table.read_conditions else MIN_SUPPORT
        self._usual = _bits(usual_rows(table, observed))

    def decide(
        self, answers: Sequence[Answer], rows: Mask, may_exclude: bool = True
    ) -> Decision | None:
        """Returns cases that answer `rows`, with limits that exclude the rows that none explains.

        Returns None if that would exclude an observed call, or need too many limits.
        """
        options = [(answer.node, _bits(answer.holds)) for answer in answers]
        live, limits, gaps = _bits(rows), list[Node](), list[range]()
        if not options or not live:
            return Decision([(None, options[0][0])]) if options else None
        unexplained = live & ~_bits(np.any([answer.holds for answer in answers], axis=0))
        while True:
            if not unexplained:
                decision, unexplained = self._cases(options, live)
                if not unexplained:
                    return Decision(decision.cases, gaps + decision.gaps, limits)
            has_room = may_exclude and len(limits) < MAX_EXCLUSIONS
            test = self._exclusion(unexplained, live) if has_room else None
            if test is None:
                return None
            limits.append(~test.node)
            gaps.append(test.gap)
            live, unexplained = live & ~test.bits, unexplained & ~test.bits

    def _mask(self, bits: int) -> Mask:
        count = len(self._table.rows)
        packed = np.frombuffer(bits.to_bytes(count // 8 + 1, "little"), dtype=np.uint8)
        return np.unpackbits(packed, count=count, bitorder="little").astype(bool)

    def _tests(self, inside: int, outside: int, live: int) -> Iterator[_Test]:
        """Yields the conditions that are defined on `live` and hold for some of `inside`, then
        pairs.

        Bounds are put between `inside` and `outside`.
        """
        rows, tests = self._mask(live), dict[int, _Test]()
        found = [(kind, node, range(0)) for kind, node in self._conditions]
        if {"size", "bound"} & {*self._kinds}:
            bounds = thresholds(self._table, self._mask(inside), self._mask(outside))
            found += (("bound", *bound) for bound in bounds)
        for kind, node, gap in found:
            values = self._table.ints(node)
            bits = _bits(values == 1) & live
            if (
                bits & inside
                and bits != live
                and bits not in tests
                and values[rows].min() > MISSING
            ):
                yield tests.setdefault(bits, _Test((node,), (kind,), bits, gap))
        strong = set(sorted(tests, key=lambda bits: -(bits & inside).bit_count())[:_MAX_PAIRED])
        pairs = itertools.combinations((t for t in tests.values() if t.bits in strong), 2)
        for a, b in () if self._cautious else pairs:
            if _belong_together(a, b):
                yield _Test(a.parts + b.parts, a.kinds + b.kinds, a.bits & b.bits, a.gap or b.gap)

    def _cases(self, options: Sequence[_Option], live: int) -> tuple[Decision, int]:
        """Returns the best list of cases, and the rows that it gets wrong."""
        attempts: list[tuple[int, int, int, Decision, int]] = []
        for default in sorted(options, key=lambda option: -(option[1] & live).bit_count())[
            :_MAX_DEFAULTS
        ]:
            decision, wrong = self._before(default, options, live)
            whens = [when for when, _ in decision.cases if when]
            joins = sum(len(when.parts) - 1 for when in whens if when.form is Form.LOGICAL)
            size = sum(when.width + _CASE_WIDTH for when in whens) + _JOIN_WIDTH * joins
            attempts.append((wrong.bit_count(), size, len(attempts), decision, wrong))
            if not wrong and len(whens) <= 1 and not joins:
                break
        return min(attempts)[3:]

    def _before(
        self, default: _Option, options: Sequence[_Option], live: int
    ) -> tuple[Decision, int]:
        """Returns greedily chosen cases that end in `default`, and the rows that they get wrong."""
        decision = Decision([], [])
        while (wrong := live & ~default[1]) and len(decision.cases) < MAX_CASES - 1:
            best: tuple[float, _Test, Node] | None = None
            for node, bits in options:
                needed, spoilers = wrong & bits, live & ~bits
                if needed.bit_count() < self._support and not needed & self._observed:
                    continue
                tests = self._tests(needed, spoilers, live)
                for test in (t for t in tests if not t.bits & spoilers):
                    gained, count = test.bits & needed, len(test.parts)
                    score = gained.bit_count() * (1 if count == 1 else _PAIR_DISCOUNT)
                    enough = gained.bit_count() >= MIN_SUPPORT * count or gained & self._observed
                    # A condition that was read from the kernel is no accident.
                    enough = enough or (gained and test.kinds == ("read",))
                    if enough and (best is None or score > best[0]):
                        best = (score, test, node)
                        if gained == needed and count == 1:
                            break
            if best is None:
                break
            decision.cases.append((best[1].node, best[2]))
            decision.gaps.append(best[1].gap)
            live &= ~best[1].bits
        decision.cases.append((None, default[0]))
        return decision, wrong

    def _exclusion(self, unexplained: int, live: int) -> _Test | None:
        """Returns the condition that covers most of `unexplained` for the fewest good rows lost."""
        total, usual = unexplained.bit_count(), live & self._usual

        def score(test: _Test) -> float:
            covered, lost = (test.bits & unexplained).bit_count(), test.bits & ~unexplained
            cost = _BASE_COST + _LOST_ROWS_COST * lost.bit_count() / live.bit_count()
            cost += (lost & usual).bit_count() / max(usual.bit_count(), 1)
            # A narrow condition around a few odd probes says little about the next one.
            cost += (len(test.parts) > 1) * (_PAIR_COST + 1 / covered)
            cost += _FRAGILE_COST * sum(kind in ("bound", "size") for kind in test.kinds)
            cost += _FRAGILE_COST * sum(part.has("is_contiguous") for part in test.parts)
            return (covered / total) ** 2 / cost

        tests = self._tests(unexplained, live & ~unexplained, live)
        usable = (t for t in tests if t.bits & unexplained and not t.bits & self._observed)
        return max(usable, key=score, default=None)
