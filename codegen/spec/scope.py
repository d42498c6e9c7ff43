"""The names that an expression can see."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from dataclasses import dataclass, replace

from codegen.spec.types import Type


@dataclass(frozen=True)
class Scope:
    """`present` are the optionals that are known not to be None here."""

    owner: str
    names: Mapping[str, Type]
    present: frozenset[str] = frozenset()

    def bind(self, name: str, type: Type) -> Scope:
        return Scope(self.owner, {**self.names, name: type}, self.present - {name})

    def assuming(self, test: ast.expr, outcome: bool) -> Scope:
        """The scope in which `test` is known to have had `outcome`."""
        proven = {name for name in _proven(test, outcome) if name in self.names}
        optionals = {name for name in proven if self.names[name].kind == "optional"}
        return replace(self, present=self.present | optionals) if optionals else self


def _proven(test: ast.expr, outcome: bool) -> set[str]:
    match test:
        case ast.Name(name) if outcome:
            return {name}
        case ast.UnaryOp(ast.Not(), operand):
            return _proven(operand, not outcome)
        case ast.Compare(ast.Name(name), [operator], [ast.Constant(None)]):
            return {name} if isinstance(operator, (ast.IsNot, ast.NotEq)) == outcome else set()
        case ast.BoolOp(operator, values):
            each = [_proven(value, outcome) for value in values]
            every_one_decides = isinstance(operator, ast.And) == outcome
            return set.union(*each) if every_one_decides else set.intersection(*each)
    return set()
