"""Expressions as nodes. Python's operators build them, and `&`, `|` and `~` are `and`, `or`, `not`.

A node knows an argument by its position, so that no name can change what is inferred. Equal nodes
are one object.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any


class Form(enum.Enum):
    """What a node is. Its label is the value, position, name or operator."""

    LITERAL, TORCH, ARGUMENT, LOCAL, HOLE, ATTRIBUTE, FUNCTION, CALL, KEYWORD, ITEM = range(10)
    SLICE, ARITHMETIC, COMPARISON, NOT, LOGICAL, IF, TUPLE, LIST, STAR, LOOP = range(10, 20)


_VARIABLES = (Form.ARGUMENT, Form.LOCAL, Form.HOLE)
_OPPOSITES = {"==": "!=", "<": ">=", "<=": ">", "is": "is not", "in": "not in", "and": "or"}
_OPPOSITES |= {"all": "any"}
_OPPOSITES |= {b: a for a, b in _OPPOSITES.items()}

Operator = Callable[[Any, Any], "Node"]


def _operator(form: Form, symbol: str) -> Operator:
    return lambda a, b: _joined(form, symbol, a, b)


def _attribute(name: str) -> Any:
    return property(lambda self: make(Form.ATTRIBUTE, name, self))


class Node:
    """An expression: a `form` with a `label` and `parts`. Build one with `make`.

    `width` is about its length in print. `variables` are those that it reads from outside.
    """

    def __init__(self, form: Form, label: Any, parts: tuple[Node, ...]) -> None:
        self.form, self.label, self.parts = form, label, parts
        self.width: int = len(str(label)) + 1 + sum(part.width for part in parts)
        read = (self,) if form in _VARIABLES else (v for part in parts for v in part.variables)
        bound = parts[1].variables if form is Form.LOOP else ()
        self.variables: tuple[Node, ...] = tuple(v for v in dict.fromkeys(read) if v not in bound)

    __add__, __sub__, __mul__, __floordiv__, __mod__, __pow__ = (
        _operator(Form.ARITHMETIC, symbol) for symbol in ("+", "-", "*", "//", "%", "**")
    )
    __lt__, __le__, __gt__, __ge__, eq, ne, among = (
        _operator(Form.COMPARISON, symbol) for symbol in ("<", "<=", ">", ">=", "==", "!=", "in")
    )
    __and__, __or__ = _operator(Form.LOGICAL, "and"), _operator(Form.LOGICAL, "or")
    shape, ndim, dtype, device = map(_attribute, ("shape", "ndim", "dtype", "device"))
    __iter__ = None

    def __getitem__(self, index: Any) -> Node:
        if isinstance(index, slice):
            index = make(Form.SLICE, "", index.start, index.stop, index.step)
        return make(Form.ITEM, "", self, index)

    def __invert__(self) -> Node:
        form, label, parts = self.form, self.label, self.parts
        if form is Form.COMPARISON and len(parts) == 2:
            return make(form, _OPPOSITES[label], *parts)
        if form is Form.LOGICAL:
            return make(form, _OPPOSITES[label], *(~part for part in parts))
        if self.calls("all", "any"):
            element, *loop = parts[1].parts
            return call(_OPPOSITES[parts[0].label], make(Form.LOOP, "", ~element, *loop))
        return parts[0] if form is Form.NOT else make(Form.NOT, "not", self)

    @property
    def is_none(self) -> Node:
        """The node for `self is None`."""
        return make(Form.COMPARISON, "is", self, None)

    @property
    def numel(self) -> Node:
        """The node for `self.numel()`."""
        return self.method("numel")

    def attribute(self, name: str) -> Node:
        """Returns the node for `self.<name>`."""
        return make(Form.ATTRIBUTE, name, self)

    def method(self, name: str, *arguments: Any, **keywords: Any) -> Node:
        """Returns the node for `self.<name>(...)`."""
        return call(self.attribute(name), *arguments, **keywords)

    def owner_of(self, attribute: str) -> Node | None:
        """Returns `x` if this is `x.<attribute>`, else None."""
        return self.parts[0] if (self.form, self.label) == (Form.ATTRIBUTE, attribute) else None

    def calls(self, *names: str) -> bool:
        """Returns whether this is a call of a function or a method with one of `names`."""
        return self.form is Form.CALL and self.parts[0].label in names

    def has(self, *marks: Form | str) -> bool:
        """Whether it has a part of one of these forms, names or operators."""
        nodes = (node for node in self.walk() if node.form is not Form.LITERAL)
        return any(node.form in marks or node.label in marks for node in nodes)

    def walk(self) -> Iterator[Node]:
        """Yields this node and every node inside it, parents first."""
        yield self
        yield from (node for part in self.parts for node in part.walk())

    def replaced(self, changes: Mapping[Node, Node]) -> Node:
        """Returns this with each key of `changes` in it replaced by its value."""
        if self in changes or not self.parts:
            return changes.get(self, self)
        return make(self.form, self.label, *(part.replaced(changes) for part in self.parts))


@functools.lru_cache(None, typed=True)
def _interned(form: Form, label: Any, parts: tuple[Node, ...]) -> Node:
    return Node(form, label, parts)


def make(form: Form, label: Any, *parts: Any) -> Node:
    """Returns the one node that has this form, label and parts. A part may be a Python value."""
    return _interned(form, label, tuple(map(node_of, parts)))


def node_of(value: Any) -> Node:
    """Returns a literal, a tuple or a list node for a Python value, and a node as it is."""
    if isinstance(value, (tuple, list)):
        return make(Form.TUPLE if isinstance(value, tuple) else Form.LIST, "", *value)
    return value if isinstance(value, Node) else make(Form.LITERAL, value)


def _joined(form: Form, symbol: str, a: Any, b: Any) -> Node:
    """Returns `a <symbol> b`. Operators that associate get one form, which needs no parentheses."""
    a, b = node_of(a), node_of(b)
    if form is Form.LOGICAL:
        parts = (
            p
            for side in (a, b)
            for p in (side.parts if (side.form, side.label) == (form, symbol) else (side,))
        )
        return make(form, symbol, *dict.fromkeys(parts))
    if b.form is Form.ARITHMETIC and (symbol, b.label) in (("+", "+"), ("+", "-"), ("*", "*")):
        return make(form, b.label, _joined(form, symbol, a, b.parts[0]), b.parts[1])
    return make(form, symbol, a, b)


def call(function: str | Node, *arguments: Any, **keywords: Any) -> Node:
    """Returns the node for a call. A keyword that is None is left out."""
    callee = make(Form.FUNCTION, function) if isinstance(function, str) else function
    named = (make(Form.KEYWORD, key, value) for key, value in keywords.items() if value is not None)
    return make(Form.CALL, "", callee, *arguments, *named)


def constant(kind: str, value: object) -> Node:
    """Returns the node for a value of the rule language's type `kind`."""
    return make(Form.TORCH, value) if kind in ("dtype", "memory_format") else node_of(value)


