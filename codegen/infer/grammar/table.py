"""The accepted probes as rows, and any expression's value on each of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codegen.infer.grammar.nodes import HOLES, Node
from codegen.infer.grammar.printer import Printer
from codegen.spec.checker import check
from codegen.spec.evaluator import expression_evaluator
from codegen.spec.problem import Problem, Refusal
from codegen.spec.scope import Scope
from codegen.spec.types import INT, Type

Row = dict[str, Any]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]

#: Spells variables for the checker, and for the keys of a row.
NEUTRAL = Printer([f"argument{position}" for position in range(512)])
#: The value that each hole has in every row: no real size.
HOLE_OF = {1_000_003 + hole.label: hole for hole in HOLES}
#: In a column of ints, where the expression has no value.
MISSING = -(2**62)
#: In any other column. Like NaN, it equals nothing.
UNDEFINED: Any = float("nan")

_HOLE_VALUES = {NEUTRAL.name(hole): value for value, hole in HOLE_OF.items()}
#: The share of its values in which a dim stays near the ranks. A kernel may ignore it in a few.
_DIM_SHARE = 0.9
#: An int this large is no size, and is left out of the int64 columns.
_MAX_INT = 2**40


class Table:
    """Holds one row per accepted probe, and evaluates and caches nodes on the rows.

    Nodes go through the spec's checker and evaluator, so what is tested is what runs.
    """

    def __init__(self, arguments: Mapping[Node, Type]) -> None:
        self.rows: list[Row] = []
        #: The probes that gave no results, because the kernel rejected them or crashed.
        self.unanswered: list[Row] = []
        self.arguments = dict(arguments)
        self.optionals = [name for name, type in arguments.items() if type.kind == "optional"]
        #: The data-dependent sizes of earlier results, which later ones may use.
        self.named: list[Node] = []
        #: The sizes and the conditions that were read from the kernel.
        self.read_sizes: list[Node] = []
        self.read_conditions: list[Node] = []
        types = {**arguments, **dict.fromkeys(HOLES, INT)}
        self.scope = Scope("", {NEUTRAL.name(name): type for name, type in types.items()})
        self._functions: dict[Node, Callable[[Row], Any]] = {}
        self._columns: dict[Node, list[Any]] = {}
        self._arrays: dict[Node, Ints] = {}

    def row(self, values: tuple[Any, ...]) -> Row:
        """Returns the row for a call. `values` are in the order of `arguments`."""
        return {**dict(zip(self.scope.names, values)), **_HOLE_VALUES}

    def of_type(self, *names: str) -> list[Node]:
        """Returns the arguments of these types, optional or not."""
        return [n for n, type in self.arguments.items() if str(type).rstrip("?") in names]

    def name_size(self, name: Node, values: Mapping[int, int]) -> None:
        """Makes `name` an int that has these values in these rows, and none in the others."""
        self.named.append(name)
        self.scope = self.scope.bind(NEUTRAL.name(name), Type("int", symbolic=True))
        for index, row in enumerate(self.rows):
            row[NEUTRAL.name(name)] = values.get(index)
        for node in [node for node in self._columns if name in node.variables]:
            del self._columns[node]
            self._arrays.pop(node, None)

    def function(self, node: Node) -> Callable[[Row], Any]:
        """Returns a function from a row to the value of `node` in it, or to UNDEFINED."""
        if node not in self._functions:
            evaluate = self._evaluator(node)

            def function(row: Row) -> Any:
                try:
                    return evaluate(row)
                except (Refusal, AttributeError, TypeError, KeyError):  # an optional was None
                    return UNDEFINED

            self._functions[node] = function
        return self._functions[node]

    def _evaluator(self, node: Node) -> Callable[[Row], Any]:
        syntax = NEUTRAL.syntax(node)
        for present in (frozenset[str](), frozenset(map(NEUTRAL.name, self.optionals))):
            try:
                return expression_evaluator(check(syntax, replace(self.scope, present=present)))
            except Problem:
                continue
        return lambda row: UNDEFINED

    def column(self, node: Node) -> list[Any]:
        """Returns the value of `node` in each row, or UNDEFINED."""
        values = self._columns.setdefault(node, [])
        values += map(self.function(node), self.rows[len(values) :])
        return values

    def ints(self, node: Node) -> Ints:
        """Returns the value of `node` in each row, or MISSING where that is no int or is huge."""
        array = self._arrays.get(node, np.zeros(0, np.int64))
        if len(array) < len(self.rows):
            more = self.column(node)[len(array) :]
            new = [v if isinstance(v, int) and abs(v) < _MAX_INT else MISSING for v in more]
            array = self._arrays[node] = np.concatenate([array, np.array(new, np.int64)])
        return array

    def mask(self, node: Node) -> Mask:
        """Returns the rows in which the condition `node` is true."""
        result: Mask = self.ints(node) == 1
        return result

    def distinct(self, node: Node, rows: Mask) -> list[int]:
        """Returns the values that an int `node` has in `rows`, in order."""
        return [value for value in np.unique(self.ints(node)[rows]).tolist() if value != MISSING]

    def equals(self, node: Node, values: Sequence[Any]) -> Mask:
        """Returns the rows in which `node` has that row's item of `values`."""
        return np.fromiter((a == b for a, b in zip(self.column(node), values)), dtype=bool)

    def tensors(self) -> list[Node]:
        """Returns a node for each tensor argument, and for the first tensor of each list."""
        return [*self.of_type("Tensor"), *(n[0] for n in self.of_type("Tensor[]", "Tensor?[]"))]

    def ranks(self, tensor: Node) -> set[int]:
        """Returns the ranks that `tensor` has in any row."""
        return set(np.unique(self.ints(tensor.ndim)).tolist()) - {MISSING}

    def dims(self) -> list[Node]:
        """Returns the int arguments that behave like a dim: within the ranks, and at times
        negative.
        """
        top = max((rank for t in self.tensors() for rank in self.ranks(t)), default=0) + 2
        # With nothing to compute, a kernel may return before it looks at a dim.
        is_full = np.all([self.ints(t.numel) != 0 for t in self.tensors()], axis=0)
        columns = (
            (name, np.where(is_full, self.ints(name), MISSING)) for name in self.of_type("int")
        )
        seen = ((name, values[values != MISSING]) for name, values in columns)
        return [
            n for n, v in seen if len(v) and (np.abs(v) <= top).mean() > _DIM_SHARE and v.min() < 0
        ]
