"""States where the evidence ends, one fact at a time.

A fact that every accepted probe has goes in `requires` if the kernel turned down calls that
broke only that fact, and in `domain` otherwise.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence

import numpy as np

from codegen.infer.grammar import terms
from codegen.infer.grammar.conditions import literal
from codegen.infer.grammar.table import MISSING, UNDEFINED, Mask, Row, Table
from codegen.probe.explorer import NONSENSE
from codegen.probe.mutations import PROBED_DTYPES

#: An int or a size with no more accepted values than this is limited to them.
_FEW = 3


def state_domain(
    table: Table, accepted: Mask, limits: Sequence[str], rejected: Sequence[Row], probed: bool
) -> tuple[list[str], list[str]]:
    """(`requires`, `domain`). `limits` are conditions outside which the rule has no answer."""
    live = np.all([accepted, *map(table.mask, limits)], axis=0)
    texts = list(dict.fromkeys(_Facts(table, live, probed).all()))
    true = [text for text in texts if table.mask(text)[accepted].all()]
    functions = [table.function(text) for text in true]
    blamed = set[str]()
    for row in rejected:
        values = [function(row) for function in functions]
        broken = [text for text, value in zip(true, values) if value is False]
        # A wrong rank breaks the facts that tie arguments together as well.
        if len(broken) == 1 or (broken and "ndim" in broken[0]):
            blamed.add(broken[0])
    # A fact about a size or an optional needs the facts that make it defined to come first.
    for text in texts:
        is_premise = text.endswith(" is not None") or ".ndim" in text or text.startswith("len(")
        if is_premise and text not in blamed:
            later = texts[texts.index(text) + 1 :]
            blamed -= {
                t
                for t in later
                if set(table.names(t)) & set(table.names(text)) and ("[" in t or "None" in text)
            }
    stated = np.all([accepted, *map(table.mask, texts)], axis=0)
    # A limit on one rank, dtype or flag has become one of the facts.
    is_plain = re.compile(
        r"(not )?\w+(\.ndim|\.dtype|\.numel\(\))?( \S+ [\w.]+| is not None| in \(.*\))?"
    ).fullmatch
    needed = [
        t
        for t in limits
        if not (
            is_plain(t)
            and table.mask(t)[stated].all()
            and any(table.names(f) == table.names(t) for f in texts if f not in true)
        )
    ]
    return [t for t in texts if t in blamed], list(
        dict.fromkeys([*(t for t in texts if t not in blamed), *needed])
    )


class _Facts:
    def __init__(self, table: Table, live: Mask, probed: bool) -> None:
        self.table, self.live, self.probed = table, live, probed
        self.rows = np.flatnonzero(live).tolist()
        self.absent = {
            n: table.mask(f"{n} is None") & live
            for n, t in table.arguments.items()
            if t.kind == "optional"
        }

    def seen(self, text: str) -> list[object]:
        column = self.table.column(text)
        return [
            v
            for v in dict.fromkeys(column[row] for row in self.rows)
            if v is not None and v is not UNDEFINED
        ]

    def ints(self, text: str) -> list[int]:
        return [v for v in np.unique(self.table.ints(text)[self.live]).tolist() if v != MISSING]

    def guard(self, text: str) -> str:
        names = [n for n in self.table.names(text) if n in self.absent and self.absent[n].any()]
        return " or ".join([*(f"{name} is None" for name in names), text])

    def always(self, text: str) -> bool:
        return bool(self.table.mask(self.guard(text))[self.live].all())

    def all(self) -> Iterator[str]:
        for name, absent in self.absent.items():
            if not absent.any() or absent[self.live].all():
                yield f"{name} is {'None' if absent.any() else 'not None'}"
        groups = (
            self.lengths(),
            self.ranks(),
            self.dtypes(),
            self.values(),
            self.sizes(),
            self.layouts(),
        )
        yield from map(self.guard, itertools.chain(*groups))

    def tensors(self) -> Iterator[tuple[str, str]]:
        """Each tensor's name in a fact, and the form that states the fact."""
        for name in self.table.of_type("Tensor"):
            yield from [(name, "{}")] * bool(self.seen(f"{name}.ndim"))
        for name in self.table.of_type("Tensor[]"):
            yield "t", f"all({{}} for t in {name})"
        for name in self.table.of_type("Tensor?[]"):
            yield "t", f"all(t is None or {{}} for t in {name})"

    def across(self, text: str, form: str) -> list[object]:
        if form == "{}":
            return self.seen(text)
        source = form.rpartition(" in ")[2][:-1]
        lists = self.seen(f"[{text} for t in {source} if t is not None]")
        return list(
            dict.fromkeys(item for items in lists if isinstance(items, tuple) for item in items)
        )

    def lengths(self) -> Iterator[str]:
        lists = [n for n, t in self.table.arguments.items() if str(t).rstrip("?").endswith("[]")]
        for name in lists:
            yield from _range(f"len({name})", self.ints(f"len({name})"), open_from=4)
        for a, b in itertools.combinations(lists, 2):
            if len(self.ints(f"len({a})")) > 1 and self.always(f"len({a}) == len({b})"):
                yield f"len({a}) == len({b})"

    def ranks(self) -> Iterator[str]:
        for tensor, form in self.tensors():
            ranks = sorted(r for r in self.across(f"{tensor}.ndim", form) if isinstance(r, int))
            yield from map(form.format, _range(f"{tensor}.ndim", ranks, open_from=5))

    def dtypes(self) -> Iterator[str]:
        stated: list[str] = []
        for tensor, form in self.tensors():
            same = (f"{tensor}.dtype == {other}.dtype" for other in stated if form == "{}")
            tie = next((text for text in same if self.always(text)), None)
            seen = self.across(f"{tensor}.dtype", form)
            if tie and len(seen) > 1:
                yield tie
            elif seen and not set(PROBED_DTYPES) <= set(seen):
                yield from map(form.format, _dtype_facts(f"{tensor}.dtype", seen))
            stated += [tensor] * (form == "{}" and not self.absent.get(tensor, np.zeros(1)).any())

    def values(self) -> Iterator[str]:
        for kind, every in (
            ("bool", 2),
            ("str", 0),
            ("dtype", len(PROBED_DTYPES)),
            ("memory_format", 4),
        ):
            for name in self.table.of_type(kind):
                seen = [value for value in self.seen(name) if value != NONSENSE]
                if kind == "bool" and len(seen) == 1:
                    yield name if seen[0] else f"not {name}"
                elif seen and not 0 < every <= len(seen):
                    yield _one_of(name, kind, seen)
        dims = self.table.dims()
        for name in self.table.of_type("int"):
            values = self.ints(name)
            is_address = bool(values) and min(map(abs, values)) >= 2**32
            if 0 < len(values) <= _FEW + 1 and name not in dims or (values and not self.probed):
                yield from [_one_of(name, "int", values)] * (not is_address)
            elif values and min(values) >= 0:
                yield f"{name} {'>' if min(values) else '>='} 0"
                yield from self.alignment(name, values)
        for name in self.table.of_type("int[]"):
            signs = (f"all(n {operator} 0 for n in {name})" for operator in (">", ">="))
            if not self.probed:
                yield from [_one_of(name, "int", self.seen(name))] * bool(self.seen(name))
            elif any(self.seen(name)):
                yield from itertools.islice(filter(self.always, signs), 1)

    def alignment(self, text: str, values: Sequence[int]) -> Iterator[str]:
        step = int(np.gcd.reduce(values))
        if step > 1:
            yield f"{text} % {step} == 0"

    def sizes(self) -> Iterator[str]:
        tensors = [tensor for tensor, form in self.tensors() if form == "{}"]
        distinct = [
            n for n in self.table.of_type("int") if n not in self.absent or not self.absent[n].any()
        ]
        for tensor in tensors:
            whole = (
                f"{tensor}.shape == {other}.shape"
                for other in tensors[: tensors.index(tensor)]
                if not self.absent.get(other, np.zeros(1)).any()
            )
            tie = next(filter(self.always, whole), None)
            if tie and self.ints(f"{tensor}.ndim") != [0]:
                yield tie
                continue
            for size in terms.sizes(self.table, tensor):
                values = self.ints(size)
                if not values or not self.always(f"{size} >= 0"):
                    continue
                ties = (f"{size} == {other}" for other in distinct)
                tie = next(filter(self.always, ties), None) if len(values) > 1 else None
                if tie:
                    yield from [tie] * (
                        not tie.split(" == ")[1].startswith(f"{tensor}.")
                        or len(self.ints(f"{tensor}.ndim")) > 1
                        or "-" not in size
                    )
                    continue
                distinct += [size] * (not self.absent.get(tensor, np.zeros(1)).any())
                if len(values) <= _FEW - 1 or not self.probed:
                    yield _one_of(size, "int", values)
                else:
                    yield from self.alignment(size, values)
        for tensor, form in self.tensors():
            if (
                self.probed
                and self.always(form.format(f"{tensor}.numel() > 0"))
                and self.across(f"{tensor}.ndim", form) != [0]
            ):
                yield form.format(f"{tensor}.numel() > 0")

    def layouts(self) -> Iterator[str]:
        for tensor, form in self.tensors():
            tests = (f"{tensor}.is_contiguous()", f"is_row_major({tensor})")
            limit = next((text for text in tests if self.always(form.format(text))), None)
            ranks = self.across(f"{tensor}.ndim", form)
            if limit and ranks != [0] and (limit == tests[0] or set(ranks) - {0, 1}):
                yield form.format(limit)


