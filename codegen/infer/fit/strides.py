"""Fits strides: an order of the dims in memory, or formulas where there are gaps."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from codegen.evidence.probes import is_list
from codegen.infer.fit.decisions import Answer, Decider
from codegen.infer.fit.integers import Integers
from codegen.infer.fit.state import Choice, Fit, mask_of, undominated
from codegen.infer.fit.subsets import subsets
from codegen.infer.grammar import conditions
from codegen.infer.grammar.table import Mask
from codegen.spec.metadata import TensorMeta, dense_strides


def fit_strides(
    fit: Fit, integers: Integers, part: str, metas: Sequence[TensorMeta], rows: Mask
) -> Choice:
    """An answer is a function of the result's `shape`; rendering names that."""
    contiguous = Answer("contiguous", mask_of(meta.is_contiguous() for meta in metas))
    rows = rows & fit.live
    if contiguous.holds[rows].all():
        return Choice([(None, contiguous.text)])
    answers = [contiguous]
    for text, order in _orders(fit, metas, rows & ~contiguous.holds):
        holds = mask_of(
            keep and _lies_in(meta, order(index))
            for index, (meta, keep) in enumerate(zip(metas, rows))
        )
        answers.append(Answer(text, holds))
        if holds[rows].all():
            return Choice([(None, text)])
    given = [f"{tensor}.stride()" for tensor in fit.table.tensors()[:2]]
    for text in (*given, *fit.table.of_type("int[]")):
        pairs = zip(metas, fit.table.column(text))
        holds = mask_of(is_list(s) and len(s) == m.ndim and m.has_strides(s) for m, s in pairs)
        answers.append(Answer(text, holds))
    gapped = rows & ~np.any([answer.holds for answer in answers], axis=0)
    gapped &= conditions.usual_rows(fit.table, fit.observed)
    gapped &= mask_of(min(meta.shape, default=0) > 1 for meta in metas)
    if gapped.any():
        answers += _computed_strides(fit, integers, metas, rows, int(np.argmax(gapped)))
    answers = undominated(answers, rows)
    # A branch on a size guards every call. It is not worth that if only odd layouts need it.
    in_order = [fit.table.ints(f"is_row_major({t})") != 0 for t in fit.table.tensors()]
    ordinary = rows & (np.all([rows, *in_order], axis=0) | fit.observed)
    plain = Decider(fit.table, conditions.LAYOUT, fit.observed).decide(answers, ordinary)
    is_enough = plain is not None and not plain.domain
    return fit.decide(part, answers, rows, conditions.LAYOUT + ("size", "dtype") * (not is_enough))


def _orders(
    fit: Fit, metas: Sequence[TensorMeta], odd: Mask
) -> Iterator[tuple[str, Callable[[int], Any]]]:
    def dims(index: int) -> list[int]:
        return list(range(metas[index].ndim))

    yield "column_major({shape})", lambda i: [*dims(i)[:-2], *dims(i)[:-3:-1]]
    for tensor in fit.table.tensors()[:3]:
        yield f"dense_strides({{shape}}, {tensor}.dim_order())", fit.table.column(
            f"{tensor}.dim_order()"
        ).__getitem__
    yield "channels_last({shape})", lambda i: [*dims(i)[:1], *dims(i)[2:], *dims(i)[1:2]]
    pointwise = [t for t in fit.table.of_type("Tensor") if fit.table.arguments[t].kind == "Tensor"]
    for group in (
        *itertools.permutations(pointwise[:3], 2),
        *itertools.permutations(pointwise[:3], 3),
    ):
        text = f"shared_order([{', '.join(group)}])"
        yield f"dense_strides({{shape}}, {text})", fit.table.column(text).__getitem__
    # A kernel that works along some dims may move them innermost.
    moved = [f"({dim},)" for dim in fit.table.dims()]
    for name in fit.table.of_type("int[]"):
        moved += (name, f"sorted({name})", f"(*sorted({name}[:-1]), *{name}[-1:])")
    for tensor, which in itertools.product(fit.table.tensors()[:1], moved):
        text = f"moved_last({tensor}.dim_order(), {which})"
        yield f"dense_strides({{shape}}, {text})", fit.table.column(text).__getitem__
    yield "dense_strides({shape}, range(len({shape}))[::-1])", lambda i: dims(i)[::-1]
    clear = [metas[i] for i in np.flatnonzero(odd).tolist() if min(metas[i].shape) > 1]
    for order in list(dict.fromkeys(meta.dim_order() for meta in clear))[:3]:
        yield f"dense_strides({{shape}}, {order})", lambda i: order


def _computed_strides(
    fit: Fit, integers: Integers, metas: Sequence[TensorMeta], rows: Mask, pivot: int
) -> Iterator[Answer]:
    """Strides with gaps, such as rows padded for alignment."""
    rank = metas[pivot].ndim
    clear = rows & mask_of(meta.ndim == rank and min(meta.shape, default=0) > 1 for meta in metas)
    for subset in [subset for subset, deep in subsets(fit.table, pivot, clear) if deep][:3]:
        where = np.flatnonzero(subset)
        columns = (np.array([metas[i].strides[dim] for i in where.tolist()]) for dim in range(rank))
        texts = [integers.find(where, column, True) for column in columns if len(where)]
        if texts and all(texts):
            text = f"({', '.join(map(str, texts))}{',' * (rank == 1)})"
            pairs = zip(metas, fit.table.column(text))
            yield Answer(
                text,
                mask_of(is_list(s) and m.ndim == rank and m.has_strides(s) for m, s in pairs),
            )
            return


def _lies_in(meta: TensorMeta, order: Any) -> bool:
    is_order = isinstance(order, (list, tuple)) and len(order) == meta.ndim
    return is_order and meta.has_strides(dense_strides(meta.shape, order))