def local(name: str) -> Node:
    """Returns a variable that is not an argument: a loop variable or a `let` name."""
    return make(Form.LOCAL, name)


def star(items: Node) -> Node:
    """Returns the node for `*items`."""
    return make(Form.STAR, "", items)


def between(low: Any, value: Node, high: Any) -> Node:
    """Returns the node for `low <= value <= high`."""
    return make(Form.COMPARISON, "<=", low, value, high)


def choose(then: Any, test: Node, otherwise: Any) -> Node:
    """Returns the node for `then if test else otherwise`."""
    return make(Form.IF, " if else ", test, then, otherwise)


def each(element: Node, sources: Mapping[Node, Node], only: Node | None = None) -> Node:
    """Returns the node for `[element for variable in source if only]`, zipping several sources."""
    lists = list(sources.values())
    source = call("zip", *lists) if lists[1:] else lists[0]
    return make(Form.LOOP, "", element, tuple(sources), source, *filter(None, [only]))


def every(test: Node, sources: Mapping[Node, Node]) -> Node:
    """Returns the node for `all(test for variable in source)`."""
    return call("all", each(test, sources))


#: Loop variables: a tensor, a size, and a dim.
T, N, D = map(local, "tnd")
#: Placeholders in a template, for the sizes that are still to be found.
HOLES = [make(Form.HOLE, n) for n in range(8)]
