"""Fits each part of a result by itself: its presence, shape, dtype, device and strides."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from codegen.evidence.probes import Opaque
from codegen.infer.fit.decisions import Answer
from codegen.infer.fit.shapes import ShapeFitter
from codegen.infer.fit.state import Choice, Fit, ListRule, TensorRule, Unexplained, mask_of
from codegen.infer.fit.strides import fit_strides
from codegen.infer.grammar import conditions
from codegen.infer.grammar.table import Mask, Table
from codegen.spec.metadata import TensorMeta
from codegen.spec.types import Type


class Fitter:
    def __init__(self, fit: Fit) -> None:
        fit.table.named.clear()
        self._fit, self._shapes = fit, ShapeFitter(fit)

    def part(self, part: str, type: Type, values: Sequence[Any], rows: Mask) -> Any:
        """A rule for `values`: text, or a Choice, TensorRule or ListRule of rules."""
        absent = mask_of(value is None for value in values)
        if type.kind == "optional":
            if not (rows & self._fit.live & ~absent).any():
                return "None"
            answers = [Answer("some", ~absent), Answer("None", absent)]
            choice = self._fit.decide(f"whether {part} is None", answers, rows, conditions.SHAPE)
            inner = self.part(part, type.inner, values, rows & ~absent)
            return Choice(
                [(when, inner if text == "some" else text) for when, text in choice.cases]
            )
        usable = ~absent & mask_of(not isinstance(value, Opaque) for value in values)
        self._fit.decide(
            f"{part}, which is not a plain {type}", [Answer("", usable)], rows, conditions.SHAPE
        )
        rows = rows & usable
        if type.kind == "Tensor":
            return self._tensor(part, values, rows)
        if type.kind == "list" and type.inner.kind != "int":
            return self._list(part, type.inner, values, rows)
        if type.kind == "list":
            return self._shapes.shape(part, values, rows)
        if type.kind == "int":
            choice = self._shapes.shape(part, [(value,) for value in values], rows)
            return Choice([(when, _only_item(text)) for when, text in choice.cases])
        seen = dict.fromkeys(values[row] for row in np.flatnonzero(rows & self._fit.live).tolist())
        constants = [conditions.literal(type.kind, value) for value in list(seen)[:2]]
        texts = [*constants, *self._fit.table.of_type(type.kind)]
        return self._fit.among(part, texts, values, rows, ("flag",))

    def _tensor(self, part: str, values: Sequence[Any], rows: Mask) -> TensorRule:
        blank = TensorMeta((), (), "")
        metas: list[TensorMeta] = [v if keep else blank for v, keep in zip(values, rows)]
        shape = self._shapes.shape(f"the shape of {part}", [meta.shape for meta in metas], rows)
        dtypes = [meta.dtype for meta in metas]
        seen = [f"torch.{dtype}" for dtype in dict.fromkeys(dtypes) if dtype]
        dtype = self._fit.among(
            f"the dtype of {part}", list(self._dtypes(seen, shape)), dtypes, rows, conditions.DTYPE
        )
        places = [f"{tensor}.device" for tensor in self._fit.table.tensors()]
        places += [
            f"{name} or {place}"
            for name in self._fit.table.of_type("device")
            for place in (*places[:1], '"cpu"')
        ]
        places += dict.fromkeys(
            f'torch.device("{m.device}")' for m in metas if m.device and m.dtype
        )
        table, devices = self._fit.table, [meta.device for meta in metas]
        device = self._fit.among(f"the device of {part}", places, devices, rows, ("flag",))
        strides = fit_strides(
            self._fit, self._shapes.integers, f"the strides of {part}", metas, rows
        )
        elsewhere = tuple(
            tensor
            for tensor in table.tensors()
            for column in [table.column(f"{tensor}.device")]
            if any(a and isinstance(b, str) and a != b for a, b in zip(devices, column))
        )
        return TensorRule(shape, dtype, device, strides, elsewhere)

    def _dtypes(self, constants: Sequence[str], shape: Choice) -> Iterator[str]:
        # Where two tensors always have one dtype, the one that gives the shape reads best.
        tensors = sorted(
            self._fit.table.tensors(), key=lambda t: not shape.cases[-1][1].startswith(f"{t}.")
        )
        own = [f"{tensor}.dtype" for tensor in tensors]
        yield from own
        yield from constants
        for name in self._fit.table.of_type("dtype"):
            is_optional = self._fit.table.arguments[name].kind == "optional"
            yield from (
                (f"{name} or {other}" for other in (*own, *constants[:1])) if is_optional else ()
            )
            yield from (name, f"{name}.to_real()")
        yield from (f"{dtype}.{how}()" for dtype in own[:2] for how in ("to_real", "to_complex"))
        for a, b in itertools.combinations(self._fit.table.tensors()[:4], 2):
            yield from (
                f"torch.promote_types({a}.dtype, {b}.dtype)",
                f"torch.result_type({a}, {b})",
            )
        yield from (f"torch.promote_types({dtype}, torch.float32)" for dtype in own[:2])
        if len(own) > 2:
            yield f"torch.promote_types(torch.promote_types({own[0]}, {own[1]}), {own[2]})"
        yield from (f"common_dtype({name})" for name in self._fit.table.of_type("Tensor[]"))

    def _list(self, part: str, item: Type, values: Sequence[Any], rows: Mask) -> ListRule:
        lengths = [(len(value) if keep else -1,) for value, keep in zip(values, rows)]
        rows = rows & self._fit.live
        seen = {lengths[row][0] for row in np.flatnonzero(rows).tolist()}
        if len(seen) == 1:
            return ListRule(
                [
                    self.part(
                        f"item {i} of {part}",
                        item,
                        [v[i] if keep else None for v, keep in zip(values, rows)],
                        rows,
                    )
                    for i in range(min(seen))
                ]
            )
        count = self._shapes.shape(f"the length of {part}", lengths, rows)
        if len(count.cases) > 1 or any(
            name in self._fit.findings.dynamic for name in self._fit.table.names(count.cases[0][1])
        ):
            raise Unexplained(f"the length of {part} does not follow from the arguments")
        return self._items(part, item, values, rows & self._fit.live, _only_item(count.cases[0][1]))

    def _items(
        self, part: str, item: Type, values: Sequence[Any], rows: Mask, count: str
    ) -> ListRule:
        """Each item becomes a row of its own, beside the matching items of the list arguments."""
        table, where = self._fit.table, np.flatnonzero(rows).tolist()
        sources = {"i": f"range({count})"}
        scope = table.scope.bind("i", Type("int"))
        for name in table.of_type("int[]", "Tensor[]", "float[]"):
            if (
                table.arguments[name].kind == "list"
                and (table.ints(f"len({name})") >= table.ints(count))[rows].all()
            ):
                sources[f"{name}_i"] = name
                scope = scope.bind(f"{name}_i", table.arguments[name].inner)
                if (
                    table.arguments[name].base == "int"
                    and (table.ints(f"len({name})") > table.ints(count))[rows].all()
                ):
                    sources[f"{name}_next"] = f"{name}[1:]"
                    scope = scope.bind(f"{name}_next", Type("int"))
        ordered = [*reversed(sources), *table.arguments]
        inner = Table(type(scope)(scope.owner, {name: scope.names[name] for name in ordered}))
        origins, items = [], []
        for row in where[:: max(1, len(where) // 800)] + [
            r for r in where if self._fit.observed[r]
        ]:
            columns = [table.column(text)[row] for text in sources.values()]
            for value, *loop in itertools.islice(zip(values[row], *columns), 12):
                inner.add({**table.rows[row], **dict(zip(sources, loop))})
                origins.append((row, loop[0]))
                items.append(value)
        every = np.ones(len(items), dtype=bool)
        groups = [int(self._fit.groups[row]) * 12 + i for row, i in origins]
        fit = Fit(
            inner,
            every.copy(),
            self._fit.observed[[row for row, _ in origins]],
            np.array(groups),
            self._fit.memory,
            self._fit.cautious,
        )
        rule = Fitter(fit).part(f"an item of {part}", item, items, every)
        names = set(re.findall(r"\w+", repr((rule, fit.findings.domain))))
        used = [name for name in sources if name in names]
        lengths = (table.ints(f"len({sources[name]})") == table.ints(count) for name in used)
        if not any(equal[rows].all() for equal in lengths):
            used.insert(0, "i")
        iterables = ", ".join(sources[name] for name in used)
        loop_text = (
            f"for {', '.join(used)} in {f'zip({iterables})' if len(used) > 1 else iterables}"
        )
        for text in fit.findings.domain:
            text = f"all({text} {loop_text})" if set(inner.names(text)) & set(sources) else text
            self._fit.live &= table.mask(text)
            self._fit.findings.domain.append(text)
        return ListRule([_anonymous(rule, list(fit.findings.dynamic))], loop_text)


def _anonymous(rule: Any, names: Sequence[str]) -> Any:
    """Each item of a list has its own data-dependent size."""
    if isinstance(rule, TensorRule) and names:
        pattern = re.compile(rf"\b({'|'.join(names)})\b")
        rule.shape.cases = [(w, pattern.sub("dynamic()", text)) for w, text in rule.shape.cases]
    return rule


def _only_item(shape: str) -> str:
    return shape[1:-2] if shape.endswith(",)") and shape[1] != "*" else f"{shape}[0]"
