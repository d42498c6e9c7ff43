"""Changes to a call that are all tried once, so that the domain does not depend on luck."""

import itertools
from collections.abc import Iterator
from typing import Any

from codegen.evidence.probes import Arguments, reshaped, with_leaves
from codegen.probe.draft import Draft
from codegen.probe.mutations import PROBED_DTYPES
from codegen.spec.metadata import dense_strides


def each_value(draft: Draft) -> Iterator[Arguments]:
    """Every dtype and small int."""
    yield from (draft.set(i, dtype) for i in draft.of_type("dtype") for dtype in PROBED_DTYPES)
    tensors = draft.tensors
    alike = ([at for at in tensors if tensors[at].dtype == t.dtype] for t in tensors.values())
    for group, dtype in itertools.product([*alike, *([at] for at in tensors)], PROBED_DTYPES):
        yield with_leaves(draft.arguments, {at: tensors[at]._replace(dtype=dtype) for at in group})
    yield from (draft.set(i, n) for i in draft.of_type("int") for n in (*range(-2, 9), 16, 32, 64))


def each_form(draft: Draft, position: int) -> Iterator[Arguments]:
    """One argument's tensors with gaps, transposed, at other ranks and in other dtypes."""
    return (with_leaves(draft.arguments, change) for change in _forms(draft, position))


def _forms(draft: Draft, position: int) -> Iterator[dict[tuple[int, int], Any]]:
    tensors = draft.tensors
    mine = {at: t for at, t in tensors.items() if at[0] == position}
    yield {at: t._replace(strides=tuple(2 * step for step in t.strides)) for at, t in mine.items()}
    yield {
        at: t._replace(strides=dense_strides(t.shape, range(t.ndim)[::-1]))
        for at, t in mine.items()
    }
    for group, ones in itertools.product((mine, tensors), ((1,), (1, 1), (1, 1, 1))):
        yield {at: reshaped(t, (*ones, *t.shape)) for at, t in group.items()}
        yield {at: reshaped(t, (*t.shape, *ones)) for at, t in group.items()}
    for shapes in itertools.islice(itertools.product(((), (1,)), repeat=len(tensors)), 8):
        least = {at: reshaped(t, shape) for (at, t), shape in zip(tensors.items(), shapes)}
        yield from (least, least | {(i, -1): 0 for i in draft.of_type("int")})
    like = next(iter(mine.values())).dtype
    alike = {at: t for at, t in tensors.items() if t.dtype == like}
    yield from ({at: t._replace(dtype=d) for at, t in alike.items()} for d in PROBED_DTYPES)
