"""A rule from made-up calls describes the ordinary ones, and refuses the nonsense."""

import pytest

from codegen.infer.fit.redundancy import without_implied
from codegen.infer.grammar.nodes import call, local
from codegen.infer.rule import Unexplained
from codegen.spec.metadata import empty


def tensor(*shape, dtype="float32"):
    return empty(shape, dtype, "cpu")


def select(x, indices):
    if not x.shape or indices.ndim > 1:
        raise ValueError("expected a vector")
    return (tensor(*(indices.shape or (1,)), *x.shape[1:]),)


def scale_rows(x, scales):
    if x.ndim != 2 or scales.ndim != 1:
        raise ValueError("expected a matrix and a vector")
    rows, count = x.shape[0], scales.shape[0]
    if rows != count and 1 not in (rows, count):
        raise ValueError("the sizes do not broadcast")
    return (tensor(count if rows == 1 else rows, x.shape[1]),)


def test_a_special_case_for_odd_calls_becomes_a_condition(infer_from):
    schema, calls = "a::f(Tensor x, Tensor indices) -> Tensor", [(tensor(4, 4), tensor(4))]
    entry = infer_from(schema, select, calls, is_made_up=True)
    [(_, [result])] = entry.cases
    assert "(indices.shape[0], *x.shape[1:])" in result or "indices.numel()" in result
    assert " if " not in "".join((result, *entry.let.values()))


def test_a_stray_broadcast_is_left_out_but_a_batch_of_one_is_not(infer_from):
    schema, calls = "a::f(Tensor x, Tensor scales) -> Tensor", [(tensor(4, 4), tensor(4))]
    entry = infer_from(schema, scale_rows, calls, is_made_up=True)
    assert entry.cases == [(None, ("x.new_empty(x.shape, dtype=torch.float32)",))]
    assert entry.domain == ("scales.shape[0] == x.shape[0]",)


def test_the_larger_of_two_sizes_is_kept_where_it_is_no_broadcast(infer_from):
    def longer(x, y):
        if x.ndim != 1 or y.ndim != 1:
            raise ValueError("expected vectors")
        return (tensor(max(x.numel, y.numel)),)

    calls = [(tensor(4), tensor(4))]
    entry = infer_from("a::f(Tensor x, Tensor y) -> Tensor", longer, calls, is_made_up=True)
    assert "max(" in str(entry.cases) and not entry.domain


def test_no_rule_is_given_for_one_guessed_value_of_an_int(infer_from):
    def scrambled(x, seed):
        return (tensor(pow(3, seed % 97, 101)),)

    schema, calls = "a::f(Tensor x, int seed) -> Tensor", [(tensor(4), 4)]
    assert "seed == 4" in infer_from(schema, scrambled, calls).domain
    with pytest.raises(Unexplained, match="made-up value of `seed`"):
        infer_from(schema, scrambled, calls, is_made_up=True, corrects=("shape",))


def test_a_condition_that_earlier_ones_imply_is_dropped():
    x, y, z = map(local, "xyz")
    dense, contiguous = call("is_dense", x), x.method("is_contiguous")
    kept = [z.is_none, x.shape.eq(y.shape), y.shape.eq(z.shape), contiguous]
    implied = [z.is_none | (z.numel > 0), y.shape.eq(x.shape), x.shape.eq(z.shape), dense]
    assert without_implied([*kept, *implied]) == kept
    assert without_implied([dense, contiguous]) == [dense, contiguous]
