"""Symbolic sizes in the user's own terms: their variables, and Python that they can paste."""

import linecache
import re
from types import FrameType
from typing import Any

import sympy
import torch
from sympy.printing.precedence import PRECEDENCE

from codegen.observe import private, values

#: Characters of a variable's value that a finding shows, to keep it on one line.
_VALUE_LENGTH = 100


class _Printer(private.PythonPrinter):  # type: ignore[misc]
    def _print_Add(self, expression: Any, order: Any = None) -> str:
        """Prints `n - 1`, where torch prints `(-1) + n`."""
        text = ""
        for term in sorted(
            expression.as_ordered_terms(), key=lambda t: t.could_extract_minus_sign()
        ):
            subtracts = bool(text) and term.could_extract_minus_sign()
            sign = " - " if subtracts else " + " if text else ""
            text += sign + self.parenthesize(-term if subtracts else term, PRECEDENCE["Add"])
        return text


def python_text(expression: Any, names: dict[Any, str]) -> str:
    """Returns a sympy expression as Python, with its symbols renamed by `names`."""
    named = expression.free_symbols & names.keys()
    renamed = {s: sympy.Symbol(names[s], integer=s.is_integer) for s in named}
    return str(_Printer().doprint(expression.xreplace(renamed)))


def stated(expression: Any, value: Any) -> Any:
    """Returns the condition that `expression` has `value`."""
    if value in (sympy.true, sympy.false):
        return expression if value is sympy.true else sympy.Not(expression)
    return sympy.Eq(expression, value, evaluate=False)


def shown_locals(frame: FrameType) -> tuple[tuple[str, str], ...]:
    """Returns the variables on the frame's current line, as text, without specialising any."""
    line = linecache.getline(frame.f_code.co_filename, frame.f_lineno or 1)
    words = set(re.findall(r"\w+", line))
    found = []
    for name, value in frame.f_locals.items():
        if name in words and isinstance(value, torch.Tensor):
            found.append((name, f"{values.describe(value.dtype)}{list(value.shape)}"))
        elif name in words and isinstance(value, (int, float, str, *private.SYMBOLIC)):
            found.append((name, repr(value)[:_VALUE_LENGTH]))
    return tuple(found)


def symbol_names(frame: FrameType) -> dict[Any, str]:
    """Returns an expression in the frame's variables for each symbol, such as `x.shape[0]`."""
    names: dict[Any, str] = {}
    for name, value in frame.f_locals.items():
        items = enumerate(value) if isinstance(value, (list, tuple)) else ()
        for text, each in ((name, value), *((f"{name}[{i}]", item) for i, item in items)):
            spellings = [(text, each)]
            if isinstance(each, torch.Tensor):
                spellings = [(f"{text}.shape[{dim}]", size) for dim, size in enumerate(each.shape)]
            for spelling, number in spellings:
                if getattr(expression := private.expression_of(number), "is_Symbol", False):
                    names.setdefault(expression, spelling)
    return names
