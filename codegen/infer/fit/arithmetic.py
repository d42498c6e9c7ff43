"""Finds the shortest formula over a few variables that gives a column of sizes."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import cached_property

import numpy as np
import sympy

from codegen.infer.grammar.formula import Formula, combine, compute
from codegen.infer.grammar.nodes import Node, call, node_of
from codegen.infer.grammar.table import Ints

_COMMUTATIVE = ("*", "+", "min", "max")
_ORDERED = ("-", "//", "ceil_div", "round_up", "%")
#: Rows that a candidate is tried on before it is tried on all.
_SCREEN = 10
#: Offsets of a numerator that are compared, to find the roundest.
_MAX_OFFSET = 64
#: Joining pairs with pairs is quadratic in them, so it takes only some, and only of few variables.
_MAX_NESTED_PAIRS, _MAX_NESTED_VARIABLES = 60, 4
#: A variable that reaches this is no exponent, because the power would be no size.
_MAX_EXPONENT = 32
#: Candidates that each search follows up once they pass its screen. They bound its time.
_MAX_COLLINEAR, _MAX_NUMERATORS, _MAX_SUMS, _MAX_FACTORS = 30, 40, 6, 3
#: The numerator of a ratio such as `x * 3 // 2` is below this. A larger one is likely chance.
_MAX_RATIO = 8
#: Consecutive divisors that are tried besides the powers of two, since their range may be huge.
_MAX_DIVISORS = 48
#: The likeliest variables that go into a polynomial, that are searched for a block, and that are
#: then combined. The cost grows steeply with each.
_POLYNOMIAL_VARIABLES, _BLOCK_VARIABLES, _BLOCK_TERMS = 6, 4, 8
#: Rows that a numerator, and a block, must be fitted on. On fewer, too much fits by chance.
_MIN_UNDIVIDED_ROWS, _MIN_BLOCK_ROWS = 20, 6
#: A variable that equals another in this share of the rows is tied to it, and cannot be held still.
_TIED_SHARE = 0.8
#: How far a fitted coefficient may be from a whole number. A rounded target disturbs it more.
_EXACT_TOLERANCE, _ROUNDED_TOLERANCE = 1e-4, 0.2
#: A polynomial with more terms than this is probably overfitted.
_MAX_MONOMIALS = 5
#: Powers of two below `2 ** _DIVISOR_BITS` are tried first as divisors, as the likeliest blocks.
_DIVISOR_BITS = 18
#: Rows under a cap that the formula inside it needs, as many as an affine one does.
_MIN_UNCLAMPED_ROWS = 4
#: A factor must take this many values in the first rows. One that hardly varies divides by chance.
_FACTOR_SAMPLE, _MIN_FACTOR_VALUES = 60, 3


def find_formula(
    variables: Sequence[Formula], target: Ints, depth: int = 0, rows: Ints | None = None
) -> Formula | None:
    """Returns a short formula that gives `target` on `rows`, or None.

    The formula has values on all rows. It needs several more distinct rows than it has parts, or
    anything would fit. A greater `depth` leaves out the costly searches.
    """
    rows = np.arange(len(target)) if rows is None else rows
    wanted = target[rows]
    if wanted.min() == wanted.max():
        return Formula(node_of(int(wanted[0])), np.full_like(target, wanted[0]))
    for rows_needed, step in _Search(variables, target, depth, rows).steps():
        if len(rows) < rows_needed:
            break
        for formula in step:
            if np.array_equal(formula.values[rows], wanted) and not _scales_by_flag(formula.node):
                return formula
    return None


def _scales_by_flag(formula: Node) -> bool:
    """Returns whether `formula` uses a flag other than by adding it, which should be a case."""
    products = (node for node in formula.walk() if node.label not in ("+", "-"))
    return any(part.calls("int") for node in products for part in node.parts)


class _Search:
    """The ways to search for one formula. Each yields candidates, which the caller checks."""

    def __init__(self, variables: Sequence[Formula], target: Ints, depth: int, rows: Ints) -> None:
        self.variables = [v for v in variables if np.ptp(v.values[rows]) > 0]
        self.target, self.depth, self.rows, self.wanted = target, depth, rows, target[rows]
        # A few rows with distinct targets rule out nearly every candidate.
        _, firsts = np.unique(self.wanted, return_index=True)
        spread = np.linspace(0, len(firsts) - 1, min(len(firsts), _SCREEN)).astype(int)
        self.screen = rows[firsts[spread]]

    def steps(self) -> Iterator[tuple[int, Iterator[Formula]]]:
        """Yields each search, shortest formulas first, with the number of rows that it needs."""
        yield 2, iter(self.variables)
        yield 4, self.affine(self.variables)
        yield 6, iter(self.pairs)
        yield 6, self.quotients(self.variables)
        yield 8, self.affine(self.pairs)
        yield 8, self.clamped()
        yield 12, self.quotients(self.pairs)
        yield 12, self.polynomial()
        if self.depth < 2:
            yield 16, self.nested(self.variables)
        if self.depth == 0:
            yield 20, self.divided()
            yield 20, self.rounded()
            yield 20, self.with_blocks()
            yield 20, self.factored()
            yield 30, self.nested(
                self.pairs[:_MAX_NESTED_PAIRS]
                if len(self.variables) <= _MAX_NESTED_VARIABLES
                else ()
            )

    @cached_property
    def pairs(self) -> list[Formula]:
        """The distinct formulas that apply one operator to the variables."""
        found = [
            combine(operator, a, b)
            for operator in _COMMUTATIVE
            for a, b in itertools.combinations(self.variables, 2)
        ]
        for v in self.variables:
            bits = np.ceil(np.log2(np.maximum(v.values, 1))).astype(np.int64)
            found += [v.plus(1), v.plus(-1), v.affine(2, 0), combine("*", v, v)]
            found += [Formula(call("abs", v.node), np.abs(v.values))]
            found += [Formula(call("next_power_of_2", v.node), 1 << bits)]
        for operator in _ORDERED:
            found += [combine(operator, a, b) for a, b in itertools.permutations(self.variables, 2)]
        for exponent in (
            v for v in self.variables if 0 <= v.values.min() <= v.values.max() < _MAX_EXPONENT
        ):
            bases = [b for v in self.variables if v is not exponent for b in (v, v.plus(1))]
            found += [combine("**", base, exponent) for base in (exponent.number(2), *bases)]
        distinct = {v.values.tobytes(): v for v in self.variables}
        return [f for f in found if distinct.setdefault(f.values.tobytes(), f) is f]

    def matrix(self, formulas: Sequence[Formula]) -> Ints:
        """Returns the values of `formulas` on the screening rows, one formula per row."""
        return np.array([f.values[self.screen] for f in formulas]).reshape(
            len(formulas), len(self.screen)
        )

    def affine(self, formulas: Sequence[Formula]) -> Iterator[Formula]:
        """Yields `scale * formula + constant`, for those of `formulas` that pass the screen."""
        for index in self.collinear(self.matrix(formulas)):
            yield from self.scaled(formulas[index])

    def collinear(self, matrix: Ints) -> list[int]:
        """Returns the rows of `matrix` of which the screened target is a linear function."""
        rise, run = self.target[self.screen] - self.target[self.screen[0]], matrix - matrix[:, :1]
        fits = (run * rise[-1] == rise * run[:, -1:]).all(axis=1) & (run[:, -1] != 0)
        return [int(index) for index in np.flatnonzero(fits)[:_MAX_COLLINEAR]]

    def scaled(self, formula: Formula) -> Iterator[Formula]:
        """Yields `formula`, scaled and shifted to meet the lowest and the highest target."""
        low, high = self.screen[0], self.screen[-1]
        rise = int(self.target[high] - self.target[low])
        scale, rest = divmod(rise, int(formula.values[high] - formula.values[low]))
        constant = int(self.target[low]) - scale * int(formula.values[low])
        if rest == 0 and (scale > 0 or constant >= 0):
            yield formula.affine(scale, constant)
        elif rest and self.target[high] > 0 < formula.values[high]:
            ratio = Fraction(int(self.target[high]), int(formula.values[high]))
            if (
                ratio.numerator < _MAX_RATIO
                and not (formula.values[self.rows] * ratio.numerator % ratio.denominator).any()
            ):
                yield combine(
                    "//", formula.affine(ratio.numerator, 0), formula.number(ratio.denominator)
                )

    def quotients(self, numerators: Sequence[Formula]) -> Iterator[Formula]:
        """Yields `scale * ((numerator + offset) // divisor) + constant`, with solved constants."""
        lowest = int(self.wanted.min())
        scale = int(np.gcd.reduce(self.wanted - lowest))
        steps = (self.wanted - lowest) // scale
        rising = (np.diff(self.matrix(numerators), axis=1) > 0).all(axis=1)
        for index in np.flatnonzero(rising)[:_MAX_NUMERATORS]:
            numerator = numerators[index]
            values, top = numerator.values[self.rows], int(steps.max())
            span = int(values[steps == top].min() - values[steps == 0].max())
            widest = int(values[steps == top].max() - values[steps == 0].min())
            low = max(2, widest // (top + 1))
            high = span // max(top - 1, 1) + 1 if top > 1 else 2 * widest
            round_numbers = [2**n for n in range(1, _DIVISOR_BITS) if low <= 2**n <= high]
            for divisor in (*round_numbers, *range(low, min(high, low + _MAX_DIVISORS) + 1)):
                rest = values - divisor * steps
                # Any `start` in this range gives `steps == (values - start) // divisor`.
                starts = range(int(rest.max()) - divisor + 1, int(rest.min()) + 1)
                if starts:
                    yield from _quotient(numerator, divisor, starts, scale, lowest, top)

    def clamped(self) -> Iterator[Formula]:
        """Yields formulas that are capped at the highest target, or raised to the lowest."""
        for operator, bound in (("min", self.wanted.max()), ("max", self.wanted.min())):
            yield from (combine(operator, v, v.number(int(bound))) for v in self.variables)
            free = self.rows[self.wanted != bound]
            if self.depth < 2 and _MIN_UNCLAMPED_ROWS <= len(free) <= len(self.rows) - 2:
                if inner := find_formula(self.variables, self.target, self.depth + 1, free):
                    yield from (inner, combine(operator, inner, inner.number(int(bound))))

    def polynomial(self, exact: bool = True) -> Iterator[Formula]:
        """Yields polynomials of degree 1 to 3 in the variables, fitted by least squares."""
        variables = self.variables[:_POLYNOMIAL_VARIABLES]
        for degree in (1, 2, 3):
            products = [
                factors
                for n in range(1, degree + 1)
                for factors in itertools.combinations_with_replacement(variables, n)
            ]
            if 2 * len(products) < len(self.rows):
                yield from _fit_polynomial(products, self.wanted, self.rows, exact)

    def nested(self, seconds: Sequence[Formula]) -> Iterator[Formula]:
        """Yields each pair joined with one of `seconds`.

        They are screened before any node is made.
        """
        matrix = self.matrix(self.pairs)
        sums = []
        for operator, second in itertools.product((*_COMMUTATIVE, *_ORDERED[:4]), seconds):
            column = second.values[self.screen]
            values = compute(operator, matrix, column)
            for index in self.collinear(values):
                yield from self.scaled(combine(operator, self.pairs[index], second))
            if operator in _ORDERED:
                for index in self.collinear(compute(operator, column, matrix)):
                    yield from self.scaled(combine(operator, second, self.pairs[index]))
            if operator in "*+-" and len(seconds) == len(self.variables):
                rising = np.flatnonzero((np.diff(values, axis=1) > 0).all(axis=1))
                sums += [
                    combine(operator, self.pairs[index], second) for index in rising[:_MAX_SUMS]
                ]
        yield from self.quotients(sums)

    def divided(self) -> Iterator[Formula]:
        """Yields a polynomial divided by a variable. It is fitted on the rows where that is 1."""
        for divisor in self.variables[:_POLYNOMIAL_VARIABLES]:
            whole = np.flatnonzero(divisor.values == 1)
            if (
                len(whole) >= _MIN_UNDIVIDED_ROWS
                and divisor.values.min() >= 1
                and np.ptp(self.target[whole]) > 0
            ):
                for found in _Search(self.variables, self.target, 1, whole).polynomial():
                    yield from (combine(how, found, divisor) for how in ("//", "ceil_div"))

    def rounded(self) -> Iterator[Formula]:
        """Yields a polynomial rounded to a multiple.

        On large rows, rounding hardly disturbs a fit.
        """
        if np.gcd.reduce(self.wanted) > 1:
            for found in self.polynomial(exact=False):
                yield from self.quotients([found])

    def with_blocks(self) -> Iterator[Formula]:
        """Yields a formula over blocked variables, such as `round_up(m, 128)`.

        Each block is found on rows in which the other variables are constant.
        """
        blocks = []
        for variable in self.variables[:_BLOCK_VARIABLES]:
            others = [
                v.values for v in self.variables[:_BLOCK_VARIABLES] if not _follows(v, variable)
            ]
            keys = list(zip(*others)) if others else []
            for key, count in Counter(keys).most_common(2):
                rows = np.flatnonzero([each == key for each in keys])
                if count < _MIN_BLOCK_ROWS or np.ptp(self.target[rows]) == 0:
                    continue
                part = self.target // np.gcd.reduce(self.target[rows])
                found = find_formula([variable], part, 1, rows)
                if found and found.node.has("ceil_div", "//", "min", "max"):
                    blocks.append(found)
                    break
        if blocks:
            formula = find_formula([*blocks, *self.variables][:_BLOCK_TERMS], self.target, 1)
            yield from [formula] if formula else ()

    def factored(self) -> Iterator[Formula]:
        """Yields a term that divides the target, times a formula for the rest."""
        tried = 0
        for factor in (*self.variables, *self.pairs):
            nonzero = factor.values != 0
            if (
                tried >= _MAX_FACTORS
                or factor.values.min() < 0
                or len(np.unique(factor.values[:_FACTOR_SAMPLE])) < _MIN_FACTOR_VALUES
            ):
                continue
            if (
                not (self.target[nonzero] % factor.values[nonzero]).any()
                and not self.target[~nonzero].any()
            ):
                tried += 1
                rest = self.target // np.maximum(factor.values, 1)
                if other := find_formula(self.variables, rest, 1, np.flatnonzero(nonzero)):
                    yield combine("*", factor, other)


def _follows(other: Formula, variable: Formula) -> bool:
    """Returns whether `other` equals `variable` in most rows."""
    return other is variable or bool((other.values == variable.values).mean() > _TIED_SHARE)


def _quotient(
    numerator: Formula, divisor: int, starts: range, scale: int, lowest: int, steps: int
) -> Iterator[Formula]:
    """Yields a division as `//` or `ceil_div` if one fits, and else with the roundest offset."""
    by = numerator.number(divisor)
    for operator, phase in (("//", 0), ("ceil_div", 1)):
        start = starts[0] + (phase - starts[0]) % divisor
        if start in starts:
            shift = (start - phase) // divisor + phase
            yield combine(operator, numerator, by).affine(scale, lowest - scale * shift)
            return
    # One step shows where the offset is, but not how far off the next one would be.
    if steps > 1:
        # Of the offsets that fit, a person would have written the roundest.
        start = min(starts[:_MAX_OFFSET], key=lambda s: (-math.gcd(s, 1000 * 2**10), abs(s)))
        yield combine("//", numerator.plus(-start), by).affine(scale, lowest)


def _fit_polynomial(
    products: Sequence[Sequence[Formula]], target: Ints, rows: Ints, exact: bool
) -> Iterator[Formula]:
    """Yields the sum of `products` that fits `target`, if its coefficients are whole or halves."""
    columns = [
        np.prod([f.values[rows].astype(float) for f in factors], axis=0) for factors in products
    ]
    matrix = np.array([*columns, np.ones(len(target))]).T
    weights = np.abs(matrix).max(axis=1) ** (-1.0 if exact else 0.0)
    solution = np.linalg.lstsq(matrix * weights[:, None], target * weights, rcond=None)[0]
    for denominator in (1, 2):
        coefficients = np.round(solution * denominator)
        coefficients[-1] *= exact
        errors = np.abs(coefficients - solution * denominator)[: None if exact else -1]
        if errors.max() > (_EXACT_TOLERANCE if exact else _ROUNDED_TOLERANCE):
            continue
        if not 0 < np.count_nonzero(coefficients[:-1]) <= _MAX_MONOMIALS:
            return
        if total := _shortest_sum([*zip(map(int, coefficients), [*products, ()])]):
            yield total if denominator == 1 else combine("//", total, total.number(2))
        return


_Terms = Sequence[tuple[int, Sequence[Formula]]]


def _sum(terms: _Terms) -> Formula | None:
    """Returns the sum of `terms` with a positive one first, or None if there is none."""
    total = None
    for coefficient, factors in sorted(terms, key=lambda t: (not t[1], t[0] < 0, -len(t[1]))):
        if total and not factors:
            total = total.plus(coefficient)
        elif coefficient < 0 and not total:
            return None
        elif coefficient:
            term = functools.reduce(functools.partial(combine, "*"), factors).affine(
                abs(coefficient), 0
            )
            total = combine("+" if coefficient > 0 else "-", total, term) if total else term
    return total


def _shortest_sum(terms: _Terms) -> Formula | None:
    """Returns the polynomial expanded or factored, whichever is shorter."""
    variables = list({f.node: f for _, factors in terms for f in factors}.values())
    symbols = {f.node: sympy.Symbol(f"v{n}") for n, f in enumerate(variables)}
    expression = sum(c * sympy.prod(symbols[f.node] for f in factors) for c, factors in terms)
    scale, pairs = sympy.Poly(expression, *symbols.values()).factor_list()
    parts = []
    for factor, power in pairs:
        powers = ((int(c), zip(variables, exponents)) for exponents, c in factor.terms())
        part = _sum([(c, [v for v, n in each for _ in range(n)]) for c, each in powers])
        parts.append(combine("**", part, part.number(power)) if part and power > 1 else part)
    product = [_sum([(int(scale), [p for p in parts if p])])] if all(parts) else []
    return min(filter(None, (_sum(terms), *product)), key=lambda f: f.node.width, default=None)
