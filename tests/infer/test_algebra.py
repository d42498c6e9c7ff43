"""Joining and shortening terms changes no value."""

import itertools

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from codegen.evidence.paths import TakenBranch, Term, apply, literal
from codegen.evidence.probes import Slot
from codegen.infer.read import algebra
from codegen.infer.read.points import Points, solve
from codegen.spec.metadata import empty

SEEDED = {"derandomize": True, "database": None, "deadline": None}
SLOTS = [Slot(0, -1, 0), Slot(0, -1, 1)]
M, N = (Term("slot", label=slot) for slot in SLOTS)
BASE = (empty((6, 10), "float32", "cpu"),)

blocks = st.sampled_from([2, 8, 128, 2048]).map(literal)
sizes = st.recursive(
    st.sampled_from([M, N]),
    lambda inner: st.one_of(
        st.builds(apply, st.sampled_from(["+", "-", "min", "max"]), inner, inner | blocks),
        st.builds(apply, st.sampled_from(["//", "%"]), inner, blocks),
        st.builds(lambda a, b: apply("neg", apply("//", apply("neg", a), b)), inner, blocks),
        st.builds(lambda a, b: apply("//", apply("+", a, literal(b.label - 1)), b), inner, blocks),
        st.builds(lambda a, b: apply("&", a, literal(-b.label)), inner, blocks),
    ),
    max_leaves=4,
)
tests = st.builds(apply, st.sampled_from(["<=", ">"]), st.sampled_from([M, N]), blocks)


@settings(max_examples=40, **SEEDED)
@given(
    st.lists(tests, min_size=2, max_size=2, unique=True), st.lists(sizes, min_size=4, max_size=4)
)
def test_a_merged_term_has_each_paths_value_on_that_path(conditions, values):
    routes = [
        tuple(map(TakenBranch, conditions, s)) for s in itertools.product((True, False), repeat=2)
    ]
    merged = algebra.merged([(r, algebra.tidied(value)) for r, value in zip(routes, values)])
    points = Points([BASE], SLOTS, [*conditions, *values], 3000)
    short = algebra.shortened(merged, points, points.holds())
    other = Points([(empty((77, 3), "float32", "cpu"),)], SLOTS, [*conditions, *values], 900)
    for route, value in zip(routes, values):
        rows = other.holds(*(branch.condition for branch in route))
        assert np.array_equal(other.values(short)[rows], other.values(value)[rows])


def test_a_split_and_a_join_cancel():
    rest = apply("%", M, N)
    blocks = apply("//", apply("-", M, rest), N)
    count = apply("if", apply("!=", rest, literal(0)), apply("+", blocks, literal(1)), blocks)
    points = Points([BASE], SLOTS, [count], 3000)
    rows = algebra.divisors_are_positive([count], points)
    assert algebra.shortened(count, points, rows) == apply("ceil_div", M, N)


def test_a_call_is_found_for_an_equation_and_none_for_a_contradiction():
    tied = apply("==", N, apply("*", apply("+", M, literal(5)), literal(37)))
    (found,) = solve(BASE, SLOTS, [tied, apply(">", M, literal(300))], [])
    assert found.shape[0] > 300 and found.shape[1] == (found.shape[0] + 5) * 37
    assert solve(BASE, SLOTS, [apply("<", M, N), apply("<", N, M)], []) is None
