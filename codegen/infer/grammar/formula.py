"""An integer expression with its values, and arithmetic that keeps the text tidy."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from codegen.infer.grammar.table import Ints

SUM, PRODUCT, ATOM = range(3)


class Formula(NamedTuple):
    text: str
    values: Ints
    precedence: int = ATOM

    def at(self, precedence: int) -> str:
        return self.text if self.precedence >= precedence else f"({self.text})"

    def plus(self, constant: int) -> Formula:
        if constant == 0:
            return self
        text = f"{self.text} {'+' if constant > 0 else '-'} {abs(constant)}"
        return Formula(text, self.values + constant, SUM)

    def affine(self, scale: int, constant: int) -> Formula:
        if scale < 0:
            return combine("-", number(constant, self), self.affine(-scale, 0))
        if scale > 1 and constant % scale == 0 and constant < 0:
            return self.plus(constant // scale).affine(scale, 0)
        if (
            self.text.startswith("ceil_div(")
            and self.text.endswith(f", {scale})")
            and self.precedence == ATOM
        ):
            return Formula("round_up" + self.text[8:], self.values * scale).plus(constant)
        return (self if scale == 1 else combine("*", self, number(scale, self))).plus(constant)


def number(value: int, like: Formula) -> Formula:
    return Formula(str(value), np.full_like(like.values, value))


def compute(operator: str, a: Ints, b: Ints) -> Ints:
    """Where `b` is no valid divisor the result is one that no size equals."""
    if operator in ("//", "%", "ceil_div", "round_up"):
        safe = np.where(b == 0, 1, b)
        result = a // safe if operator == "//" else a % safe if operator == "%" else -(-a // safe)
        return np.where(b == 0, -(2**30) - 7, result * b if operator == "round_up" else result)
    function = {
        "+": np.add,
        "-": np.subtract,
        "*": np.multiply,
        "min": np.minimum,
        "max": np.maximum,
    }
    values: Ints = function[operator](a, b)
    return values


def combine(operator: str, a: Formula, b: Formula) -> Formula:
    values = compute(operator, a.values, b.values)
    if operator[0].isalpha():
        return Formula(f"{operator}({a.text}, {b.text})", values)
    precedence = SUM if operator in "+-" else PRODUCT
    associates = operator == "+" or (operator == "*" and "/" not in b.text and "%" not in b.text)
    text = f"{a.at(precedence)} {operator} {b.at(precedence + (not associates))}"
    return Formula(text, values, precedence)
