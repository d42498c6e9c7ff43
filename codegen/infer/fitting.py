"""Fits each part of a result by itself: its presence, shape, dtype, device and strides."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from codegen.infer import conditions
from codegen.infer.decisions import Answer, Decider, Decision
from codegen.infer.shapes import Shapes, agrees
from codegen.infer.table import HOLES, Ints, Mask, Table
from codegen.observe.probes import Opaque, is_list
from codegen.spec.metadata import TensorMeta, dense_strides
from codegen.spec.types import Type

_MAX_PIVOTS = 7
#: Work is counted, not timed, so that one program always gives one spec.
_MAX_SEARCHES = 120
_FRESH = re.compile(r"\bhole\d\b")


class Unexplained(Exception):
    """No rule fits. The message says which part has none."""


@dataclass
class Choice:
    """A value that depends on conditions. The last case has none."""

    cases: list[tuple[str | None, Any]]


@dataclass
class TensorRule:
    shape: Choice
    dtype: Choice
    device: Choice
    strides: Choice


@dataclass
class ListRule:
    """`items` one by one, or a single item for each turn of `loop`."""

    items: list[Any]
    loop: str = ""


@dataclass
class Findings:
    """What fitting adds to a rule besides its results."""

    domain: list[str] = field(default_factory=list)
    gaps: list[range] = field(default_factory=list)
    #: Each data-dependent size, with its value in the rows that have it.
    dynamic: dict[str, dict[int, int]] = field(default_factory=dict)


class Fitter:
    """`live` shrinks as parts leave rows out. `memory` keeps answers from one round to the next."""

    def __init__(
        self,
        table: Table,
        live: Mask,
        observed: Mask,
        groups: Sequence[int],
        memory: dict[str, list[str]],
        cautious: bool = False,
    ) -> None:
        self._cautious = cautious
        self.table, self.live, self.observed = table, live.copy(), observed
        #: Rows with the same arguments, which differ only in their data, have the same number.
        self._groups = np.array(groups)
        self._memory, self._searches = memory, 0
        self.findings = Findings()
        table.named.clear()
        self._shapes = Shapes(table)

    def fit(self, part: str, type: Type, values: Sequence[Any], rows: Mask) -> Any:
        """A rule for `values`: text, or a Choice, TensorRule or ListRule of rules."""
        absent = _mask(value is None for value in values)
        if type.kind == "optional":
            if not (rows & self.live & ~absent).any():
                return "None"
            answers = [Answer("some", ~absent), Answer("None", absent)]
            choice = self._decide(f"whether {part} is None", answers, rows, conditions.SHAPE)
            inner = self.fit(part, type.inner, values, rows & ~absent)
            return Choice(
                [(when, inner if text == "some" else text) for when, text in choice.cases]
            )
        usable = ~absent & _mask(not isinstance(value, Opaque) for value in values)
        self._decide(
            f"{part}, which is not a plain {type}", [Answer("", usable)], rows, conditions.SHAPE
        )
        rows = rows & usable
        if type.kind == "Tensor":
            return self._tensor(part, values, rows)
        if type.kind == "list" and type.inner.kind != "int":
            return self._list(part, type.inner, values, rows)
        if type.kind == "list":
            return self._shape(part, values, rows)
        if type.kind == "int":
            choice = self._shape(part, [(value,) for value in values], rows)
            return Choice([(when, _only_item(text)) for when, text in choice.cases])
        seen = dict.fromkeys(values[row] for row in np.flatnonzero(rows & self.live).tolist())
        constants = [conditions.literal(type.kind, value) for value in list(seen)[:2]]
        texts = [*constants, *self.table.of_type(type.kind)]
        return self._among(part, texts, values, rows, ("flag",))

    def _decide(
        self, part: str, answers: Sequence[Answer], rows: Mask, kinds: tuple[str, ...]
    ) -> Choice:
        rows = rows & self.live
        for answer in answers:
            if answer.holds[rows].all():
                return Choice([(None, answer.text)])
        decision: Decision | None = Decider(
            self.table, kinds, self.observed, self._cautious
        ).decide(answers, rows)
        if decision is None:
            raise Unexplained(f"nothing short explains {part}")
        for text in decision.domain:
            self.live &= self.table.mask(text)
        self.findings.domain += decision.domain
        self.findings.gaps += decision.gaps
        return Choice(list(decision.cases))

    def _among(
        self,
        part: str,
        texts: Sequence[str],
        values: Sequence[Any],
        rows: Mask,
        kinds: tuple[str, ...],
    ) -> Choice:
        answers = []
        for text in dict.fromkeys(texts):
            holds = _mask(a == b for a, b in zip(self.table.column(text), values))
            if holds[rows & self.live].all():
                return Choice([(None, text)])
            answers.append(Answer(text, holds))
        return self._decide(part, _undominated(answers, rows & self.live), rows, kinds)

    def _tensor(self, part: str, values: Sequence[Any], rows: Mask) -> TensorRule:
        blank = TensorMeta((), (), "")
        metas: list[TensorMeta] = [v if keep else blank for v, keep in zip(values, rows)]
        shape = self._shape(f"the shape of {part}", [meta.shape for meta in metas], rows)
        dtypes = [meta.dtype for meta in metas]
        seen = [f"torch.{dtype}" for dtype in dict.fromkeys(dtypes) if dtype]
        dtype = self._among(
            f"the dtype of {part}", list(self._dtypes(seen, shape)), dtypes, rows, conditions.DTYPE
        )
        places = [f"{tensor}.device" for tensor in self.table.tensors()]
        places += [
            f"{name} or {place}"
            for name in self.table.of_type("device")
            for place in (*places[:1], '"cpu"')
        ]
        places += dict.fromkeys(
            f'torch.device("{m.device}")' for m in metas if m.device and m.dtype
        )
        device = self._among(
            f"the device of {part}", places, [m.device for m in metas], rows, ("flag",)
        )
        return TensorRule(
            shape, dtype, device, self._strides(f"the strides of {part}", metas, rows)
        )

    def _dtypes(self, constants: Sequence[str], shape: Choice) -> Iterator[str]:
        # Where two tensors always have one dtype, the one that gives the shape reads best.
        tensors = sorted(
            self.table.tensors(), key=lambda t: not shape.cases[-1][1].startswith(f"{t}.")
        )
        own = [f"{tensor}.dtype" for tensor in tensors]
        yield from own
        yield from constants
        for name in self.table.of_type("dtype"):
            is_optional = self.table.arguments[name].kind == "optional"
            yield from (
                (f"{name} or {other}" for other in (*own, *constants[:1])) if is_optional else ()
            )
            yield from (name, f"{name}.to_real()")
        yield from (f"{dtype}.{how}()" for dtype in own[:2] for how in ("to_real", "to_complex"))
        for a, b in itertools.combinations(self.table.tensors()[:4], 2):
            yield from (
                f"torch.promote_types({a}.dtype, {b}.dtype)",
                f"torch.result_type({a}, {b})",
            )
        yield from (f"torch.promote_types({dtype}, torch.float32)" for dtype in own[:2])
        if len(own) > 2:
            yield f"torch.promote_types(torch.promote_types({own[0]}, {own[1]}), {own[2]})"
        yield from (f"common_dtype({name})" for name in self.table.of_type("Tensor[]"))

    def _strides(self, part: str, metas: Sequence[TensorMeta], rows: Mask) -> Choice:
        """An answer is a function of the result's `shape`; rendering names that."""
        contiguous = Answer("contiguous", _mask(meta.is_contiguous() for meta in metas))
        rows = rows & self.live
        if contiguous.holds[rows].all():
            return Choice([(None, contiguous.text)])
        answers = [contiguous]
        for text, order in self._orders(metas, rows & ~contiguous.holds):
            holds = _mask(
                keep and _lies_in(meta, order(index))
                for index, (meta, keep) in enumerate(zip(metas, rows))
            )
            answers.append(Answer(text, holds))
            if holds[rows].all():
                return Choice([(None, text)])
        given = [f"{tensor}.stride()" for tensor in self.table.tensors()[:2]]
        for text in (*given, *self.table.of_type("int[]")):
            pairs = zip(metas, self.table.column(text))
            holds = _mask(is_list(s) and len(s) == m.ndim and m.has_strides(s) for m, s in pairs)
            answers.append(Answer(text, holds))
        gapped = rows & ~np.any([answer.holds for answer in answers], axis=0)
        gapped &= conditions.usual_rows(self.table, self.observed)
        gapped &= _mask(min(meta.shape, default=0) > 1 for meta in metas)
        if gapped.any():
            answers += self._computed_strides(metas, rows, int(np.argmax(gapped)))
        answers = _undominated(answers, rows)
        # A branch on a size guards every call. It is not worth that if only odd layouts need it.
        in_order = [self.table.ints(f"is_row_major({t})") != 0 for t in self.table.tensors()]
        ordinary = rows & (np.all([rows, *in_order], axis=0) | self.observed)
        plain = Decider(self.table, conditions.LAYOUT, self.observed).decide(answers, ordinary)
        is_enough = plain is not None and not plain.domain
        return self._decide(
            part, answers, rows, conditions.LAYOUT + ("size", "dtype") * (not is_enough)
        )

    def _orders(
        self, metas: Sequence[TensorMeta], odd: Mask
    ) -> Iterator[tuple[str, Callable[[int], Any]]]:
        def dims(index: int) -> list[int]:
            return list(range(metas[index].ndim))

        yield "column_major({shape})", lambda i: [*dims(i)[:-2], *dims(i)[:-3:-1]]
        for tensor in self.table.tensors()[:3]:
            yield f"dense_strides({{shape}}, {tensor}.dim_order())", self.table.column(
                f"{tensor}.dim_order()"
            ).__getitem__
        yield "channels_last({shape})", lambda i: [*dims(i)[:1], *dims(i)[2:], *dims(i)[1:2]]
        pointwise = [
            t for t in self.table.of_type("Tensor") if self.table.arguments[t].kind == "Tensor"
        ]
        for group in (
            *itertools.permutations(pointwise[:3], 2),
            *itertools.permutations(pointwise[:3], 3),
        ):
            text = f"shared_order([{', '.join(group)}])"
            yield f"dense_strides({{shape}}, {text})", self.table.column(text).__getitem__
        # A kernel that works along some dims may move them innermost.
        moved = [f"({dim},)" for dim in self.table.dims()]
        for name in self.table.of_type("int[]"):
            moved += (name, f"sorted({name})", f"(*sorted({name}[:-1]), *{name}[-1:])")
        for tensor, which in itertools.product(self.table.tensors()[:1], moved):
            text = f"moved_last({tensor}.dim_order(), {which})"
            yield f"dense_strides({{shape}}, {text})", self.table.column(text).__getitem__
        yield "dense_strides({shape}, range(len({shape}))[::-1])", lambda i: dims(i)[::-1]
        clear = [metas[i] for i in np.flatnonzero(odd).tolist() if min(metas[i].shape) > 1]
        for order in list(dict.fromkeys(meta.dim_order() for meta in clear))[:3]:
            yield f"dense_strides({{shape}}, {order})", lambda i: order

    def _computed_strides(
        self, metas: Sequence[TensorMeta], rows: Mask, pivot: int
    ) -> Iterator[Answer]:
        """Strides with gaps, such as rows padded for alignment."""
        rank = metas[pivot].ndim
        clear = rows & _mask(meta.ndim == rank and min(meta.shape, default=0) > 1 for meta in metas)
        for subset in [subset for subset, deep in self._subsets(pivot, clear) if deep][:3]:
            where = np.flatnonzero(subset)
            columns = (
                np.array([metas[i].strides[dim] for i in where.tolist()]) for dim in range(rank)
            )
            texts = [
                self._shapes.integers.find(where, column, True) for column in columns if len(where)
            ]
            if texts and all(texts):
                text = f"({', '.join(map(str, texts))}{',' * (rank == 1)})"
                pairs = zip(metas, self.table.column(text))
                yield Answer(
                    text,
                    _mask(is_list(s) and m.ndim == rank and m.has_strides(s) for m, s in pairs),
                )
                return

    def _shape(self, part: str, shapes: Sequence[Any], rows: Mask) -> Choice:
        rows = rows & self.live
        sides = self._steady_sides(shapes, rows)
        varying = rows & ~np.any([~rows if sides is not None else rows, *(sides or ())], axis=0)
        known = [text for text in self._memory.get(part, ()) if self._is_in_scope(text)]
        answers = [self._answer(text, shapes, rows, varying) for text in known]
        hopeless = np.zeros_like(rows)
        for attempt in range(_MAX_PIVOTS):
            if any(answer.holds[rows].all() for answer in answers):
                break
            unexplained = (
                rows & ~hopeless & ~np.any([hopeless, *(a.holds for a in answers)], axis=0)
            )
            if not unexplained.any():
                # Old answers may cover every row between them where one new one would do.
                if attempt == 0 and (text := self._find(shapes, rows, True, varying)):
                    answers.append(self._answer(text, shapes, rows, varying))
                break
            pivot = self._most_ordinary(unexplained)
            subset = rows
            # A size that the data decides is looked for only where it can.
            for subset, deep in self._subsets(pivot, rows & (varying == varying[pivot])):
                text = self._find(shapes, subset, deep, varying)
                if text and (answer := self._answer(text, shapes, rows, varying)).holds[pivot]:
                    answers.append(answer)
                    break
            else:
                hopeless |= subset
                hopeless[pivot] = True
                if self.observed[pivot]:
                    break
        if sides:
            # Where no formula fits either, the data just had no chance to change the shape.
            explained = np.any([~rows, *(answer.holds for answer in answers)], axis=0)
            varying = rows & ~np.any(
                [~rows, *(s for s in sides if explained[s].mean() > 0.75)], axis=0
            )
            answers = [self._answer(answer.text, shapes, rows, varying) for answer in answers]
            if (rows & ~explained).any() and (text := self._find(shapes, varying, True, varying)):
                answers.append(self._answer(text, shapes, rows, varying))
        answers = self._unified(answers, shapes, rows, varying)
        self._memory[part] = [answer.text for answer in answers]
        choice = self._decide(
            part,
            answers,
            rows,
            (
                (*conditions.SHAPE, "dtype")
                if len(answers) > 1
                else (*conditions.SHAPE, "dtype", "layout")
            ),
        )
        return self._name_dynamic_sizes(choice, shapes, rows)

    def _unified(
        self, answers: list[Answer], shapes: Sequence[Any], rows: Mask, varying: Mask
    ) -> list[Answer]:
        """Two answers for two kinds of call are often one answer, seen twice."""
        answers = _undominated(sorted(answers, key=lambda answer: len(answer.text)), rows)
        static = [answer for answer in answers if not _FRESH.search(answer.text)]
        static.sort(key=lambda answer: -(answer.holds & rows).sum())
        for number, other in enumerate(static[1:4]):
            both = rows & (static[0].holds | other.holds)
            if text := self._find(shapes, both, number == 0, np.zeros_like(rows)):
                static[0] = self._answer(text, shapes, rows, varying)
                answers.append(static[0])
        return _undominated(answers, rows)

    def _is_in_scope(self, text: str) -> bool:
        known = (self.table.arguments, self.table.named, HOLES)
        return all(any(name in names for names in known) for name in self.table.names(text))

    def _steady_sides(self, shapes: Sequence[Any], rows: Mask) -> list[Mask] | None:
        """The flags' values under which the data never changed the shape; None if it never did."""
        seen: dict[int, set[Any]] = {}
        for row in np.flatnonzero(rows).tolist():
            seen.setdefault(self._groups[row], set()).add(shapes[row])
        varied = _mask(len(seen.get(group, ())) > 1 for group in self._groups)
        if not varied.any():
            return None
        calls = np.bincount(self._groups[rows], minlength=self._groups.max() + 1)
        refilled = rows & (calls[self._groups] > 1)
        sides = (self.table.mask(c.text) for c in conditions.conditions(self.table, ("flag",)))
        return [rows & s for s in sides if not (s & varied).any() and (s & refilled).sum() >= 7]

    def _answer(self, text: str, shapes: Sequence[Any], rows: Mask, varying: Mask) -> Answer:
        pairs = zip(self.table.column(text), shapes, rows)
        if _FRESH.search(text):
            return Answer(text, varying & _mask(keep and agrees(a, b) for a, b, keep in pairs))
        return Answer(text, _mask(a == b for a, b, _ in pairs))

    def _find(self, shapes: Sequence[Any], subset: Mask, deep: bool, varying: Mask) -> str | None:
        def data_dependent(where: Ints, sizes: Ints, index: int) -> str | None:
            pairs = set(zip(self._groups[where].tolist(), sizes.tolist()))
            differs = len(pairs) > len({group for group, _ in pairs})
            return f"hole{index}" if differs and varying[where].all() else None

        self._searches += 1
        where = np.flatnonzero(subset) if self._searches <= _MAX_SEARCHES else np.arange(0)
        # A stride through the rows meets unlike calls early, so wrong templates fail fast.
        order = where[np.argsort(where * 7919 % 997, kind="stable")]
        return (
            self._shapes.find(order.tolist(), shapes, deep, data_dependent) if len(where) else None
        )

    def _most_ordinary(self, rows: Mask) -> int:
        if (rows & self.observed).any():
            return int(np.argmax(rows & self.observed))
        odd = np.zeros(len(rows))
        for tensor in self.table.tensors():
            odd += 2 * self.table.mask(f"{tensor}.numel() == 0") + self.table.mask(
                f"{tensor}.ndim == 0"
            )
        return int(np.argmin(np.where(rows, odd, np.inf)))

    def _subsets(self, pivot: int, rows: Mask) -> list[tuple[Mask, bool]]:
        """Ever smaller sets of rows that are like `pivot`, and whether each is worth a deep search."""
        table = self.table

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
                [f"{t}.ndim" for t in table.tensors()]
                + [f"len({n})" for n in table.of_type("int[]")]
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
            itertools.accumulate(
                steps, lambda mask, step: np.all([mask, *step], axis=0), initial=rows
            )
        )
        singles = [
            base & mask for base in chain[:2] for mask in (*steps[1], *steps[2], *like(ints))
        ]
        singles += [base & mask for base in chain[2:4] for mask in like(ints)]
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

    def _name_dynamic_sizes(self, choice: Choice, shapes: Sequence[Any], rows: Mask) -> Choice:
        """Later results can then have the same size as this one."""
        remaining, names, cases = rows & self.live, dict[str, str](), []
        for when, text in choice.cases:
            chosen = remaining & self.table.mask(when) if when else remaining
            remaining = remaining & ~chosen
            for hole in dict.fromkeys(_FRESH.findall(text)):
                if hole not in names:
                    taken = {*self.table.arguments, *self.findings.dynamic}
                    names[hole] = next(
                        n
                        for i in itertools.count(1)
                        if (n := f"count{i if i > 1 else ''}") not in taken
                    )
                sizes = self.findings.dynamic.setdefault(names[hole], {})
                for row in np.flatnonzero(chosen).tolist():
                    pairs = zip(self.table.column(text)[row], shapes[row])
                    sizes.update((row, size) for guess, size in pairs if guess == HOLES[hole])
            cases.append((when, _FRESH.sub(lambda match: names[match[0]], text)))
        for name in names.values():
            self.table.named[name] = None
            self.table.name_size(name, self.findings.dynamic[name])
        if names:
            self._shapes = Shapes(self.table)
        return Choice(cases)

    def _list(self, part: str, item: Type, values: Sequence[Any], rows: Mask) -> ListRule:
        lengths = [(len(value) if keep else -1,) for value, keep in zip(values, rows)]
        rows = rows & self.live
        seen = {lengths[row][0] for row in np.flatnonzero(rows).tolist()}
        if len(seen) == 1:
            return ListRule(
                [
                    self.fit(
                        f"item {i} of {part}",
                        item,
                        [v[i] if keep else None for v, keep in zip(values, rows)],
                        rows,
                    )
                    for i in range(min(seen))
                ]
            )
        count = self._shape(f"the length of {part}", lengths, rows)
        if len(count.cases) > 1 or any(
            name in self.findings.dynamic for name in self.table.names(count.cases[0][1])
        ):
            raise Unexplained(f"the length of {part} does not follow from the arguments")
        return self._items(part, item, values, rows & self.live, _only_item(count.cases[0][1]))

    def _items(
        self, part: str, item: Type, values: Sequence[Any], rows: Mask, count: str
    ) -> ListRule:
        """Each item becomes a row of its own, beside the matching items of the list arguments."""
        table, where = self.table, np.flatnonzero(rows).tolist()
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
        for row in where[:: max(1, len(where) // 800)] + [r for r in where if self.observed[r]]:
            columns = [table.column(text)[row] for text in sources.values()]
            for value, *loop in itertools.islice(zip(values[row], *columns), 12):
                inner.add({**table.rows[row], **dict(zip(sources, loop))})
                origins.append((row, loop[0]))
                items.append(value)
        every = np.ones(len(items), dtype=bool)
        groups = [int(self._groups[row]) * 12 + i for row, i in origins]
        fitter = Fitter(
            inner,
            every,
            self.observed[[row for row, _ in origins]],
            groups,
            self._memory,
            self._cautious,
        )
        rule = fitter.fit(f"an item of {part}", item, items, every)
        names = set(re.findall(r"\w+", repr((rule, fitter.findings.domain))))
        used = [name for name in sources if name in names]
        lengths = (table.ints(f"len({sources[name]})") == table.ints(count) for name in used)
        if not any(equal[rows].all() for equal in lengths):
            used.insert(0, "i")
        iterables = ", ".join(sources[name] for name in used)
        loop_text = (
            f"for {', '.join(used)} in {f'zip({iterables})' if len(used) > 1 else iterables}"
        )
        for text in fitter.findings.domain:
            text = f"all({text} {loop_text})" if set(inner.names(text)) & set(sources) else text
            self.live &= table.mask(text)
            self.findings.domain.append(text)
        return ListRule([_anonymous(rule, list(fitter.findings.dynamic))], loop_text)


def _anonymous(rule: Any, names: Sequence[str]) -> Any:
    """Each item of a list has its own data-dependent size."""
    if isinstance(rule, TensorRule) and names:
        pattern = re.compile(rf"\b({'|'.join(names)})\b")
        rule.shape.cases = [(w, pattern.sub("dynamic()", text)) for w, text in rule.shape.cases]
    return rule


def _mask(values: Iterator[Any]) -> Mask:
    return np.fromiter(values, dtype=bool)


def _lies_in(meta: TensorMeta, order: Any) -> bool:
    is_order = isinstance(order, (list, tuple)) and len(order) == meta.ndim
    return is_order and meta.has_strides(dense_strides(meta.shape, order))


def _only_item(shape: str) -> str:
    return shape[1:-2] if shape.endswith(",)") and shape[1] != "*" else f"{shape}[0]"


def _undominated(answers: Sequence[Answer], rows: Mask) -> list[Answer]:
    """Without the answers that are right only where another is. Of equals, the first stays."""
    holds = [answer.holds & rows for answer in answers]
    return [
        answer
        for i, answer in enumerate(answers)
        if holds[i].any()
        and not any(
            not (holds[i] & ~other).any() and (j < i or (other & ~holds[i]).any())
            for j, other in enumerate(holds)
            if j != i
        )
    ]
