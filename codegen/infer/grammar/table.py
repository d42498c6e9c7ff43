"""The accepted probes as rows, and any expression's value on each of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codegen.spec.checker import check
from codegen.spec.evaluator import expression_evaluator
from codegen.spec.problem import Problem, Refusal
from codegen.spec.scope import Scope
from codegen.spec.syntax import Syntax
from codegen.spec.types import INT, Type

Row = dict[str, Any]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]

#: Stand in a template for the sizes that are still to be found.
HOLES = {f"hole{n}": 1_000_003 + n for n in range(8)}
#: In a column of ints, where the expression has no value.
MISSING = -(2**62)


class _Undefined:
    def __eq__(self, other: object) -> bool:
        return False

    def __hash__(self) -> int:
        return 0

    def __bool__(self) -> bool:
        return False


UNDEFINED: Any = _Undefined()


class Table:
    """Expressions are text in the rule language, so what is tested is what gets written."""

    def __init__(self, scope: Scope) -> None:
        self.rows: list[Row] = []
        self.arguments = dict(scope.names)
        self._scope = replace(scope, names={**scope.names, **dict.fromkeys(HOLES, INT)})
        self._functions: dict[str, Callable[[Row], Any]] = {}
        self._names: dict[str, list[str]] = {}
        self._columns: dict[str, list[Any]] = {}
        self._arrays: dict[str, Any] = {}
        #: Sizes of earlier results that later ones may use: a formula, or None if data decides.
        self.named: dict[str, str | None] = {}

    @property
    def scope(self) -> Scope:
        return self._scope

    def add(self, row: Mapping[str, Any]) -> None:
        self.rows.append({**row, **HOLES})

    def of_type(self, *names: str) -> Iterator[str]:
        """Arguments of these types, optional or not."""
        return (n for n, type in self.arguments.items() if str(type).rstrip("?") in names)

    def name_size(self, name: str, values: Mapping[int, int]) -> None:
        """Makes `name` an int that has these values in these rows, and none in the others."""
        self._scope = self._scope.bind(name, Type("int", symbolic=True))
        for index, row in enumerate(self.rows):
            row[name] = values.get(index)
        for text in [text for text, names in self._names.items() if name in names]:
            self._columns.pop(text, None)
            self._arrays.pop(text, None)

    def names(self, text: str) -> list[str]:
        self.function(text)
        return self._names[text]

    def function(self, text: str) -> Callable[[Row], Any]:
        """The value of `text` in a row, or UNDEFINED."""
        if text not in self._functions:
            syntax = Syntax.parse(text)
            self._names[text] = syntax.names()
            evaluate = self._evaluator(syntax)

            def function(row: Row) -> Any:
                try:
                    return evaluate(row)
                except (Refusal, AttributeError, TypeError, KeyError):  # an optional was None
                    return UNDEFINED

            self._functions[text] = function
        return self._functions[text]

    def _evaluator(self, syntax: Syntax) -> Callable[[Row], Any]:
        optionals = frozenset(n for n, t in self._scope.names.items() if t.kind == "optional")
        for present in (frozenset[str](), optionals):
            try:
                return expression_evaluator(check(syntax, replace(self._scope, present=present)))
            except Problem:
                continue
        return lambda row: UNDEFINED

    def column(self, text: str) -> list[Any]:
        function, values = self.function(text), self._columns.setdefault(text, [])
        values += map(function, self.rows[len(values) :])
        return values

    def ints(self, text: str) -> Ints:
        array: Ints | None = self._arrays.get(text)
        if array is None or len(array) < len(self.rows):
            known = 0 if array is None else len(array)
            more = [
                v if isinstance(v, int) and abs(v) < 2**40 else MISSING
                for v in self.column(text)[known:]
            ]
            new = np.array(more, dtype=np.int64)
            array = self._arrays[text] = new if array is None else np.concatenate([array, new])
        return array

    def mask(self, text: str) -> Mask:
        result: Mask = self.ints(text) == 1
        return result

    def tensors(self) -> list[str]:
        """How a rule can refer to each tensor."""
        return [
            *self.of_type("Tensor"),
            *(f"{n}[0]" for n in self.of_type("Tensor[]", "Tensor?[]")),
        ]

    def ranks(self, tensor: str) -> set[int]:
        return set(np.unique(self.ints(f"{tensor}.ndim")).tolist()) - {MISSING}

    def dims(self) -> list[str]:
        """The int arguments that behave like a dim: they stay within the ranks."""
        top = max((rank for t in self.tensors() for rank in self.ranks(t)), default=0) + 2
        columns = ((name, self.ints(name)) for name in self.of_type("int"))
        seen = ((name, values[values != MISSING]) for name, values in columns)
        return [n for n, v in seen if len(v) and (np.abs(v) <= top).mean() > 0.9 and v.min() < 0]
