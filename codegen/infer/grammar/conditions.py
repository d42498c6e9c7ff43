"""The conditions that a person might split a rule on, likeliest first."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from codegen.infer.grammar import terms
from codegen.infer.grammar.table import MISSING, Mask, Table

#: What each part of a result may depend on.
SHAPE = ("flag", "rank", "empty", "int", "size")
DTYPE = ("flag", "dtype", "int", "scalar", "empty")
LAYOUT = ("flag", "layout", "rank", "int", "empty")


class Condition(NamedTuple):
    kind: str
    text: str
    negation: str

    def negated(self) -> Condition:
        return Condition(self.kind, self.negation, self.text)


def _compare(kind: str, left: str, operator: str, right: object) -> Condition:
    opposite = {"==": "!=", "<": ">=", "<=": ">", ">": "<=", "is": "is not"}[operator]
    return Condition(kind, f"{left} {operator} {right}", f"{left} {opposite} {right}")


def _holds(kind: str, text: str) -> Condition:
    return Condition(kind, text, f"not {text}")


def literal(kind: str, value: object) -> str:
    if kind in ("dtype", "memory_format"):
        return f"torch.{value}"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)


def values_of(table: Table, text: str) -> list[object]:
    return list(dict.fromkeys(v for v in table.column(text) if isinstance(v, (str, int, float))))


def _flags(table: Table) -> Iterator[Condition]:
    yield from (_holds("flag", name) for name in table.of_type("bool"))
    for name, type in table.arguments.items():
        if type.kind == "optional":
            yield _compare("flag", name, "is", None)
    for kind in ("str", "memory_format"):
        for name in table.of_type(kind):
            values = [literal(kind, value) for value in values_of(table, name)]
            yield from (_compare("flag", name, "==", value) for value in values)
            for pair in itertools.combinations(values, 2) if 3 < len(values) < 7 else ():
                yield Condition(
                    "flag", *(f"{name} {test} ({', '.join(pair)})" for test in ("in", "not in"))
                )
    for name in table.of_type("Tensor?[]"):
        yield Condition(
            "flag", f"any(t is None for t in {name})", f"all(t is not None for t in {name})"
        )
    for name in table.of_type("bool[]"):
        yield from (_holds("flag", item) for item in terms.items(table, name))


def _ints(table: Table) -> Iterator[Condition]:
    dims = table.dims()
    for name in table.of_type("int"):
        values = np.unique(table.ints(name)).tolist()
        modes = values if len(values) <= 6 else (0, 1, 2, -1)
        yield from (_compare("int", name, "==", value) for value in modes)
        yield from (_compare("int", name, operator, 0) for operator in ("<", ">"))
    for name in table.of_type("float"):
        yield from (_compare("int", name, operator, 0) for operator in ("==", ">"))
    for name in table.of_type("int[]", "Tensor[]", "float[]", "Tensor?[]"):
        yield from (_compare("int", f"len({name})", "==", n) for n in (0, 1, 2))
    for dim, tensor in itertools.product(dims, table.tensors()[:1]):
        for place in ("0", f"{tensor}.ndim - 1"):
            yield _compare("int", f"wrap_dim({dim}, {tensor}.ndim)", "==", place)


def _ranks(table: Table) -> Iterator[Condition]:
    for tensor in table.tensors():
        for rank in sorted(table.ranks(tensor))[:-1]:
            yield _compare("rank", f"{tensor}.ndim", "==", rank)
            yield _compare("rank", f"{tensor}.ndim", "<=", rank)
    for name in table.of_type("Tensor[]"):
        yield _holds("rank", f"all(t.ndim == {name}[0].ndim for t in {name})")
    for a, b in itertools.combinations(table.tensors()[:4], 2):
        yield from (
            _compare("rank", f"{a}.ndim", operator, f"{b}.ndim") for operator in ("==", "<", ">")
        )


def _scalars(table: Table) -> Iterator[Condition]:
    yield from (_compare("scalar", f"{tensor}.ndim", "==", 0) for tensor in table.tensors())


def _empties(table: Table) -> Iterator[Condition]:
    yield from (_compare("empty", f"{tensor}.numel()", "==", 0) for tensor in table.tensors())
    for name in table.of_type("Tensor[]"):
        yield Condition(
            "empty", f"any(t.numel() == 0 for t in {name})", f"all(t.numel() > 0 for t in {name})"
        )
    for name in table.of_type("int[]"):
        for tensor in table.tensors()[:1]:
            valid = f"all(-{tensor}.ndim <= d < {tensor}.ndim for d in {name})"
            # Only of a list that is nearly always one of dims.
            yield from [_holds("empty", valid)] * bool(table.mask(valid).mean() > 0.8)
        neighbours = f"for a, b in zip(sorted({name}), sorted({name})[1:]))"
        yield Condition("empty", f"any(a == b {neighbours}", f"all(a != b {neighbours}")
        yield Condition("empty", f"any(n <= 0 for n in {name})", f"all(n > 0 for n in {name})")


def _sizes(table: Table) -> Iterator[Condition]:
    for a, b in itertools.combinations(table.tensors()[:4], 2):
        yield _compare("size", f"{a}.shape", "==", f"{b}.shape")
    for tensor in table.tensors()[:3]:
        yield from (
            _compare("size", f"{tensor}.shape[-2]", op, f"{tensor}.shape[-1]") for op in "<>"
        )
        yield _compare("size", f"{tensor}.numel()", "==", 1)
        yield from (_compare("size", f"{tensor}.shape[{dim}]", "==", 1) for dim in table.dims())
        yield _compare("size", f"min({tensor}.shape, default=2)", "<=", 1)
        for size in terms.sizes(table, tensor):
            yield from (_compare("size", size, "==", n) for n in (0, 1))


def _dtypes(table: Table) -> Iterator[Condition]:
    dtypes = [*(f"{tensor}.dtype" for tensor in table.tensors()), *table.of_type("dtype")]
    for dtype in dtypes:
        yield from (
            _holds("dtype", f"{dtype}.{test}") for test in ("is_floating_point", "is_complex")
        )
        yield _compare("dtype", f"dtype_class({dtype})", "<=", 1)
        halves = "(torch.float16, torch.bfloat16)"
        yield Condition("dtype", f"{dtype} in {halves}", f"{dtype} not in {halves}")
        yield from (_compare("dtype", dtype, "==", f"torch.{v}") for v in values_of(table, dtype))
    yield from (_compare("dtype", a, "==", b) for a, b in itertools.combinations(dtypes[:4], 2))
    for name in table.of_type("Tensor[]"):
        same = f"all(t.dtype == {name}[0].dtype for t in {name})"
        yield _holds("dtype", same)


def _layouts(table: Table) -> Iterator[Condition]:
    for tensor in table.tensors():
        yield _holds("layout", f"{tensor}.is_contiguous()")
        yield from (
            _holds("layout", f"is_{how}({tensor})")
            for how in ("row_major", "channels_last", "dense")
        )
        for name in ("channels_last", "channels_last_3d"):
            yield _holds("layout", f"{tensor}.is_contiguous(memory_format=torch.{name})")
        yield Condition("layout", f"0 in {tensor}.stride()", f"0 not in {tensor}.stride()")
    for name in table.of_type("Tensor[]"):
        for how in ("row_major", "channels_last"):
            yield _holds("layout", f"all(is_{how}(t) for t in {name})")


_KINDS = {
    **{"flag": _flags, "int": _ints, "rank": _ranks, "scalar": _scalars, "empty": _empties},
    **{"size": _sizes, "dtype": _dtypes, "layout": _layouts},
}


def conditions(table: Table, kinds: tuple[str, ...]) -> Iterator[Condition]:
    for kind in kinds:
        for condition in _KINDS[kind](table):
            yield from (guarded(table, condition), guarded(table, condition.negated()))


def guarded(table: Table, condition: Condition) -> Condition:
    """`condition`, made false where an optional that it looks into is None."""
    for name in table.names(condition.text):
        is_optional = name in table.arguments and table.arguments[name].kind == "optional"
        if is_optional and not condition.text.startswith(f"{name} is "):
            text, negation = (
                f"{name} is not None and {condition.text}",
                f"{name} is None or {condition.negation}",
            )
            condition = Condition(condition.kind, text, negation)
    return condition


def thresholds(table: Table, inside: Mask, outside: Mask) -> Iterator[tuple[Condition, range]]:
    """Bounds and alignments of a size that `inside` has and `outside` lacks.

    Each comes with the values between the two groups, on which there is no evidence yet.
    """
    if not inside.any() or not outside.any():
        return
    numels = (f"{tensor}.numel()" for tensor in table.tensors())
    for text in (*(t for t in terms.basic(table) if t not in table.named), *numels):
        values = table.ints(text)
        mine, others = values[inside], values[outside]
        # A few probes always lie on one side of some bound.
        if mine.min() == MISSING or len(mine) < 8 or len(np.unique(mine)) < 3:
            continue
        above, below = others[others > mine.max()], others[others < mine.min()]
        if mine.max() >= 4 and len(above) >= 3:
            bound = _compare("bound", text, "<=", int(mine.max()))
            yield guarded(table, bound), range(mine.max(), above.min() + 1)
        if len(below) >= 3 and below.max() >= 4:
            bound = _compare("bound", text, ">", int(below.max()))
            yield guarded(table, bound), range(below.max(), mine.min() + 1)
        for step in (256, 128, 64, 32, 16, 8, 4, 2):
            aligned = _compare("bound", f"{text} % {step}", "==", 0)
            if np.ptp(np.sign(mine % step)) == 0 and len(np.unique(mine)) >= 4:
                yield guarded(table, aligned.negated() if mine[0] % step else aligned), range(0)


def usual_rows(table: Table, observed: Mask) -> Mask:
    """The calls that a model might make: not empty, in order, and with dtypes tied as observed."""
    tests = [
        f"{t}.dtype in (torch.float32, torch.float64, torch.bfloat16, torch.int64)"
        for t in table.tensors()
    ]
    tests += [f"{t}.numel() > 0 and is_row_major({t})" for t in table.tensors()]
    tests += [f"{a}.dtype == {b}.dtype" for a, b in itertools.combinations(table.tensors()[:4], 2)]
    masks = [table.ints(text) != 0 for text in tests]
    result: Mask = np.all(
        [observed | True, *(mask for mask in masks if mask[observed].all())], axis=0
    )
    return result
