"""An integer expression with its values."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from codegen.infer.grammar.nodes import Node, call, node_of
from codegen.infer.grammar.table import Ints

_INFIX = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_INFIX |= {"//": operator.floordiv, "%": operator.mod, "**": operator.pow}
_FUNCTIONS: dict[str, Any] = {"min": np.minimum, "max": np.maximum}
_FUNCTIONS |= {"ceil_div": lambda a, b: -(-a // b), "round_up": lambda a, b: -(-a // b) * b}
#: The result of dividing by zero. It is negative, so no size equals it.
_NO_SIZE = -(2**30) - 7


class Formula(NamedTuple):
    """An integer expression, and its value in each row."""

    node: Node
    values: Ints

    def number(self, value: int) -> Formula:
        """Returns the constant `value`, over the same rows."""
        return Formula(node_of(value), np.full_like(self.values, value))

    def plus(self, value: int) -> Formula:
        """Returns this plus `value`, written as a subtraction if that is negative."""
        return combine("+" if value > 0 else "-", self, self.number(abs(value))) if value else self

    def affine(self, scale: int, constant: int) -> Formula:
        """Returns `self * scale + constant`, in the form that reads best."""
        if scale < 0:
            return combine("-", self.number(constant), self.affine(-scale, 0))
        if scale > 1 and constant % scale == 0 and constant < 0:
            return self.plus(constant // scale).affine(scale, 0)
        if self.node.calls("ceil_div") and self.node.parts[2] is node_of(scale):
            rounded = call("round_up", *self.node.parts[1:])
            return Formula(rounded, self.values * scale).plus(constant)
        return (self if scale == 1 else combine("*", self, self.number(scale))).plus(constant)


def compute(symbol: str, a: Ints, b: Ints) -> Ints:
    """Applies an operator to two columns. Division by zero gives a value that no size equals."""
    function: Any = _INFIX.get(symbol) or _FUNCTIONS[symbol]
    if symbol in ("//", "%", "ceil_div", "round_up"):
        return np.where(b == 0, _NO_SIZE, function(a, np.where(b == 0, 1, b)))
    return np.asarray(function(a, b))


def combine(symbol: str, a: Formula, b: Formula) -> Formula:
    """Returns the formula that applies an operator to `a` and `b`."""
    node = _INFIX[symbol](a.node, b.node) if symbol in _INFIX else call(symbol, a.node, b.node)
    return Formula(node, compute(symbol, a.values, b.values))
