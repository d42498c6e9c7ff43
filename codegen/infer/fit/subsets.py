"""Where to look for an answer when none fits every row."""

import itertools
from collections.abc import Iterable

import numpy as np

from codegen.infer.fit.state import Fit, mask_of
from codegen.infer.grammar.conditions import conditions
from codegen.infer.grammar.nodes import Node, call
from codegen.infer.grammar.table import Mask, Table
from codegen.probe import tuning

#: Rows of one layout, or on one side of a size, that a deep search needs. Fewer fit by chance.
_MIN_LAYOUT_ROWS, _MIN_SIDE_ROWS = 12, 20
#: Sides of a size that are searched. Each is a deep search.
_MAX_SIDES = 4


def most_ordinary(fit: Fit, rows: Mask) -> int:
    """Returns the index of an observed row, or else of the one with fewest empty or 0-d tensors."""
    if (rows & fit.observed).any():
        return int(np.argmax(rows & fit.observed))
    odd = np.zeros(len(rows))
    for tensor in fit.table.tensors():
        odd += 2 * fit.table.mask(tensor.numel.eq(0)) + fit.table.mask(tensor.ndim.eq(0))
    return int(np.argmin(np.where(rows, odd, np.inf)))


def subsets(table: Table, pivot: int, rows: Mask) -> list[tuple[Mask, bool]]:
    """Returns ever smaller sets of rows like `pivot`, and whether each is worth a deep search."""

    def like(nodes: Iterable[Node]) -> list[Mask]:
        return [table.ints(node) == table.ints(node)[pivot] for node in nodes]

    def of_kind(*kinds: str) -> list[Mask]:
        return like([node for _, node in conditions(table, kinds)][::2])

    tensors, dims = table.tensors(), table.dims()
    ints = [name for name in table.of_type("int") if name not in dims]
    modes = [name for name in ints if len(np.unique(table.ints(name))) <= tuning.MAX_MODES]
    dtypes = [table.column(tensor.dtype) for tensor in tensors]
    steps = (
        of_kind("empty", "scalar") + like(sign for n in ints for sign in (n < 0, n > 0)),
        of_kind("flag") + like(modes),
        like([t.ndim for t in tensors] + [call("len", n) for n in table.of_type("int[]")]),
        [mask_of(v is column[pivot] or v == column[pivot] for v in column) for column in dtypes],
    )
    chain = [rows]
    for step in steps:
        chain.append(np.all([chain[-1], *step], axis=0))
    singles = [base & mask for base in chain[:2] for mask in (*steps[1], *steps[2], *like(ints))]
    # An int that stays small may be a mode as well as a dim.
    singles += [base & mask for base in chain[:4] for mask in like([*ints, *dims])]
    gaps = like(a.ndim - b.ndim for a, b in itertools.combinations(tensors[:3], 2))
    singles += [chain[1] & mask for mask in gaps]
    # A kernel may change its method at some size.
    sizes = [table.ints(t.shape[d]) for t in tensors[:2] for d in (0, -1)]
    sides = [chain[3] & side for s in sizes for side in (s <= s[pivot], s >= s[pivot])]
    found = [(mask, True) for mask in chain] + [(mask, False) for mask in singles]
    orders = like(
        [
            *(call("is_row_major", t) for t in tensors[:2]),
            *(t.method("stride")[0].eq(1) for t in tensors[:1]),
        ]
    )
    usual = [np.all([chain[3], *orders], axis=0)]
    found += [(mask, True) for mask in usual if mask.sum() >= _MIN_LAYOUT_ROWS]
    found += [(side, True) for side in sides if side.sum() >= _MIN_SIDE_ROWS][:_MAX_SIDES]
    distinct: dict[bytes, tuple[Mask, bool]] = {}
    for mask, deep in found:
        distinct.setdefault(mask.tobytes(), (mask, deep))
    return sorted(distinct.values(), key=lambda pair: -pair[0].sum())
