"""Fits a shape: finds templates for ever more rows, and the sizes that the data decides."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from codegen.infer.fit.decisions import Answer
from codegen.infer.fit.ordinary import unbroadcast
from codegen.infer.fit.state import Choice, Fit, mask_of, undominated
from codegen.infer.fit.subsets import most_ordinary, subsets
from codegen.infer.fit.support import may_be_chance
from codegen.infer.fit.templates import Templates, agrees, holes_in
from codegen.infer.grammar import conditions
from codegen.infer.grammar.nodes import HOLES, Form, Node, local
from codegen.infer.grammar.table import HOLE_OF, Ints, Mask
from codegen.infer.rule import Unexplained
from codegen.probe import tuning

#: Unexplained rows from which a search for one more answer starts, per shape.
_PIVOTS = 7
#: A shape is static under a flag if that many rows with other data left it unchanged, and formulas
#: explain that share of the rows. Otherwise the data may have had no chance to change it.
_MIN_REFILLS, _STATIC_SHARE = 7, 0.75
#: The answers that cover most rows are tried as one. Each try is a search.
_MAX_UNIFIED = 4


def _follows_data(shape: Node) -> bool:
    return any(variable.form is not Form.ARGUMENT for variable in shape.variables)


def _sizes_in(shapes: Sequence[Node]) -> list[Node]:
    """Returns the sizes that fill the holes of the templates of `shapes`."""
    nodes = (node for shape in shapes for node in shape.walk())
    return [part for node in nodes if node.form in (Form.TUPLE, Form.CALL) for part in node.parts]


class ShapeFitter:
    """Fits the shapes of an op's results, one after another."""

    def __init__(self, fit: Fit) -> None:
        self._fit, self.templates, self._searches = fit, Templates(fit.table), 0
        #: The answers for the result before this one, which often has the same shape.
        self._last: list[Node] = []

    def shape(self, part: str, shapes: Sequence[Any], rows: Mask) -> Choice:
        """Returns the cases that give `shapes` on `rows`. `part` names the result in error
        messages.

        If none fit, it tries again without the calls in which the kernel broadcast a size of 1.
        """
        fit = self._fit
        try:
            return self._shape(part, shapes, rows)
        except Unexplained:
            if not (ties := list(unbroadcast(fit.table, fit.observed, fit.live))):
                raise
        fit.limit(ties)
        return self._shape(part, shapes, rows)

    def _shape(self, part: str, shapes: Sequence[Any], rows: Mask) -> Choice:
        """Returns the cases that give `shapes` on the live `rows`, or raises Unexplained.

        It tries the shapes that were read, and those of earlier rounds and results. Then it picks a
        row that none explains, searches on the rows like it, and repeats.
        """
        fit, rows = self._fit, rows & self._fit.live
        sides, hopeless = self._steady_sides(shapes, rows), np.zeros_like(rows)
        varying = hopeless if sides is None else rows & ~np.any([hopeless, *sides], axis=0)
        read = [node.replaced(fit.read_holes) for node in fit.read_shapes]
        if sides is None and any(map(_follows_data, read)):
            # The data never changed the shape in a probe, but the code says that it can.
            answers = [self._answer(node, shapes, rows, rows) for node in read]
            answers.sort(key=lambda answer: not _follows_data(answer.node))
            choice = fit.decide(part, answers, rows, conditions.SHAPE)
            return self._name_dynamic_sizes(choice, shapes, rows, fit.read_holes)
        is_unexplained = fit.leaves_open and sides is None
        if fit.leaves_open:
            sides, varying = None, rows
        in_scope = {*fit.table.arguments, *fit.table.named, *HOLE_OF.values()}
        known = [node for node in fit.memory.get(part, ()) if set(node.variables) <= in_scope]
        static = [self._answer(n, shapes, rows, varying) for n in read if not _follows_data(n)]
        # A shape that was read for one rank must not stand in the way of one for all ranks.
        answers = [answer for answer in static if answer.holds[rows].all()][:1]
        answers = answers or [self._answer(node, shapes, rows, varying) for node in known]
        if not answers:
            same = [self._answer(node, shapes, rows, varying) for node in self._last]
            answers = same if np.any([~rows, *(a.holds for a in same)], axis=0).all() else []
        for attempt in range(_PIVOTS):
            if any(answer.holds[rows].all() for answer in answers):
                break
            unexplained = rows & ~np.any([hopeless, *(a.holds for a in answers)], axis=0)
            if not unexplained.any():
                # Old answers may cover every row between them where one new one would do.
                if attempt == 0 and (node := self._find(shapes, rows, True, varying)):
                    answers.append(self._answer(node, shapes, rows, varying))
                break
            pivot, subset = most_ordinary(fit, unexplained), rows
            # A size that the data decides is looked for only where it can.
            for subset, deep in subsets(fit.table, pivot, rows & (varying == varying[pivot])):
                node = self._find(shapes, subset, deep, varying)
                if node and (answer := self._answer(node, shapes, rows, varying)).holds[pivot]:
                    answers.append(answer)
                    break
            else:
                hopeless = hopeless | subset
                hopeless[pivot] = True
                if fit.observed[pivot]:
                    break
        if sides:
            # Where no formula fits either, the data just had no chance to change the shape.
            explained = np.any([~rows, *(answer.holds for answer in answers)], axis=0)
            varying = ~np.any(
                [~rows, *(s for s in sides if explained[s].mean() > _STATIC_SHARE)], axis=0
            )
            answers = [self._answer(answer.node, shapes, rows, varying) for answer in answers]
            if not explained.all() and (node := self._find(shapes, varying, True, varying)):
                answers.append(self._answer(node, shapes, rows, varying))
        missed = rows & ~np.any([~rows, *(answer.holds for answer in answers)], axis=0)
        answers += (answer for answer in static if answer.holds[missed].any())
        answers = self._unified(answers, shapes, rows, varying)
        fit.memory[part] = [answer.node for answer in answers]
        choice = fit.decide(part, answers, rows, (*conditions.SHAPE, "dtype", "layout", "step"))
        nodes = [node for _, node in choice.cases]
        is_cut = (rows & ~fit.live).any() or any(node in known for node in nodes)
        if is_cut and sides is None and not fit.leaves_open and nodes[0] not in read:
            # The calls that were left out may have been all that needed a long answer.
            if short := self._find(shapes, rows & fit.live, False, varying):
                choice = Choice([(None, short)])
        integers, names = self.templates.integers, dict[Node, Node]()
        guessed = {*fit.memory.get("guessed", ()), *integers.guessed}
        fit.memory["guessed"] = [*guessed]
        cases = [(w, self._without_chance(n, guessed, shapes, rows)) for w, n in choice.cases]
        if cases != list(choice.cases):
            choice, is_unexplained = Choice(cases), True
        self._last = [node for _, node in choice.cases if not _follows_data(node)]
        integers.settle(node for _, node in choice.cases)
        for size in _sizes_in([node for _, node in choice.cases if node not in read]):
            fit.has_guessed |= size in guessed
            fit.gaps += integers.gaps.get(size, ())
        choice = self._name_dynamic_sizes(choice, shapes, rows, names)
        fit.unexplained += names.values() if is_unexplained else ()
        return choice

    def _without_chance(
        self, shape: Node, guessed: set[Node], shapes: Sequence[Any], rows: Mask
    ) -> Node:
        """Returns `shape` with a hole for each `guessed` size that may fit only by chance."""
        fit = self._fit
        holds = self._answer(shape, shapes, rows, rows).holds & rows & fit.live
        sizes = (size for size in dict.fromkeys(_sizes_in([shape])) if size in guessed)
        doubted = (size for size in sizes if may_be_chance(size, fit.table, holds))
        spare = (hole for hole in HOLES if hole not in shape.variables)
        return shape.replaced(dict(zip(doubted, spare)))

    def _unified(
        self, answers: list[Answer], shapes: Sequence[Any], rows: Mask, varying: Mask
    ) -> list[Answer]:
        """Returns `answers`, with one in place of two wherever a search on both finds one."""
        answers = undominated(sorted(answers, key=lambda answer: answer.node.width), rows)
        static = [answer for answer in answers if not holes_in(answer.node)]
        static.sort(key=lambda answer: -(answer.holds & rows).sum())
        for number, other in enumerate(static[1:_MAX_UNIFIED]):
            both = rows & (static[0].holds | other.holds)
            is_deep = number == 0 or len(other.node.parts) == len(static[0].node.parts)
            if node := self._find(shapes, both, is_deep, np.zeros_like(rows)):
                static[0] = self._answer(node, shapes, rows, varying)
                answers.append(static[0])
        return undominated(answers, rows)

    def _steady_sides(self, shapes: Sequence[Any], rows: Mask) -> list[Mask] | None:
        """Returns the rows of each flag value under which the data never changed the shape.

        Returns None if the data never changed it at all.
        """
        table, groups, seen = self._fit.table, self._fit.groups, dict[int, set[Any]]()
        for row in np.flatnonzero(rows).tolist():
            seen.setdefault(groups[row], set()).add(shapes[row])
        varied = mask_of(len(seen.get(group, ())) > 1 for group in groups)
        if not varied.any():
            return None
        refilled = rows & (np.bincount(groups[rows], minlength=groups.max() + 1)[groups] > 1)
        sides = (table.mask(test) for _, test in conditions.conditions(table, ("flag",)))
        return [
            rows & s
            for s in sides
            if not (s & varied).any() and (s & refilled).sum() >= _MIN_REFILLS
        ]

    def _answer(self, node: Node, shapes: Sequence[Any], rows: Mask, varying: Mask) -> Answer:
        pairs = zip(self._fit.table.column(node), shapes, rows)
        if holes_in(node):
            return Answer(node, varying & mask_of(keep and agrees(a, b) for a, b, keep in pairs))
        return Answer(node, mask_of(a == b for a, b, _ in pairs))

    def _find(self, shapes: Sequence[Any], subset: Mask, deep: bool, varying: Mask) -> Node | None:
        def is_dynamic(where: Ints, sizes: Ints) -> bool:
            if self._fit.leaves_open:
                return True
            pairs = set(zip(self._fit.groups[where].tolist(), sizes.tolist()))
            return len(pairs) > len({group for group, _ in pairs}) and bool(varying[where].all())

        self._searches += 1
        if self._searches > tuning.MAX_SEARCHES or not subset.any():
            return None
        # A stride through the rows meets unlike calls early, so wrong templates fail fast.
        where = np.flatnonzero(subset)
        order = where[np.argsort(where * 7919 % 997, kind="stable")]
        return self.templates.find(order, shapes, deep, is_dynamic)

    def _name_dynamic_sizes(
        self, choice: Choice, shapes: Sequence[Any], rows: Mask, names: dict[Node, Node]
    ) -> Choice:
        """Returns `choice` with a name for each hole, and adds those to `names`.

        Later results can then have the same size.
        """
        fit, remaining = self._fit, rows & self._fit.live
        for when, node in choice.cases:
            chosen = remaining & fit.table.mask(when) if when else remaining
            remaining = remaining & ~chosen
            for hole in holes_in(node):
                number = len(fit.dynamic) + 1 if fit.dynamic else ""
                sizes = fit.dynamic.setdefault(names.setdefault(hole, local(f"count{number}")), {})
                column = fit.table.column(node)
                for row in np.flatnonzero(chosen).tolist():
                    pairs = zip(column[row], shapes[row])
                    sizes.update((row, n) for guess, n in pairs if HOLE_OF.get(guess) is hole)
        for name in names.values():
            fit.table.name_size(name, fit.dynamic[name])
            self.templates = Templates(fit.table)
        return Choice([(when, node.replaced(names)) for when, node in choice.cases])
