"""Joins the terms of many paths into one, and makes it as short as a person would."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from codegen.evidence.paths import FALSE, ONE, TRUE, TakenBranch, Term, apply, literal
from codegen.infer.grammar.formula import compute
from codegen.infer.grammar.table import Mask
from codegen.infer.read.points import Points
from codegen.probe import tuning

DATA = Term("data")

_OPPOSITES = {"==": "!=", "<": ">=", "<=": ">"}
_OPPOSITES |= {b: a for a, b in _OPPOSITES.items()}
#: What `shortened` builds from two parts of a term, and how many parts it tries.
_JOINS, _PARTS = ("*", "+", "-", "//", "ceil_div", "round_up", "min", "max"), 14
#: Points on each side of a branch, below which they say too little about it.
_SUPPORT = 12
#: Points that rule out a pair of parts before it is evaluated on all.
_SCREEN = 24


def negated(test: Term) -> Term:
    """Returns `not test`, with the negation moved into its comparisons."""
    if test.operator in _OPPOSITES:
        return apply(_OPPOSITES[test.operator], *test.parts)
    if test.operator in ("and", "or"):
        return apply("or" if test.operator == "and" else "and", *map(negated, test.parts))
    return test.parts[0] if test.operator == "not" else apply("not", test)


def tidied(term: Term) -> Term:
    """Returns `term` with the idioms for rounding and shifting renamed, as in `ceil_div`."""
    if not term.parts:
        return term
    term = apply(term.operator, *map(tidied, term.parts))
    a, b = term.parts[0], term.parts[-1]
    match term.operator:
        case "not":
            return negated(a)
        case "neg" if a.operator == "//" and (top := _without_sign(a.parts[0])):
            return apply("ceil_div", top, a.parts[1])
        case "neg" if a.operator == "//" and (bottom := _without_sign(a.parts[1])):
            return apply("ceil_div", a.parts[0], bottom)
        case "//" if top := _before_padding(a, b):
            return apply("ceil_div", top, b)
        case "ceil" | "floor" if a.operator == "/" and not a.has("float"):
            return apply("ceil_div" if term.operator == "ceil" else "//", *a.parts)
        case "*" if a.operator == "ceil_div" and a.parts[1] == b:
            return apply("round_up", *a.parts)
        case "*" if b.operator == "ceil_div" and b.parts[1] == a:
            return apply("round_up", *b.parts)
        case "neg" if a.operator == "neg":
            return a.parts[0]
        case "<<" | ">>":
            scale = literal(2**b.label) if b.is_literal else tidied(apply("**", literal(2), b))
            how = "*" if term.operator == "<<" else "//"
            return scale if (a, how) == (ONE, "*") else tidied(apply(how, a, scale))
        case "**" if a == literal(2) and b.operator == "bit_length":
            inner = b.parts[0]
            if inner.operator == "-" and inner.parts[1] == ONE:
                return apply("next_power_of_2", inner.parts[0])
        case "&" if b.is_literal and b.label > 0 and not b.label & (b.label + 1):
            return apply("%", a, literal(b.label + 1))
        case "&" if b.is_literal and b.label < 0 and not -b.label & (-b.label - 1):
            return tidied(apply("*", apply("//", a, literal(-b.label)), literal(-b.label)))
        case ">=" if b == ONE and not a.has("/", "float"):
            return apply(">", a, literal(0))
    return term


def _without_sign(term: Term) -> Term | None:
    if term.operator == "int" and term.label < 0:
        return literal(-term.label)
    return term.parts[0] if term.operator == "neg" else None


def _before_padding(top: Term, bottom: Term) -> Term | None:
    """Returns `a` if `top` is `a + bottom - 1`, else None."""
    less = literal(bottom.label - 1) if bottom.is_literal else apply("-", bottom, ONE)
    if top.operator == "+" and top.parts[1] == less:
        return top.parts[0]
    if top.operator == "-" and top.parts[1] == ONE and top.parts[0].operator == "+":
        return top.parts[0].parts[0] if top.parts[0].parts[1] == bottom else None
    return None


def merged(paths: Sequence[tuple[Sequence[TakenBranch], Term | None]]) -> Term | None:
    """Returns one term that has each path's value under that path's branches.

    A value of None means that any value will do.
    """
    if not paths or not paths[0][0]:
        return paths[0][1] if paths else None
    test = paths[0][0][0].test
    then, otherwise = (
        merged([(rest[1:], value) for rest, value in paths if rest and rest[0] == (test, side)])
        for side in (True, False)
    )
    return chosen(tidied(test), then, otherwise) if then and otherwise else then or otherwise


def chosen(test: Term, then: Term, otherwise: Term) -> Term:
    """Returns `then if test else otherwise`, with the test around only what it changes."""
    if then == otherwise:
        return then
    is_alike = (then.operator, len(then.parts)) == (otherwise.operator, len(otherwise.parts))
    if is_alike and then.operator == "shape":
        return apply("shape", *(chosen(test, *pair) for pair in zip(then.parts, otherwise.parts)))
    is_plain = "shape" not in (then.operator, otherwise.operator)
    if test.has("data") or (is_plain and DATA in (then, otherwise)):
        # A check of the data says nothing about the sizes that a kernel accepts.
        return otherwise if then == FALSE else then if otherwise == FALSE else DATA
    for one, other, condition in ((then, otherwise, test), (otherwise, then, negated(test))):
        if one == TRUE:
            return condition if other == FALSE else apply("or", condition, other)
    for one, other, condition in ((then, otherwise, test), (otherwise, then, negated(test))):
        if other == FALSE:
            return apply("and", condition, one)
        if one.operator == "if" and other in one.parts[1:]:
            inner, first, second = one.parts
            inner, value = (inner, first) if other == second else (negated(inner), second)
            return apply("if", apply("and", condition, inner), value, other)
    options = [apply("if", test, then, otherwise)]
    pairs = list(zip(then.parts, otherwise.parts))
    if is_alike and pairs and (then.operator != "if" or pairs[0][0] == pairs[0][1]):
        options.append(apply(then.operator, *(chosen(test, *pair) for pair in pairs)))
    return min(options, key=lambda option: option.size)


def conjuncts(test: Term) -> list[Term]:
    """Returns the conditions that `test` joins with `and`, without literals."""
    if test.operator == "and":
        return [each for part in test.parts for each in conjuncts(part)]
    return [] if test.is_literal else [tidied(test)]


def shortened(term: Term, points: Points, rows: Mask) -> Term:
    """Returns `term`, with each part replaced by a shorter one that equals it on all of `rows`.

    ATen's ops leave much that cancels, such as the `n - n % b + n % b` of a split and a join.
    """
    if term.size < tuning.MIN_SHORTENED or rows.sum() < 4 * _SUPPORT:
        return term
    if term.operator != "shape" and not term.has("data", "unknown", "shape"):
        if _reaches_each_branch(term, points, rows) and (short := _equal(term, points, rows)):
            return shortened(short, points, rows)
    if term.operator == "if":
        test, then, otherwise = term.parts
        sides = ((then, rows & points.holds(test)), (otherwise, rows & ~points.holds(test)))
        return chosen(test, *(shortened(side, points, where) for side, where in sides))
    return apply(term.operator, *(shortened(part, points, rows) for part in term.parts))


def _reaches_each_branch(term: Term, points: Points, rows: Mask) -> bool:
    if term.operator != "if":
        return all(_reaches_each_branch(part, points, rows) for part in term.parts)
    holds = points.holds(term.parts[0])
    sides = zip(term.parts[1:], (rows & holds, rows & ~holds))
    return all(w.sum() >= _SUPPORT and _reaches_each_branch(p, points, w) for p, w in sides)


def _equal(term: Term, points: Points, rows: Mask) -> Term | None:
    """Returns the shortest part of `term`, or pair of parts, that equals it on `rows`, or None."""
    wanted = points.values(term)[rows]
    if wanted.dtype != np.int64:
        return None
    inside = (part for part in dict.fromkeys(term.walk()) if part.size < term.size)
    parts = sorted((p for p in inside if points.values(p).dtype == np.int64), key=lambda p: p.size)

    def is_equal(option: Term) -> bool:
        return option.size < term.size and np.array_equal(points.values(option)[rows], wanted)

    options, few = list(parts), np.flatnonzero(rows)[-_SCREEN:]
    matrix = np.array([points.values(part)[few] for part in parts[:_PARTS]])
    for join in _JOINS if parts else ():
        fits: Any = (compute(join, matrix[:, None], matrix[None]) == wanted[-_SCREEN:]).all(axis=2)
        options += (apply(join, parts[a], parts[b]) for a, b in np.argwhere(fits).tolist())
    return next(filter(is_equal, sorted(options, key=lambda option: option.size)), None)


def divisors_are_positive(terms: Sequence[Term], points: Points) -> Mask:
    """Returns the points at which every divisor in `terms` is positive."""
    inside = itertools.chain.from_iterable(term.walk() for term in terms)
    divisors = {t.parts[1] for t in inside if t.operator in ("//", "%", "ceil_div", "round_up")}
    known = (divisor for divisor in divisors if not divisor.has("data", "unknown"))
    return points.holds(*(apply(">", each, literal(0)) for each in known))
