"""Joins partial answers into a short list of cases, and leaves out what none explains."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from codegen.infer.grammar.conditions import Condition, conditions, thresholds, usual_rows
from codegen.infer.grammar.table import MISSING, Mask, Table

MAX_CASES = 4
MAX_EXCLUSIONS = 4
#: A case that fewer probes need is more likely an accident than a branch of the kernel.
_MIN_SUPPORT = 3


class Answer(NamedTuple):
    text: str
    holds: Mask


@dataclass
class Decision:
    """The first case whose condition holds gives the answer. The last has none."""

    cases: list[tuple[str | None, str]] = field(default_factory=list)
    #: Conditions that the rule's domain must state, because it has no answer without them.
    domain: list[str] = field(default_factory=list)
    #: Values between the probes on either side of a bound.
    gaps: list[range] = field(default_factory=list)


class _Test(NamedTuple):
    parts: tuple[Condition, ...]
    bits: int
    gap: range = range(0)

    @property
    def text(self) -> str:
        return " and ".join(dict.fromkeys(t for p in self.parts for t in p.text.split(" and ")))

    @property
    def negation(self) -> str:
        return " or ".join(dict.fromkeys(t for p in self.parts for t in p.negation.split(" or ")))


def _bits(mask: Mask) -> int:
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


def _belong_together(a: Condition, b: Condition) -> bool:
    """Two conditions on unrelated things fit a few probes by accident far more often than by design."""
    kinds = {a.kind, b.kind}
    if kinds == {"int"}:
        return a.text.split()[0] == b.text.split()[0]
    return (
        "flag" in kinds
        or len(kinds) == 1
        or kinds in ({"rank", "layout"}, {"rank", "int"}, {"rank", "empty"}, {"rank", "size"})
    )


class Decider:
    """Sets of rows are the bits of an int, so that pairs of conditions are cheap to try."""

    def __init__(
        self, table: Table, kinds: tuple[str, ...], observed: Mask, cautious: bool = False
    ) -> None:
        kinds = tuple(kind for kind in kinds if not (cautious and kind in ("size", "int", "empty")))
        self._cautious = cautious
        self._table, self._kinds, self._observed = table, kinds, _bits(observed)
        self._conditions: list[Condition] | None = None
        self._usual = _bits(usual_rows(table, observed))

    def decide(self, answers: Sequence[Answer], rows: Mask) -> Decision | None:
        """None if the observed calls themselves cannot be kept in the domain."""
        options = [(answer.text, _bits(answer.holds)) for answer in answers]
        live, domain, gaps = _bits(rows), list[str](), list[range]()
        if not options:
            return None
        if not live:
            return Decision([(None, options[0][0])])
        unexplained = live
        for _, bits in options:
            unexplained &= ~bits
        while True:
            if not unexplained:
                decision, unexplained = self._cases(options, live)
                if not unexplained:
                    return Decision(decision.cases, domain, gaps + decision.gaps)
            test = self._exclusion(unexplained, live) if len(domain) < MAX_EXCLUSIONS else None
            if test is None:
                return None
            domain.append(test.negation)
            gaps.append(test.gap)
            live, unexplained = live & ~test.bits, unexplained & ~test.bits

    def _mask(self, bits: int) -> Mask:
        count = len(self._table.rows)
        packed = np.frombuffer(bits.to_bytes(count // 8 + 1, "little"), dtype=np.uint8)
        return np.unpackbits(packed, count=count, bitorder="little").astype(bool)

    def _tests(self, inside: int, live: int) -> list[_Test]:
        """The conditions that are defined on `live` and hold for some of `inside`."""
        if self._conditions is None:
            self._conditions = list(conditions(self._table, self._kinds))
        rows = self._mask(live)
        found = [(condition, range(0)) for condition in self._conditions]
        if "size" in self._kinds:
            found += thresholds(self._table, self._mask(inside), self._mask(live & ~inside))
        tests: dict[int, _Test] = {}
        for condition, gap in found:
            values = self._table.ints(condition.text)
            bits = _bits(values == 1) & live
            if bits & inside and bits != live and values[rows].min() > MISSING:
                tests.setdefault(bits, _Test((condition,), bits, gap))
        return list(tests.values())

    def _with_pairs(self, inside: int, live: int) -> Iterator[_Test]:
        tests = self._tests(inside, live)
        yield from tests
        strong = sorted(tests, key=lambda test: -(test.bits & inside).bit_count())[:70]
        strong.sort(key=tests.index)
        for a, b in () if self._cautious else itertools.combinations(strong, 2):
            if _belong_together(a.parts[0], b.parts[0]):
                yield _Test(a.parts + b.parts, a.bits & b.bits, a.gap or b.gap)

    def _cases(self, options: Sequence[tuple[str, int]], live: int) -> tuple[Decision, int]:
        """The best list of cases, and the rows that it gets wrong."""
        ranked = sorted(options, key=lambda option: -(option[1] & live).bit_count())
        attempts: list[tuple[int, int, int, Decision, int]] = []
        for default in ranked[:3]:
            decision, wrong = self._before(default, options, live)
            size = sum(
                len(when or "") + 30 * (when or "").count(" and ") + 40
                for when, _ in decision.cases
            )
            attempts.append((wrong.bit_count(), size, len(attempts), decision, wrong))
            if (
                not wrong
                and len(decision.cases) <= 2
                and " and " not in (decision.cases[0][0] or "")
            ):
                break
        return min(attempts)[3:]

    def _before(
        self, default: tuple[str, int], options: Sequence[tuple[str, int]], live: int
    ) -> tuple[Decision, int]:
        decision = Decision()
        while (wrong := live & ~default[1]) and len(decision.cases) < MAX_CASES - 1:
            best: tuple[float, _Test, str] | None = None
            for text, bits in options:
                needed, spoilers = wrong & bits, live & ~bits
                if needed.bit_count() < _MIN_SUPPORT and not needed & self._observed:
                    continue
                for test in self._with_pairs(needed, live):
                    if not test.bits & spoilers:
                        gain = (test.bits & needed).bit_count()
                        score = gain * (1 if len(test.parts) == 1 else 0.7)
                        enough = (
                            gain >= _MIN_SUPPORT * len(test.parts)
                            or test.bits & needed & self._observed
                        )
                        if enough and (best is None or score > best[0]):
                            best = (score, test, text)
                            if test.bits & needed == needed and len(test.parts) == 1:
                                break
            if best is None:
                break
            decision.cases.append((best[1].text, best[2]))
            decision.gaps.append(best[1].gap)
            live &= ~best[1].bits
        decision.cases.append((None, default[0]))
        return decision, wrong

    def _exclusion(self, unexplained: int, live: int) -> _Test | None:
        """The condition that covers most of `unexplained` for the fewest good rows lost."""
        best: tuple[float, _Test] | None = None
        total, usual = unexplained.bit_count(), live & self._usual
        for test in self._with_pairs(unexplained, live):
            covered, lost = (test.bits & unexplained).bit_count(), test.bits & ~unexplained
            if covered and not test.bits & self._observed:
                cost = 0.05 + 0.3 * lost.bit_count() / live.bit_count()
                cost += (lost & usual).bit_count() / max(usual.bit_count(), 1)
                # A narrow condition around a few odd probes says little about the next one.
                cost += (len(test.parts) > 1) * (0.04 + 1 / covered)
                cost += 0.05 * sum(
                    p.kind in ("bound", "size") or "contiguous" in p.text for p in test.parts
                )
                score = (covered / total) ** 2 / cost
                if best is None or score > best[0]:
                    best = (score, test)
        return best[1] if best else None
