"""Explains a size by chains of blocks, caps and padding, with another chain past some condition.

Kernels choose a tile or a method by their sizes. No one formula then fits, so each is scored by
the rows that it does fit, and the conditions between them are found afterwards.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from codegen.infer.grammar.formula import Formula, combine, compute
from codegen.infer.grammar.table import Ints, Mask
from codegen.probe import tuning

_POWERS = tuple(2**n for n in range(1, 13))
#: Rows that all chains are tried on, and the first factors that are tried in a product.
_SAMPLE, _FACTORS = 56, 6
#: How many times the rows of a single chain a product must explain, to be worth its length.
_GAIN = 1.3
#: A cap that is no power of two is looked for up to here.
_MAX_CAP = 2048
#: Characters of a formula that cost as much as one value explained, so length only breaks ties.
_WIDTH_PER_VALUE = 99
#: The share of the sampled rows that a piece must explain, since only a few pieces are allowed.
_MIN_SHARE = 0.25
#: Rows that a step of a chain costs. It is above 1, so that no step is added for a single row.
_STEP_PENALTY = 1.1
#: The single chains, second factors, caps and constant factors that are followed up. They bound the
#: time of the search.
_BEST_SINGLES, _BEST_SECONDS, _BEST_CAPS, _SCALES = 12, 3, 3, 6
#: A cap must divide the target in more than 1 in 2.5 of the rows above it, and in more than two,
#: since any small number divides some by chance.
_ROWS_PER_HIT, _CHANCE_HITS = 2.5, 2


class _Step(NamedTuple):
    operator: str
    operand: Formula


def pieces(variables: Sequence[Formula], target: Ints) -> list[Formula]:
    """Returns formulas that between them give `target` in every row, or an empty list."""
    found, left = list[Formula](), np.ones(len(target), dtype=bool)
    is_plain = np.all([target > 0, *(v.values > 0 for v in variables)], axis=0)
    while left.any():
        if len(found) == tuning.MAX_CASES or not (left & is_plain).any():
            return []
        chains = _Chains(variables, target, _sample(variables, target, left & is_plain))

        def merit(formula: Formula) -> float:
            explained = np.unique(target[left & (formula.values == target)])
            return len(explained) - formula.node.width / _WIDTH_PER_VALUE

        best = max(chains.singles(), key=merit)
        if (best.values != target)[left].any():
            # A product can always be bent to fit a few rows of the next piece too.
            product = max(chains.products(), key=merit, default=best)
            is_whole = (product.values == target)[left].all()
            best = product if is_whole or merit(product) > _GAIN * merit(best) else best
        if (best.values == target)[chains.rows].mean() < _MIN_SHARE:
            return []
        found.append(best)
        left &= best.values != target
    return found


def _sample(variables: Sequence[Formula], target: Ints, rows: Mask) -> Ints:
    """Returns a few of `rows` that differ as much as they can. In small rows, most chains agree."""
    where = np.flatnonzero(rows)
    volumes = np.prod([np.log2(v.values[where] + 1.0) for v in variables], axis=0)
    columns = (target[where], volumes, *(v.values[where] for v in variables))
    spreads = [np.unique(column, return_index=True)[1] for column in columns]
    shares = (_SAMPLE // 2, _SAMPLE // 4, *[_SAMPLE // 4 // len(variables) + 1] * len(variables))
    picks = (s[np.linspace(0, len(s) - 1, n).astype(int)] for s, n in zip(spreads, shares))
    chosen: Ints = where[np.unique(np.concatenate(list(picks)))]
    return chosen


class _Chains:
    """Every chain of up to two steps on a variable, with its values on `rows`, shortest first."""

    def __init__(self, variables: Sequence[Formula], target: Ints, rows: Ints) -> None:
        self.rows, self._wanted = rows, target[rows]
        self._variables, self._caps = variables, _caps(variables, target[rows], rows)
        self._steps = [list(self._steps_from(variable)) for variable in variables]
        blocks, self._recipes = list[Ints](), list[Ints]()
        level = [(v.values[rows][None], np.array([[at, -1, -1]])) for at, v in enumerate(variables)]
        for depth in range(3):
            if depth:
                level = [self._extended(*each, depth) for each in level]
            blocks += (values for values, _ in level)
            self._recipes += (recipes for _, recipes in level)
        matrix = np.concatenate(blocks)
        kept = _firsts(matrix)
        self._matrix, self._recipe = matrix[kept], np.concatenate(self._recipes)[kept]

    def _steps_from(self, variable: Formula) -> Iterator[_Step]:
        number = variable.number
        for operator in ("round_up", "ceil_div", "//"):
            yield from (_Step(operator, number(n)) for n in _POWERS[:10])
        for operator in ("min", "max"):
            yield from (_Step(operator, number(n)) for n in (*_POWERS, *self._caps))
        yield from (_Step("*", number(2)), _Step("+", number(1)), _Step("-", number(1)))
        for other in (other for other in self._variables if other is not variable):
            operators = ("ceil_div", "//", "round_up", "*", "min", "max")
            yield from (_Step(operator, other) for operator in operators)
            # Each of a number of groups is padded by less than a block.
            yield from (_Step("+", other.affine(n - 1, 0)) for n in (2, 3, *_POWERS[1:8]))

    def _extended(self, values: Ints, recipes: Ints, depth: int) -> tuple[Ints, Ints]:
        kept = _firsts(values)
        steps, values, recipes = self._steps[recipes[0, 0]], values[kept], recipes[kept]
        longer = np.tile(recipes, (len(steps), 1))
        longer[:, depth] = np.repeat(np.arange(len(steps)), len(recipes))
        results = [compute(s.operator, values, s.operand.values[self.rows]) for s in steps]
        return np.concatenate(results), longer

    def _formula(self, index: int) -> Formula:
        at, *taken = self._recipe[index].tolist()
        formula: Formula = self._variables[at]
        for step in (self._steps[at][step] for step in taken if step >= 0):
            formula = combine(step.operator, formula, step.operand)
        return formula

    def _best(self, scores: Ints, count: int) -> list[int]:
        """Returns the indices of the `count` best chains, after a penalty for each step."""
        penalised = scores - _STEP_PENALTY * (self._recipe[:, 1:] >= 0).sum(axis=1)
        return [int(index) for index in np.argsort(-penalised, kind="stable")[:count]]

    def singles(self) -> Iterator[Formula]:
        """Yields the commonest target as a constant, then the chains that equal it in most rows."""
        values, counts = np.unique(self._wanted, return_counts=True)
        yield self._variables[0].number(int(values[counts.argmax()]))
        yield from map(
            self._formula, self._best((self._matrix == self._wanted).sum(axis=1), _BEST_SINGLES)
        )

    def products(self) -> Iterator[Formula]:
        """Yields products of a chain that divides the target, another chain and a number."""
        matrix, wanted = np.maximum(self._matrix, 1), self._wanted
        common = np.gcd.reduce(matrix, axis=1)
        order = np.argsort(common, kind="stable")
        bare = np.zeros(len(matrix), dtype=bool)
        bare[order[_firsts((matrix // common[:, None])[order])]] = True
        divides = wanted % matrix == 0
        weights = (np.log2(matrix / common[:, None]) * divides).sum(axis=1) * divides.mean(axis=1)
        # The best of each variable, since those of one variable are mostly variants of one chain.
        owners, count = self._recipe[:, 0], _FACTORS // len(self._variables) + 1
        each = (self._best(weights * bare * (owners == at), count) for at in np.unique(owners))
        useful = np.flatnonzero(bare & (divides.mean(axis=1) >= _MIN_SHARE))
        for first in (None, *(index for best in each for index in best)) if len(useful) else ():
            products = matrix[useful] * (1 if first is None else matrix[first])
            scales = np.where(
                wanted % np.maximum(products, 1), 0, wanted // np.maximum(products, 1)
            )
            pivots = scales[:, :: max(len(wanted) // _SCALES, 1)]
            hits = (scales[:, None] == pivots[:, :, None]).sum(axis=2) * (pivots > 0)
            scores = np.zeros(len(matrix), dtype=np.int64)
            scores[useful] = hits.max(axis=1)
            for second in (index for index in self._best(scores, _BEST_SECONDS) if scores[index]):
                at, chain = int(np.searchsorted(useful, second)), self._formula(second)
                whole = chain if first is None else combine("*", self._formula(first), chain)
                yield whole.affine(int(pivots[at, hits[at].argmax()]), 0)


def _firsts(matrix: Ints) -> Ints:
    """Returns the indices of the rows of `matrix` that equal no earlier one."""
    keys = matrix @ np.random.default_rng(0).integers(1, 2**62, matrix.shape[1])
    return np.sort(np.unique(keys, return_index=True)[1])


def _caps(variables: Sequence[Formula], wanted: Ints, rows: Ints) -> list[int]:
    """Returns likely caps: numbers that often divide the target where a variable is above them."""
    numbers = np.array([n for n in range(3, _MAX_CAP) if n & (n - 1)])[:, None]
    divides, scores = wanted % numbers == 0, np.zeros(len(numbers))
    for above in (variable.values[rows] > numbers for variable in variables):
        hits = (divides & above).sum(axis=1)
        scores = np.maximum(
            scores, hits * (_ROWS_PER_HIT * hits > above.sum(axis=1)) * (hits > _CHANCE_HITS)
        )
    best = np.argsort(-scores * np.log(numbers[:, 0]))[:_BEST_CAPS]
    return [int(numbers[index, 0]) for index in best if scores[index]]
