"""Where to look for an answer when none fits every row."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from codegen.infer.fit.state import Fit
from codegen.infer.grammar import conditions
from codegen.infer.grammar.table import Mask, Table


def most_ordinary(fit: Fit, rows: Mask) -> int:
    if (rows & fit.observed).any():
        return int(np.argmax(rows & fit.observed))
    odd = np.zeros(len(rows))
    for tensor in fit.table.tensors():
        odd += 2 * fit.table.mask(f"{tensor}.numel() == 0") + fit.table.mask(f"{tensor}.ndim == 0")
    return int(np.argmin(np.where(rows, odd, np.inf)))


def subsets(table: Table, pivot: int, rows: Mask) -> list[tuple[Mask, bool]]:
    """Ever smaller sets of rows that are like `pivot`, and whether each is worth a deep search."""

    def like(texts: Iterator[str] | Sequence[str]) -> list[Mask]:
        return [table.ints(text) == table.ints(text)[pivot] for text in texts]

    def of_kind(*kinds: str) -> list[Mask]:
        return like([c.text for c in conditions.conditions(table, kinds)][::2])

    ints = [name for name in table.of_type("int") if name not in table.dims()]
    modes = [name for name in ints if len(np.unique(table.ints(name))) <= 6]
    steps = (
        of_kind("empty", "scalar") + like([f"{n} {op} 0" for n in ints for op in "<>"]),
        of_kind("flag") + like(modes),
        like(
            [f"{t}.ndim" for t in table.tensors()] + [f"len({n})" for n in table.of_type("int[]")]
        ),
        like(
            [
                f"{t}.dtype == torch.{v}"
                for t in table.tensors()
                for v in [table.column(f"{t}.dtype")[pivot]]
                if v
            ]
        ),
    )
    chain = list(
        itertools.accumulate(steps, lambda mask, step: np.all([mask, *step], axis=0), initial=rows)
    )
    singles = [base & mask for base in chain[:2] for mask in (*steps[1], *steps[2], *like(ints))]
    # An int that stays small may be a mode as well as a dim.
    singles += [base & mask for base in chain[:4] for mask in like([*ints, *table.dims()])]
    pairs = itertools.combinations(table.tensors()[:3], 2)
    singles += [chain[1] & mask for mask in like([f"{a}.ndim - {b}.ndim" for a, b in pairs])]
    found = [(mask, True) for mask in chain] + [(mask, False) for mask in singles]
    # A kernel may change its method at some size.
    sizes = [table.ints(f"{t}.shape[{d}]") for t in table.tensors()[:2] for d in (0, -1)]
    found += [
        (chain[3] & side, True)
        for s in sizes
        for side in (s <= s[pivot], s >= s[pivot])
        if (chain[3] & side).sum() >= 20
    ][:4]
    distinct: dict[bytes, tuple[Mask, bool]] = {}
    for mask, deep in found:
        distinct.setdefault(mask.tobytes(), (mask, deep))
    return sorted(distinct.values(), key=lambda pair: -pair[0].sum())
