"""The names that an expression can see."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping
from dataclasses import dataclass

from codegen.spec.types import Type


@dataclass(frozen=True)
class Scope:
    """The type of each name at one point of a rule. `owner` is the op or built-in, for messages.

    `present` are the optionals that are known not to be None here. `present_items` are the same
    for items of lists, by their text, such as `parts[0]`.
    """

    owner: str
    names: Mapping[str, Type]
    present: frozenset[str] = frozenset()
    present_items: frozenset[str] = frozenset()

    def bind(self, name: str, type: Type) -> Scope:
        """Returns the scope with `name` added. What was known of an earlier `name` is dropped."""
        items = frozenset(t for t in self.present_items if name not in re.findall(r"\w+", t))
        return Scope(self.owner, {**self.names, name: type}, self.present - {name}, items)

    def assuming(self, test: ast.expr, outcome: bool) -> Scope:
        """The scope in which `test` is known to have had `outcome`."""
        proven = _proven(test, outcome)
        optionals = {n for n in proven if n in self.names and self.names[n].kind == "optional"}
        items = {text for text in proven if not text.isidentifier()}
        return Scope(self.owner, self.names, self.present | optionals, self.present_items | items)


def _proven(test: ast.expr, outcome: bool) -> set[str]:
    match test:
        case ast.Name(name) if outcome:
            return {name}
        case ast.UnaryOp(ast.Not(), operand):
            return _proven(operand, not outcome)
        case ast.Compare(ast.Constant(None), [operator], [value]) | ast.Compare(
            value, [operator], [ast.Constant(None)]
        ) if isinstance(value, (ast.Name, ast.Subscript)):
            is_present = isinstance(operator, (ast.IsNot, ast.NotEq)) == outcome
            return {ast.unparse(value)} if is_present else set()
        case ast.BoolOp(operator, values):
            each = [_proven(value, outcome) for value in values]
            every_one_decides = isinstance(operator, ast.And) == outcome
            return set.union(*each) if every_one_decides else set.intersection(*each)
    return set()
