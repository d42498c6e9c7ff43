"""Fits each part of a result by itself: its presence, shape, dtype, device and strides."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from codegen.evidence.probes import Opaque
from codegen.infer.fit.decisions import Answer
from codegen.infer.fit.shapes import ShapeFitter
from codegen.infer.fit.state import Choice, Fit, ListRule, TensorRule, mask_of, nested, replaced
from codegen.infer.fit.strides import fit_strides
from codegen.infer.grammar import conditions
from codegen.infer.grammar.nodes import Form, Node, call, choose, constant, every, local, node_of
from codegen.infer.grammar.table import NEUTRAL, Mask, Table
from codegen.infer.grammar.terms import INDEX
from codegen.infer.rule import Unexplained
from codegen.spec.metadata import TensorMeta
from codegen.spec.types import INT, Type

_NONE, _SOME = node_of(None), local("some")
#: Of a list result, the calls that are looked at, and the items of each.
_CALLS, _ITEMS = 800, 12
#: The first tensors, whose dtypes are promoted in pairs. The pairs are quadratic in this.
_PROMOTED = 4


class ResultFitter:
    """Fits a rule for each result of an op, by its type."""

    def __init__(self, fit: Fit) -> None:
        fit.table.named.clear()
        self._fit, self._table, self._shapes = fit, fit.table, ShapeFitter(fit)

    def part(self, part: str, type: Type, values: Sequence[Any], rows: Mask) -> Any:
        """Returns a rule for `values`: a node, or a Choice, TensorRule or ListRule of rules.

        `part` names the result in error messages.
        """
        fit, absent = self._fit, mask_of(value is None for value in values)
        # A kernel may leave a tensor undefined, which Python sees as None.
        is_undefined = (
            type.kind == "Tensor" and " of " not in part and (absent & rows & fit.live).any()
        )
        if type.kind == "optional" or is_undefined:
            if not (rows & fit.live & ~absent).any():
                return _NONE
            answers = [Answer(_SOME, ~absent), Answer(_NONE, absent)]
            choice = fit.decide(f"whether {part} is None", answers, rows, conditions.SHAPE)
            inner = self.part(part, type.item or type, values, rows & ~absent)
            return Choice([(when, inner if n is _SOME else n) for when, n in choice.cases])
        usable = ~absent & mask_of(not isinstance(value, Opaque) for value in values)
        plain = f"{part}, which is not a plain {type}"
        fit.decide(plain, [Answer(_SOME, usable)], rows, conditions.SHAPE)
        rows = rows & usable
        if type.kind == "Tensor":
            return self._tensor(part, values, rows)
        if type.kind == "list" and type.inner.kind != "int":
            fit.read_shapes = ()
            return self._list(part, type.inner, values, rows)
        if type.kind == "list":
            return self._shapes.shape(part, values, rows)
        if type.kind == "int":
            choice = self._shapes.shape(part, [(value,) for value in values], rows)
            return Choice([(when, _only_item(node)) for when, node in choice.cases])
        seen = dict.fromkeys(values[row] for row in np.flatnonzero(rows & fit.live).tolist())
        nodes = [constant(type.kind, value) for value in list(seen)[:2]]
        return fit.among(part, nodes + self._table.of_type(type.kind), values, rows, ("flag",))

    def _tensor(self, part: str, values: Sequence[Any], rows: Mask) -> TensorRule:
        fit, table, blank = self._fit, self._table, TensorMeta((), (), "", "")
        metas: list[TensorMeta] = [v if keep else blank for v, keep in zip(values, rows)]
        shapes, _, dtypes, devices = zip(*metas)
        shape = self._shapes.shape(f"the shape of {part}", shapes, rows)
        seen = [constant("dtype", dtype) for dtype in dict.fromkeys(dtypes) if dtype]
        options = list(self._dtypes(seen, shape.cases[-1][1]))
        dtype = self._dtype(f"the dtype of {part}", options, dtypes, rows)
        places = [tensor.device for tensor in table.tensors()]
        places += [name | p for name in table.of_type("device") for p in (*places[:1], "cpu")]
        places += [call("torch.device", device) for device in dict.fromkeys(devices) if device]
        device = fit.among(f"the device of {part}", places, devices, rows, ("flag",))
        integers = self._shapes.templates.integers
        strides = fit_strides(fit, integers, f"the strides of {part}", metas, rows)

        def is_elsewhere(tensor: Node) -> bool:
            pairs = zip(devices, table.column(tensor.device))
            return any(a and isinstance(b, str) and a != b for a, b in pairs)

        return TensorRule(shape, dtype, device, strides, [*filter(is_elsewhere, table.tensors())])

    def _dtype(self, part: str, options: list[Node], dtypes: Sequence[str], rows: Mask) -> Choice:
        """Returns the choice of a dtype.

        An optional `dtype` that always wins is written once, first.
        """
        fit, table = self._fit, self._table
        for name in (name for name in table.of_type("dtype") if name in table.optionals):
            absent = table.mask(name.is_none)
            agrees = absent | table.equals(name, dtypes)
            live = rows & fit.live
            if agrees[live].all() and absent[live].any() and not absent[live].all():
                plain = [node for node in options if name not in node.variables]
                last = _as_node(self._promoted(part, plain, dtypes, rows & absent))
                needed = (v for v in last.variables if v in table.optionals)
                if not any(table.mask(v.is_none)[rows & fit.live].any() for v in needed):
                    return Choice([(None, name | last)])
        return self._promoted(part, options, dtypes, rows)

    def _promoted(
        self, part: str, options: list[Node], dtypes: Sequence[str], rows: Mask
    ) -> Choice:
        """Returns the choice among `options` that gives `dtypes` on `rows`. It may narrow the domain.

        Each step of a kernel promotes a 0-dim tensor of another dtype by rules of its own, which
        cases would fit only by accident. So such calls get no cases, unless the program makes them.
        """
        fit, table = self._fit, self._table
        is_plain = conditions.promotes_plainly(table)
        if is_plain is None or not table.mask(is_plain)[fit.observed].all():
            return fit.among(part, options, dtypes, rows, conditions.DTYPE)
        for node in options:
            if table.equals(node, dtypes)[rows & fit.live].all():
                return Choice([(None, node)])
        choice = fit.among(part, options, dtypes, rows & table.mask(is_plain), conditions.DTYPE)
        if not table.equals(_as_node(choice), dtypes)[rows & fit.live].all():
            fit.limit([is_plain])
        return choice

    def _dtypes(self, constants: Sequence[Node], shape: Node) -> Iterator[Node]:
        """Yields the candidates for a result's dtype, the simplest first."""
        # Where two tensors always have one dtype, the one that gives the shape reads best.
        tensors, table = self._table.tensors(), self._table
        own = [t.dtype for t in sorted(tensors, key=lambda t: t is not shape.owner_of("shape"))]
        yield from (*own, *constants)
        for name in table.of_type("dtype"):
            yield from (name | other for other in (*own, *constants[:1]) if name in table.optionals)
            yield from (name, name.method("to_real"))
        yield from (dtype.method(how) for dtype in own[:2] for how in ("to_real", "to_complex"))
        promote = "torch.promote_types"
        pairs = list(itertools.combinations(tensors[:_PROMOTED], 2))
        for a, b in pairs:
            yield from (call(promote, a.dtype, b.dtype), call("torch.result_type", a, b))
        single = constant("dtype", "float32")
        yield from (call(promote, dtype, single) for dtype in own[:2])
        yield from (call(promote, call(promote, *own[:2]), third) for third in own[2:3])
        yield from (call(promote, call(promote, a.dtype, b.dtype), single) for a, b in pairs)
        yield from (call("common_dtype", name) for name in table.of_type("Tensor[]"))

    def _list(self, part: str, item: Type, values: Sequence[Any], rows: Mask) -> ListRule:
        """Returns the rule for a list: item by item if its length is fixed, else as a loop."""
        rows = rows & self._fit.live
        lists = [value if keep else () for value, keep in zip(values, rows)]
        if len(seen := {len(value) for value, keep in zip(lists, rows) if keep}) == 1:
            columns = ([value[i] if value else None for value in lists] for i in range(min(seen)))
            parts = (self.part(f"item {i} of {part}", item, c, rows) for i, c in enumerate(columns))
            return ListRule(list(parts))
        lengths = [(len(value),) for value in lists]
        (when, count), *_ = self._shapes.shape(f"the length of {part}", lengths, rows).cases
        if when or set(count.variables) & set(self._fit.dynamic):
            raise Unexplained(f"the length of {part} does not follow from the arguments")
        fit, count, rows = self._fit, _only_item(count), rows & self._fit.live
        for name in self._table.of_type("Tensor[]", "int[]"):
            length, given = call("len", name), self._table.column(name)
            extra, *others = np.unique((self._table.ints(count) - self._table.ints(length))[rows])
            if extra in (1, 2) and not others:
                kept = [(lists[row], given[row]) for row in np.flatnonzero(rows).tolist()]
                heads = max(range(extra + 1), key=lambda heads: _likeness(kept, heads))
                middles = [value[heads : len(value) - extra + heads] for value in lists]
                loop = self._items(part, item, middles, rows, length)
                ends = [
                    self.part(f"item {i} of {part}", item, column, rows & fit.live)
                    for i in (*range(heads), *range(heads - extra, 0))
                    for column in [[value[i] if value else None for value in lists]]
                ]
                items = [*ends[:heads], *loop.items, *ends[heads:]]
                return loop._replace(items=items, looped=heads)
        return self._items(part, item, values, rows, count)

    def _sources(self, rows: Mask, count: Node) -> dict[Node, tuple[Node, Type]]:
        """Returns the possible variables of a loop of `count` turns, with their lists and types."""
        table, sources = self._table, {INDEX: (call("range", count), INT)}
        for name in table.of_type("int[]", "Tensor[]", "Tensor?[]", "float[]"):
            spare = (table.ints(call("len", name)) - table.ints(count))[rows].min()
            if name not in table.optionals and spare >= 0:
                type = table.arguments[name].inner
                noun = "item" if type.base == "Tensor" else "value"
                number = len(sources) if len(sources) > 1 else ""
                stem = f"{noun}{number}"
                sources[local(stem)] = (name, type)
                if type.kind == "int" and spare:
                    sources[local(f"next_{stem}")] = (name[1:], INT)
        return sources

    def _items(
        self, part: str, item: Type, values: Sequence[Any], rows: Mask, count: Node
    ) -> ListRule:
        """Returns one rule for all items of a list, in a loop of `count` turns.

        Each item becomes a row of a new table, beside the matching items of the list arguments.
        """
        outer, table, sources = self._fit, self._table, self._sources(rows, count)
        inner = Table({name: sources[name][1] for name in reversed(sources)} | table.arguments)
        where, origins, items = np.flatnonzero(rows).tolist(), [], []
        for row in where[:: max(1, len(where) // _CALLS)] + [r for r in where if outer.observed[r]]:
            columns = [table.column(source)[row] for source, _ in sources.values()]
            for value, *turn in itertools.islice(zip(values[row], *columns), _ITEMS):
                inner.rows.append(table.rows[row] | dict(zip(map(NEUTRAL.name, sources), turn)))
                origins.append((row, turn[0]))
                items.append(value)
        calls, indices = np.array(origins).T
        groups, live = outer.groups[calls] * _ITEMS + indices, np.ones(len(items), dtype=bool)
        fit = Fit(inner, live.copy(), outer.observed[calls], groups, outer.memory, outer.cautious)
        fit.leaves_open = outer.leaves_open
        inner.read_sizes, inner.unanswered = table.read_sizes, table.unanswered
        rule = ResultFitter(fit).part(f"an item of {part}", item, items, live)
        outer.has_guessed |= fit.has_guessed
        outer.unexplained += fit.unexplained
        read = {v for n in nested([rule, *fit.limits]) if isinstance(n, Node) for v in n.variables}
        loop = {name: source for name, (source, _) in sources.items() if name in read}
        if not any(
            table.mask(call("len", source).eq(count))[rows].all() for source in loop.values()
        ):
            loop = {INDEX: sources[INDEX][0]} | loop
        outer.limit(every(t, loop) if set(t.variables) & set(loop) else t for t in fit.limits)
        # A `let` stands outside the loop, and each item has its own data-dependent size.
        return ListRule([replaced(rule, dict.fromkeys(fit.dynamic, call("dynamic")))], loop)


def _as_node(choice: Choice) -> Node:
    """Returns a choice among nodes as one conditional."""
    *cases, (_, last) = choice.cases
    for when, value in reversed(cases):
        last = choose(value, when, last) if when else value
    return node_of(last)


def _likeness(calls: Sequence[tuple[Any, Any]], heads: int) -> int:
    """Returns how much the results after the first `heads` share with a list argument's items."""

    def traits(value: Any) -> set[Any]:
        is_tensor = isinstance(value, TensorMeta)
        return {*value.shape, value.dtype, ("rank", value.ndim)} if is_tensor else {value}

    pairs = (pair for results, given in calls for pair in zip(results[heads:], given))
    return sum(len(traits(result) & traits(item)) for result, item in pairs)


def _only_item(shape: Node) -> Node:
    is_listed = shape.form is Form.TUPLE and shape.parts[0].form is not Form.STAR
    return shape.parts[0] if is_listed else shape[0]
