"""Finds a template whose start and end are a shape's, and fills in the sizes between."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from codegen.infer.fit.integers import Integers
from codegen.infer.grammar import shapes as grammar
from codegen.infer.grammar.nodes import HOLES, Form, Node, node_of, star
from codegen.infer.grammar.table import HOLE_OF, Ints, Table

#: Says whether the data decides these sizes in these rows.
IsDynamic = Callable[[Ints, Ints], bool]

#: The best templates whose holes are filled with single terms, and with searched formulas.
_SHALLOW, _DEEP = 8, 2
#: Rows that rule out a template before it is evaluated on all.
_SAMPLE = 12
#: A slice at a single rank costs this many holes, which is more than a template can have.
_SLICE_COST = 9


def holes_in(node: Node) -> list[Node]:
    """Returns the placeholders in `node` for sizes that are unknown or data-dependent."""
    return [variable for variable in node.variables if variable.form is Form.HOLE]


def agrees(guess: Any, shape: tuple[int, ...]) -> bool:
    """Returns whether `guess` equals `shape`, where a hole equals any size."""
    is_shape = type(guess) is tuple and len(guess) == len(shape)
    return is_shape and all(a == b or a in HOLE_OF for a, b in zip(guess, shape))


class Templates:
    """Matches the grammar's shape templates against the shapes of a result."""

    def __init__(self, table: Table) -> None:
        self._table, self.integers = table, Integers(table)
        self._shapes: Sequence[Any] = ()
        self._lengths: dict[tuple[Node, bool], Ints] = {}
        wholes = list(grammar.wholes(table))
        self._starts = [*wholes, *grammar.starts(table)]
        self._ends = [node for node in (*wholes, *grammar.ends(table)) if not holes_in(node)]

    def find(
        self, rows: Ints, shapes: Sequence[Any], deep: bool, dynamic: IsDynamic
    ) -> Node | None:
        """Returns a node that gives `shapes[row]` in each of `rows`, or None.

        It has a hole for each data-dependent size.
        """
        starts = self._matching(self._starts, rows, shapes, at_end=False)
        ends = self._matching(self._ends, rows, shapes, at_end=True)
        ranks, costs = np.array([len(shapes[row]) for row in rows.tolist()]), {}
        for (start, before), (end, after) in itertools.product(starts, ends):
            between = ranks - before - after
            if between.min() == between.max() and 0 <= between[0] < len(HOLES):
                parts = [start and star(start), *HOLES[1 : between[0] + 1], end and star(end)]
                node = node_of(tuple(filter(None, parts)))
                if len(node.parts) == 1 and not between[0]:
                    node = node.parts[0].parts[0]
                # At a single rank, sizes that are listed read better than slices.
                pairs = ((start, before), (end, after))
                sliced = sum(
                    bool(t) and t.form is not Form.LOOP and not np.ptp(n) for t, n in pairs
                )
                is_given = node.owner_of("shape") or node in self._table.arguments
                costs[node] = (
                    len(holes_in(node)) + (0 if is_given else _SLICE_COST * sliced),
                    node.width,
                )
        ordered = sorted(costs, key=costs.__getitem__)
        for is_deep, count in ((False, _SHALLOW), (True, _DEEP if deep else 0)):
            for template in ordered[:count]:
                if filled := self._fill(template, rows.tolist(), shapes, is_deep, dynamic):
                    return filled
        return None

    def _matching(
        self, nodes: Sequence[Node], rows: Ints, shapes: Sequence[Any], at_end: bool
    ) -> list[tuple[Any, Ints]]:
        """Returns None and the nodes that give one end of every shape, each with its lengths."""
        if shapes is not self._shapes:
            self._shapes, self._lengths = shapes, {}
        found: dict[Any, tuple[Any, Ints]] = {None: (None, np.zeros(len(rows), dtype=np.int64))}
        sample = [(self._table.rows[row], shapes[row]) for row in rows[:_SAMPLE].tolist()]
        for node in nodes:
            is_open, function = HOLES[0] in node.variables, self._table.function(node)
            if (node, at_end) not in self._lengths:
                if any(_overlap(function(row), s, at_end, is_open) < 0 for row, s in sample):
                    continue
                pairs = zip(self._table.column(node), shapes)
                self._lengths[node, at_end] = np.array(
                    [_overlap(*p, at_end, is_open) for p in pairs]
                )
            lengths = self._lengths[node, at_end][rows]
            if lengths.min() >= 0 and lengths.any():
                found.setdefault(node if is_open else lengths.tobytes(), (node, lengths))
        return list(found.values())

    def _fill(
        self, template: Node, rows: list[int], shapes: Sequence[Any], deep: bool, dynamic: IsDynamic
    ) -> Node | None:
        """Returns `template` with a formula or a dynamic size in each hole, or None if one has
        neither.
        """
        holes: dict[Node, dict[int, int]] = {hole: {} for hole in holes_in(template)}
        column = self._table.column(template) if holes else []
        for row in rows if holes else ():
            for guess, size in zip(column[row], shapes[row]):
                if guess in HOLE_OF and holes[HOLE_OF[guess]].setdefault(row, size) != size:
                    return None
        nodes, fresh = dict[Node, Node](), dict[bytes, Node]()
        for hole, sizes in holes.items():
            where, target = np.array(list(sizes) or [0]), np.array(list(sizes.values()) or [1])
            node = fresh.get(target.tobytes()) or self.integers.find(where, target, deep)
            if node is None and not (deep and dynamic(where, target)):
                return None
            nodes[hole] = node or fresh.setdefault(target.tobytes(), HOLES[len(fresh)])
        return template.replaced(nodes)


def _overlap(value: Any, shape: Any, at_end: bool, has_hole: bool) -> int:
    """Returns the length of `value` if that end of `shape` is `value`, else -1."""
    if type(value) is not tuple or type(shape) is not tuple or len(value) > len(shape):
        return -1
    part = shape[len(shape) - len(value) :] if at_end else shape[: len(value)]
    return len(value) if value == part or (has_hole and agrees(value, part)) else -1
