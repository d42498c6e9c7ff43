"""Fits strides: an order of the dims in memory, or formulas where there are gaps."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from codegen.evidence.probes import is_list
from codegen.infer.fit.decisions import Answer, Decider
from codegen.infer.fit.integers import Integers
from codegen.infer.fit.state import Choice, Fit, mask_of, undominated
from codegen.infer.fit.subsets import subsets
from codegen.infer.grammar import conditions
from codegen.infer.grammar.nodes import D, Node, call, each, local, node_of, star
from codegen.infer.grammar.table import Mask, Table
from codegen.spec.metadata import TensorMeta, dense_strides

#: In an answer, the result's own shape; and the answer that needs no strides written.
SHAPE, CONTIGUOUS = local("result_shape"), local("contiguous")
#: Literal orders of the dims that are offered, and sets of rows on which formulas are searched for.
#: These are last resorts, and each search is deep.
_MAX_FIXED_ORDERS, _MAX_SUBSETS = 3, 3
#: The first tensors, whose order of dims a result may follow. All their permutations are tried.
_LEADING_TENSORS = 3


def in_order(tensor: Node) -> Node:
    """Returns dense strides for the result, with its dims in the order of `tensor`'s in memory."""
    return call("dense_strides", SHAPE, tensor.method("dim_order"))


def fit_strides(
    fit: Fit, integers: Integers, part: str, metas: Sequence[TensorMeta], rows: Mask
) -> Choice:
    """Returns the cases that give the strides of `metas` on `rows`.

    It tries contiguous strides, then other orders of the dims, then formulas with gaps.
    """
    table, rows = fit.table, rows & fit.live
    answers = [Answer(CONTIGUOUS, mask_of(meta.is_contiguous() for meta in metas))]
    if answers[0].holds[rows].all():
        return Choice([(None, CONTIGUOUS)])
    for node, orders in _orders(table, metas, rows & ~answers[0].holds):
        holds = mask_of(keep and _lies_in(*pair) for keep, *pair in zip(rows, metas, orders))
        answers.append(Answer(node, holds))
        if holds[rows].all():
            return Choice([(None, node)])
    given = [tensor.method("stride") for tensor in table.tensors()[:2]] + table.of_type("int[]")
    answers += [_answer(table, node, metas) for node in given]
    gapped = rows & ~np.any([answer.holds for answer in answers], axis=0)
    gapped &= conditions.usual_rows(table, fit.observed)
    clear = rows & mask_of(min(meta.shape, default=0) > 1 for meta in metas)
    if (gapped & clear).any():
        answers += _computed(table, integers, metas, clear, int(np.argmax(gapped & clear)))
    answers = undominated(answers, rows)
    # A branch on a size guards every call. It is not worth that if only odd layouts need it.
    row_major = [table.ints(call("is_row_major", t)) != 0 for t in table.tensors()]
    ordinary = rows & (np.all([rows, *row_major], axis=0) | fit.observed)
    plain = Decider(table, conditions.LAYOUT, fit.observed).decide(answers, ordinary)
    more = () if plain and not plain.limits else ("size", "dtype")
    return fit.decide(part, answers, rows, conditions.LAYOUT + more)


def _answer(table: Table, node: Node, metas: Sequence[TensorMeta]) -> Answer:
    pairs = zip(metas, table.column(node))
    return Answer(
        node, mask_of(is_list(s) and len(s) == m.ndim and m.has_strides(s) for m, s in pairs)
    )


def _orders(table: Table, metas: Sequence[TensorMeta], odd: Mask) -> Iterator[tuple[Node, Any]]:
    """Yields candidates for dense strides, each with its order of the dims in every row."""

    def dense(order: Node) -> tuple[Node, Any]:
        return call("dense_strides", SHAPE, order), table.column(order)

    dims = [list(range(meta.ndim)) for meta in metas]
    yield call("column_major", SHAPE), (d[:-2] + d[:-3:-1] for d in dims)
    yield from (dense(tensor.method("dim_order")) for tensor in table.tensors()[:_LEADING_TENSORS])
    yield call("channels_last", SHAPE), (d[:1] + d[2:] + d[1:2] for d in dims)
    pointwise = [t for t in table.of_type("Tensor") if t not in table.optionals][:_LEADING_TENSORS]
    for count in (2, 3):
        groups = itertools.permutations(pointwise, count)
        yield from (dense(call("shared_order", list(group))) for group in groups)
    # A kernel that works along some dims may move them innermost, or one outermost.
    moved: list[Any] = [(dim,) for dim in table.dims()]
    for name in table.of_type("int[]"):
        moved += (name, call("sorted", name), (star(call("sorted", name[:-1])), star(name[-1:])))
    for tensor, which in itertools.product(table.tensors()[:1], moved):
        yield dense(call("moved_last", tensor.method("dim_order"), which))
    for tensor, dim in itertools.product(table.tensors()[:1], table.dims()):
        first = call("wrap_dim", dim, tensor.ndim)
        yield dense(node_of((first, star(each(D, {D: call("range", tensor.ndim)}, D.ne(first))))))
    backwards = call("range", call("len", SHAPE))[::-1]
    yield call("dense_strides", SHAPE, backwards), (d[::-1] for d in dims)
    clear = [metas[i] for i in np.flatnonzero(odd).tolist() if min(metas[i].shape) > 1]
    for order in list(dict.fromkeys(meta.dim_order() for meta in clear))[:_MAX_FIXED_ORDERS]:
        yield dense(node_of(order))


def _computed(
    table: Table, integers: Integers, metas: Sequence[TensorMeta], rows: Mask, pivot: int
) -> list[Answer]:
    """Returns an answer for strides with gaps, such as rows padded for alignment, if one fits."""
    rank = metas[pivot].ndim
    rows = rows & mask_of(meta.ndim == rank for meta in metas)
    for subset in [subset for subset, deep in subsets(table, pivot, rows) if deep][:_MAX_SUBSETS]:
        where = np.flatnonzero(subset)
        columns = (np.array([metas[i].strides[dim] for i in where.tolist()]) for dim in range(rank))
        nodes = tuple(integers.find(where, column, True) for column in columns if len(where))
        if nodes and all(nodes):
            return [_answer(table, node_of(nodes), metas)]
    return []


def _lies_in(meta: TensorMeta, order: Any) -> bool:
    is_order = isinstance(order, (list, tuple)) and len(order) == meta.ndim
    return is_order and meta.has_strides(dense_strides(meta.shape, order))
