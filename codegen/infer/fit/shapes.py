"""Fits a shape: finds templates for ever more rows, and the sizes that the data decides."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from codegen.infer.fit.decisions import Answer
from codegen.infer.fit.integers import Integers
from codegen.infer.fit.state import Choice, Fit, mask_of, undominated
from codegen.infer.fit.subsets import most_ordinary, subsets
from codegen.infer.grammar import conditions
from codegen.infer.grammar.shapes import Shapes, agrees
from codegen.infer.grammar.table import HOLES, Ints, Mask

_MAX_PIVOTS = 7
#: Work is counted, not timed, so that one program always gives one spec.
_MAX_SEARCHES = 120
_FRESH = re.compile(r"\bhole\d\b")


class ShapeFitter:
    def __init__(self, fit: Fit) -> None:
        self._fit, self._shapes, self._searches = fit, Shapes(fit.table), 0

    @property
    def integers(self) -> Integers:
        return self._shapes.integers

    def shape(self, part: str, shapes: Sequence[Any], rows: Mask) -> Choice:
        rows = rows & self._fit.live
        sides = self._steady_sides(shapes, rows)
        varying = rows & ~np.any([~rows if sides is not None else rows, *(sides or ())], axis=0)
        known = [text for text in self._fit.memory.get(part, ()) if self._is_in_scope(text)]
        answers = [self._answer(text, shapes, rows, varying) for text in known]
        hopeless = np.zeros_like(rows)
        for attempt in range(_MAX_PIVOTS):
            if any(answer.holds[rows].all() for answer in answers):
                break
            unexplained = (
                rows & ~hopeless & ~np.any([hopeless, *(a.holds for a in answers)], axis=0)
            )
            if not unexplained.any():
                # Old answers may cover every row between them where one new one would do.
                if attempt == 0 and (text := self._find(shapes, rows, True, varying)):
                    answers.append(self._answer(text, shapes, rows, varying))
                break
            pivot = most_ordinary(self._fit, unexplained)
            subset = rows
            # A size that the data decides is looked for only where it can.
            for subset, deep in subsets(self._fit.table, pivot, rows & (varying == varying[pivot])):
                text = self._find(shapes, subset, deep, varying)
                if text and (answer := self._answer(text, shapes, rows, varying)).holds[pivot]:
                    answers.append(answer)
                    break
            else:
                hopeless |= subset
                hopeless[pivot] = True
                if self._fit.observed[pivot]:
                    break
        if sides:
            # Where no formula fits either, the data just had no chance to change the shape.
            explained = np.any([~rows, *(answer.holds for answer in answers)], axis=0)
            varying = rows & ~np.any(
                [~rows, *(s for s in sides if explained[s].mean() > 0.75)], axis=0
            )
            answers = [self._answer(answer.text, shapes, rows, varying) for answer in answers]
            if (rows & ~explained).any() and (text := self._find(shapes, varying, True, varying)):
                answers.append(self._answer(text, shapes, rows, varying))
        answers = self._unified(answers, shapes, rows, varying)
        self._fit.memory[part] = [answer.text for answer in answers]
        choice = self._fit.decide(
            part,
            answers,
            rows,
            (
                (*conditions.SHAPE, "dtype")
                if len(answers) > 1
                else (*conditions.SHAPE, "dtype", "layout")
            ),
        )
        self.integers.settle(text for _, text in choice.cases)
        return self._name_dynamic_sizes(choice, shapes, rows)

    def _unified(
        self, answers: list[Answer], shapes: Sequence[Any], rows: Mask, varying: Mask
    ) -> list[Answer]:
        """Two answers for two kinds of call are often one answer, seen twice."""
        answers = undominated(sorted(answers, key=lambda answer: len(answer.text)), rows)
        static = [answer for answer in answers if not _FRESH.search(answer.text)]
        static.sort(key=lambda answer: -(answer.holds & rows).sum())
        for number, other in enumerate(static[1:4]):
            both = rows & (static[0].holds | other.holds)
            if text := self._find(shapes, both, number == 0, np.zeros_like(rows)):
                static[0] = self._answer(text, shapes, rows, varying)
                answers.append(static[0])
        return undominated(answers, rows)

    def _is_in_scope(self, text: str) -> bool:
        known = (self._fit.table.arguments, self._fit.table.named, HOLES)
        return all(any(name in names for names in known) for name in self._fit.table.names(text))

    def _steady_sides(self, shapes: Sequence[Any], rows: Mask) -> list[Mask] | None:
        """The flags' values under which the data never changed the shape; None if it never did."""
        seen: dict[int, set[Any]] = {}
        for row in np.flatnonzero(rows).tolist():
            seen.setdefault(self._fit.groups[row], set()).add(shapes[row])
        varied = mask_of(len(seen.get(group, ())) > 1 for group in self._fit.groups)
        if not varied.any():
            return None
        calls = np.bincount(self._fit.groups[rows], minlength=self._fit.groups.max() + 1)
        refilled = rows & (calls[self._fit.groups] > 1)
        sides = (
            self._fit.table.mask(c.text) for c in conditions.conditions(self._fit.table, ("flag",))
        )
        return [rows & s for s in sides if not (s & varied).any() and (s & refilled).sum() >= 7]

    def _answer(self, text: str, shapes: Sequence[Any], rows: Mask, varying: Mask) -> Answer:
        pairs = zip(self._fit.table.column(text), shapes, rows)
        if _FRESH.search(text):
            return Answer(text, varying & mask_of(keep and agrees(a, b) for a, b, keep in pairs))
        return Answer(text, mask_of(a == b for a, b, _ in pairs))

    def _find(self, shapes: Sequence[Any], subset: Mask, deep: bool, varying: Mask) -> str | None:
        def data_dependent(where: Ints, sizes: Ints, index: int) -> str | None:
            pairs = set(zip(self._fit.groups[where].tolist(), sizes.tolist()))
            differs = len(pairs) > len({group for group, _ in pairs})
            return f"hole{index}" if differs and varying[where].all() else None

        self._searches += 1
        where = np.flatnonzero(subset) if self._searches <= _MAX_SEARCHES else np.arange(0)
        # A stride through the rows meets unlike calls early, so wrong templates fail fast.
        order = where[np.argsort(where * 7919 % 997, kind="stable")]
        return (
            self._shapes.find(order.tolist(), shapes, deep, data_dependent) if len(where) else None
        )

    def _name_dynamic_sizes(self, choice: Choice, shapes: Sequence[Any], rows: Mask) -> Choice:
        """Later results can then have the same size as this one."""
        remaining, names, cases = rows & self._fit.live, dict[str, str](), []
        for when, text in choice.cases:
            chosen = remaining & self._fit.table.mask(when) if when else remaining
            remaining = remaining & ~chosen
            for hole in dict.fromkeys(_FRESH.findall(text)):
                if hole not in names:
                    taken = {*self._fit.table.arguments, *self._fit.findings.dynamic}
                    names[hole] = next(
                        n
                        for i in itertools.count(1)
                        if (n := f"count{i if i > 1 else ''}") not in taken
                    )
                sizes = self._fit.findings.dynamic.setdefault(names[hole], {})
                for row in np.flatnonzero(chosen).tolist():
                    pairs = zip(self._fit.table.column(text)[row], shapes[row])
                    sizes.update((row, size) for guess, size in pairs if guess == HOLES[hole])
            cases.append((when, _FRESH.sub(lambda match: names[match[0]], text)))
        for name in names.values():
            self._fit.table.named[name] = None
            self._fit.table.name_size(name, self._fit.findings.dynamic[name])
        if names:
            self._shapes = Shapes(self._fit.table)
        return Choice(cases)
