"""Shape templates that hold for any rank. A new template is one line in a generator here."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from codegen.infer.fit.integers import Integers
from codegen.infer.grammar.table import HOLES, Ints, Table

Shape = tuple[int, ...]
#: Names the size that a hole stands for, if the data decides it.
DataDependent = Callable[[Ints, Ints, int], "str | None"]

_HOLE_OF = {value: name for name, value in HOLES.items()}
_MAX_DEEP = 2
_SAMPLE = 12


def _wholes(table: Table) -> Iterator[str]:
    """Templates for a whole shape, or for all but its ends."""
    tensors, dims = table.tensors(), table.dims()
    lists, flags = list(table.of_type("int[]")), list(table.of_type("bool"))
    yield from (f"{tensor}.shape" for tensor in tensors)
    yield from lists
    groups = [*itertools.combinations(tensors[:4], 2), *([tensors] if len(tensors) > 2 else [])]
    for group, part in itertools.product(groups, ("", "[:-2]", "[:-1]")):
        yield f"torch.broadcast_shapes({', '.join(f'{t}.shape{part}' for t in group)})"
    for name in table.of_type("Tensor[]", "Tensor?[]"):
        present = " if t is not None" * ("?" in str(table.arguments[name].item))
        yield f"torch.broadcast_shapes([t.shape for t in {name}{present}])"
    for tensor in tensors[:3]:
        shape = f"{tensor}.shape"
        reduced = [*dims, *lists, *(f"{name} or range({tensor}.ndim)" for name in lists)]
        reduced += [
            f"range({tensor}.ndim) if {n} is None else {n}"
            for n in lists
            if table.arguments[n].kind == "optional"
        ]
        reduced += [f"({a}, {b})" for a, b in itertools.combinations(dims, 2)]
        for which, keep in itertools.product(reduced, ("", *(f", {f}" for f in flags), ", True")):
            yield f"reduce_dims({shape}, {which}{keep})"
        for name, function in itertools.product(
            lists, ("permute_dims", "pad_sizes", "view_shape", "expand_shape")
        ):
            yield f"{function}({shape}, {name})"
        yield f"[n for n in {shape} if n != 1]"
        for name in (*lists, *(f"({dim},)" for dim in dims)):
            yield f"reduce_dims({shape}, [d for d in {name} if size_at({shape}, d) == 1])"
        yield from (f"swap_dims({shape}, {a}, {b})" for a, b in itertools.combinations(dims, 2))
        yield from (f"swap_dims({shape}, {a}, {b})" for a, b in ((-2, -1), (0, 1), (1, 2)))
        yield from (f"{shape}[::-1]", f"(1,) * {tensor}.ndim")
        for dim in (*dims, *(f"{name}[-1]" for name in lists)):
            yield from (f"{how}_dim({shape}, {dim}, hole0)" for how in ("replace", "insert"))
        for a, b in itertools.combinations(dims, 2):
            yield f"insert_dims({shape}[:-1], ({a}, {b}), hole0)"


def _starts(table: Table) -> Iterator[str]:
    for tensor in table.tensors():
        ends = ["-1", "-2", "-3", "-4", "1", "2", *table.dims()]
        ends += [f"{tensor}.ndim - len({name})" for name in table.of_type("int[]")]
        yield from (f"{tensor}.shape[:{end}]" for end in ends)


def _ends(table: Table) -> Iterator[str]:
    for tensor in table.tensors():
        starts = ["1", "2", "3", "-1", "-2"]
        starts += [f"wrap_dim({dim}, {tensor}.ndim) + 1" for dim in table.dims()]
        starts += [f"{other}.ndim" for other in table.tensors()[:3] if other != tensor]
        starts += [f"len({name})" for name in table.of_type("Tensor[]", "Tensor?[]")]
        yield from (f"{tensor}.shape[{start}:]" for start in starts)
    yield from (f"(1,) * len({name})" for name in table.of_type("int[]"))


def _itemwise(table: Table) -> Iterator[str]:
    """One size per item of a list argument."""
    for name in table.of_type("Tensor[]"):
        for size in ("t.shape[0]", "t.numel()", "t.numel() - 1"):
            yield f"[{size} for t in {name}]"
    lists = list(table.of_type("int[]"))
    for (image, kernel), names in itertools.product(
        itertools.permutations(table.tensors()[:2], 2), zip(lists, lists[1:], lists[2:])
    ):
        # One number in a list serves every dim.
        sources = ", ".join(
            [f"{image}.shape[2:]", f"{kernel}.shape[2:]", *(f"{name} * 3" for name in names)]
        )
        yield f"[windows(n, k, s, p, d) for n, k, s, p, d in zip({sources})]"
        for extra in lists[lists.index(names[-1]) + 1 :][:1]:
            size = "(n - 1) * s - 2 * p + d * (k - 1) + e + 1"
            yield f"[{size} for n, k, s, p, d, e in zip({sources}, {extra} * 3)]"
    for tensor, name in itertools.product(table.tensors()[:1], lists):
        for shape in (f"pad_dims({tensor}.shape, len({name}))", f"{tensor}.shape[2:]"):
            for size in (
                "n * k",
                "n + k",
                "n + 2 * k",
                "n // k",
                "ceil_div(n, k)",
                "round_up(n, k)",
            ):
                yield f"[{size} for n, k in zip({shape}, {name})]"


class Shapes:
    def __init__(self, table: Table) -> None:
        self._table, self.integers = table, Integers(table)
        self._shapes: Sequence[Any] = ()
        self._lengths: dict[tuple[str, bool], Ints] = {}
        wholes = [*_wholes(table), *_itemwise(table)]
        self._starts = [*wholes, *_starts(table)]
        self._ends = [text for text in (*wholes, *_ends(table)) if "hole" not in text]

    def find(
        self, rows: Sequence[int], shapes: Sequence[Any], deep: bool, data_dependent: DataDependent
    ) -> str | None:
        """Text that gives `shapes[row]` in each of `rows`."""
        starts = self._matching(self._starts, np.array(rows), shapes, at_end=False)
        ends = self._matching(self._ends, np.array(rows), shapes, at_end=True)
        ranks = np.array([len(shapes[row]) for row in rows])
        templates = []
        for (start, before), (end, after) in itertools.product(starts, ends):
            between = ranks - before - after
            if between.min() == between.max() and 0 <= between[0] < len(HOLES):
                parts = [f"*{_operand(start)}"] * bool(start)
                parts += [f"hole{n + 1}" for n in range(between[0])] + [f"*{_operand(end)}"] * bool(
                    end
                )
                text = f"({', '.join(parts)}{',' * (len(parts) == 1)})"
                text = (start or end) if len(parts) == 1 and not between[0] else text
                # At a single rank, sizes that are listed read better than slices.
                sliced = sum(
                    t[:1] not in ("", "[") and np.ptp(n) == 0
                    for t, n in ((start, before), (end, after))
                )
                cost = text.count("hole") + (
                    9 * sliced
                    if len(parts) > 1
                    or not text.endswith(".shape")
                    and text not in self._table.arguments
                    else 0
                )
                templates.append((cost, len(text), text))
        ordered = [text for *_, text in sorted(templates)]
        for attempt, chosen in ((False, ordered[:8]), (True, ordered[:_MAX_DEEP] * deep)):
            for template in chosen:
                if filled := self._fill(template, rows, shapes, attempt, data_dependent):
                    return filled
        return None

    def _matching(
        self, texts: Sequence[str], rows: Ints, shapes: Sequence[Any], at_end: bool
    ) -> list[tuple[str, Ints]]:
        """The texts that give the start, or the end, of every shape, each with its lengths."""
        if shapes is not self._shapes:
            self._shapes, self._lengths = shapes, {}
        found = {b"": ("", np.zeros(len(rows), dtype=np.int64))}
        sample = [(self._table.rows[row], shapes[row]) for row in rows[:_SAMPLE].tolist()]
        for text in texts:
            has_hole, function = "hole" in text, self._table.function(text)
            if (text, at_end) not in self._lengths:
                if any(
                    _overlap(function(row), shape, at_end, has_hole) < 0 for row, shape in sample
                ):
                    continue
                pairs = zip(self._table.column(text), shapes)
                self._lengths[text, at_end] = np.array(
                    [_overlap(*pair, at_end, has_hole) for pair in pairs]
                )
            lengths = self._lengths[text, at_end][rows]
            if lengths.min() >= 0 and lengths.any():
                found.setdefault(lengths.tobytes() + text.encode() * has_hole, (text, lengths))
        return list(found.values())

    def _fill(
        self,
        template: str,
        rows: Sequence[int],
        shapes: Sequence[Any],
        deep: bool,
        data_dependent: DataDependent,
    ) -> str | None:
        column = self._table.column(template) if "hole" in template else []
        holes: dict[str, dict[int, int]] = {}
        for row in rows if "hole" in template else ():
            for guess, size in zip(column[row], shapes[row]):
                if (
                    guess in _HOLE_OF
                    and holes.setdefault(_HOLE_OF[guess], {}).setdefault(row, size) != size
                ):
                    return None
        texts: dict[str, str] = {}
        fresh: dict[bytes, str] = {}
        for hole, sizes in holes.items():
            where, target = np.array(list(sizes)), np.array(list(sizes.values()))
            text = fresh.get(target.tobytes()) or self.integers.find(where, target, deep)
            if text is None and deep and (text := data_dependent(where, target, len(fresh))):
                fresh[target.tobytes()] = text
            if text is None:
                return None
            texts[hole] = text
        return re.sub(r"\bhole\d\b", lambda match: texts.get(match[0], "1"), template)


def _overlap(value: Any, shape: Any, at_end: bool, has_hole: bool) -> int:
    """The length of `value` if that end of `shape` is `value`, else -1."""
    if type(value) is not tuple or type(shape) is not tuple or len(value) > len(shape):
        return -1
    part = shape[len(shape) - len(value) :] if at_end else shape[: len(value)]
    return len(value) if value == part or (has_hole and agrees(value, part)) else -1


def agrees(guess: Any, shape: Shape) -> bool:
    """Equality, where a hole equals any size."""
    if type(guess) is not tuple or len(guess) != len(shape):
        return False
    return all(a == b or a in _HOLE_OF for a, b in zip(guess, shape))


def _operand(text: str) -> str:
    return f"({text})" if text.startswith("(1,) *") else text
