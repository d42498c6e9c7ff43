"""What the Python and the C++ expression writers share: precedence and built-ins' spellings."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from typing import NamedTuple

from codegen.spec import tree
from codegen.spec.builtin import Precedence


class Code(NamedTuple):
    """An expression's text, and the precedence of its outermost operator."""

    text: str
    precedence: int = Precedence.ATOM

    def at(self, precedence: int) -> str:
        """The text, as an operand that must bind at least this tightly."""
        return self.text if self.precedence >= precedence else f"({self.text})"


def called_names(spellings: Iterable[str]) -> frozenset[str]:
    """The free functions that built-ins' spellings use."""
    pattern = re.compile(r"(?<![\w.}])[A-Za-z_]\w*")
    return frozenset(name for text in spellings for name in pattern.findall(text))


def avoiding(reserved: Collection[str], name: str) -> str:
    """`name`, changed if it is reserved. No two names become one."""
    return f"{name}_" if name.rstrip("_") in reserved else name


class Writer(ABC):
    """Turns a typed expression into source text. A subclass per language writes each node."""

    def write(self, node: tree.Expression) -> Code:
        """Returns the code for an expression, from the method for its kind of node."""
        match node:
            case tree.Name():
                return Code(self.name(node.name))
            case tree.Apply():
                return self.apply(node)
            case tree.Literal():
                return self.literal(node)
            case tree.Display():
                return self.display(node)
            case tree.Comprehension():
                return self.comprehension(node)
            case tree.Conditional():
                return self.conditional(node)
            case tree.Logical():
                return self.logical(node)

    def text(self, node: tree.Expression) -> str:
        """Returns an expression's text, for a place where it needs no parentheses."""
        return self.write(node).text

    @staticmethod
    def fill(template: str, precedence: int, operands: list[Code]) -> Code:
        """`template` over `operands`, with the parentheses that they need."""
        first = operands[0]
        if template == "{0}":
            return first
        if template[0] in "-!":
            return Code(template.format(first.at(Precedence.ATOM)), Precedence.UNARY)
        if " " in template:
            # A binary operator groups from the left, except that comparisons must not chain.
            left = first.at(precedence + 1 if precedence == Precedence.COMPARISON else precedence)
            rest = (operand.at(precedence + 1) for operand in operands[1:])
            return Code(template.format(left, *rest), precedence)
        return Code(template.format(first.at(Precedence.ATOM), *(o.text for o in operands[1:])))

    @abstractmethod
    def name(self, name: str) -> str:
        """Returns the identifier for an argument, a `let` or a comprehension's target."""

    @abstractmethod
    def literal(self, node: tree.Literal) -> Code:
        """Returns the code for a constant."""

    @abstractmethod
    def apply(self, node: tree.Apply) -> Code:
        """Returns the code for a use of a built-in."""

    @abstractmethod
    def display(self, node: tree.Display) -> Code:
        """Returns the code for `(a, *b)`."""

    @abstractmethod
    def comprehension(self, node: tree.Comprehension) -> Code:
        """Returns the code for a list comprehension."""

    @abstractmethod
    def conditional(self, node: tree.Conditional) -> Code:
        """Returns the code for `a if test else b`."""

    @abstractmethod
    def logical(self, node: tree.Logical) -> Code:
        """Returns the code for `a and b` or `a or b`."""