def _dtype_facts(text: str, seen: Sequence[object]) -> list[str]:
    """By what is left out, where that is shorter."""
    missing = [dtype for dtype in PROBED_DTYPES if dtype not in seen]
    no_complex = missing[-2:] == ["complex64", "complex128"]
    rest = missing[: -2 if no_complex else None]
    if len(rest) > 2:
        return [_one_of(text, "dtype", seen)]
    return [f"not {text}.is_complex"] * no_complex + [f"{text} != torch.{dtype}" for dtype in rest]


def _one_of(text: str, kind: str, values: Sequence[object]) -> str:
    order = {dtype: at for at, dtype in enumerate(PROBED_DTYPES)}
    ordered = (
        sorted(values, key=lambda value: order.get(str(value), 99)) if kind == "dtype" else values
    )
    literals = [literal(kind, value) for value in ordered]
    return (
        f"{text} == {literals[0]}" if len(literals) == 1 else f"{text} in ({', '.join(literals)})"
    )


def _range(text: str, values: Sequence[int], open_from: int) -> Iterator[str]:
    """A run of three or more that reaches `open_from` is taken to go on."""
    if not values:
        return
    low, high = values[0], values[-1]
    if len(values) >= 3 and high >= open_from:
        yield from [f"{text} >= {low}"] * (low > 0)
    elif len(values) >= 3 and high - low + 1 == len(values):
        yield f"{low} <= {text} <= {high}" if low else f"{text} <= {high}"
    else:
        yield _one_of(text, "int", values)
