"""The typed tree that the evaluator and both emitters walk."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Union

from codegen.spec.builtin import Builtin
from codegen.spec.types import Type


@dataclass(frozen=True)
class Literal:
    """A constant. A dtype or a memory format is its name."""

    type: Type
    value: bool | int | float | str | None


@dataclass(frozen=True)
class Name:
    """A use of an argument, a `let` or a comprehension's target."""

    type: Type
    name: str


@dataclass(frozen=True)
class Apply:
    """A built-in: a function, a method, an attribute or an operator."""

    type: Type
    builtin: Builtin
    arguments: tuple[Expression, ...]


@dataclass(frozen=True)
class Display:
    """`(a, *b)`. An item whose flag is set is a list to splice in."""

    type: Type
    items: tuple[tuple[bool, Expression], ...]


@dataclass(frozen=True)
class Comprehension:
    """Each of `targets` runs over its own iterable, in step, as under `zip`."""

    type: Type
    element: Expression
    targets: tuple[str, ...]
    iterables: tuple[Expression, ...]
    condition: Expression | None = None


@dataclass(frozen=True)
class Conditional:
    """`then if test else otherwise`."""

    type: Type
    test: Expression
    then: Expression
    otherwise: Expression

    @property
    def stays_symbolic(self) -> bool:
        """Whether a symbolic test can choose between the values without a guard."""
        return self.test.type.symbolic and str(self.type) in ("int", "int[]", "bool")


@dataclass(frozen=True)
class Logical:
    """`left and right`, or `left or right`."""

    type: Type
    operator: str
    left: Expression
    right: Expression


Expression = Union[Literal, Name, Apply, Display, Comprehension, Conditional, Logical]


@dataclass(frozen=True)
class Let:
    """Binds `name` for the statements that follow."""

    name: str
    value: Expression


@dataclass(frozen=True)
class Check:
    """A condition that must hold.

    `key` is `requires`, `domain` or `assume`. `present` are the optionals that it proves.
    """

    key: str
    condition: Expression
    text: str
    present: tuple[str, ...] = ()


@dataclass(frozen=True)
class Branch:
    """One case: runs `body` if `test` holds."""

    test: Expression
    body: tuple[Statement, ...]


@dataclass(frozen=True)
class Return:
    """Ends the rule, with one value per result."""

    values: tuple[Expression, ...]


@dataclass(frozen=True)
class NoCase:
    """Reached when no `when` holds."""


Statement = Union[Let, Check, Branch, Return, NoCase]


def children(node: Expression | Statement) -> Iterable[Expression | Statement]:
    """Returns the expressions and statements directly inside `node`."""
    match node:
        case Apply():
            return node.arguments
        case Display():
            return [item for _, item in node.items]
        case Comprehension():
            return (node.element, *node.iterables, *filter(None, [node.condition]))
        case Conditional():
            return (node.test, node.then, node.otherwise)
        case Logical():
            return (node.left, node.right)
        case Let():
            return (node.value,)
        case Check():
            return (node.condition,)
        case Branch():
            return (node.test, *node.body)
        case Return():
            return node.values
    return ()


def walk(*roots: Expression | Statement) -> Iterator[Expression | Statement]:
    """Yields `roots` and every node inside them, each before its children."""
    pending = list(roots)
    while pending:
        yield (node := pending.pop())
        pending += children(node)


def height(root: Expression | Statement) -> int:
    """Returns the number of levels in the tree. A leaf has one."""
    level, count = [root], 0
    while level:
        level = [child for node in level for child in children(node)]
        count += 1
    return count


def names_in(*roots: Expression | Statement) -> set[str]:
    """Returns every name that is read, also those of comprehensions' targets."""
    return {node.name for node in walk(*roots) if isinstance(node, Name)}


def uses(name: str, *roots: Expression | Statement) -> bool:
    """Whether the built-in `name` is applied anywhere."""
    return any(isinstance(node, Apply) and node.builtin.name == name for node in walk(*roots))
