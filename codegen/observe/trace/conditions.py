"""Conditions on symbolic sizes, as Python that a user can paste."""

from __future__ import annotations

from typing import Any

import sympy
from sympy.printing.precedence import PRECEDENCE

from codegen.observe import private


class _Printer(private.PythonPrinter):  # type: ignore[misc]
    def _print_Add(self, expression: Any, order: Any = None) -> str:
        """`n - 1`, where torch prints `(-1) + n`."""
        text = ""
        for term in sorted(
            expression.as_ordered_terms(), key=lambda t: t.could_extract_minus_sign()
        ):
            subtracts = bool(text) and term.could_extract_minus_sign()
            sign = " - " if subtracts else " + " * bool(text)
            text += sign + self.parenthesize(-term if subtracts else term, PRECEDENCE["Add"])
        return text


def python_text(expression: Any, names: dict[Any, str]) -> str:
    named = expression.free_symbols & names.keys()
    renamed = {s: sympy.Symbol(names[s], integer=s.is_integer) for s in named}
    return str(_Printer().doprint(expression.xreplace(renamed)))


def stated(expression: Any, value: Any) -> Any:
    """The condition that `expression` has `value`."""
    if value in (sympy.true, sympy.false):
        return expression if value is sympy.true else sympy.Not(expression)
    return sympy.Eq(expression, value, evaluate=False)
