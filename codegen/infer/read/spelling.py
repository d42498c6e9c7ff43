"""Writes a term in the rule language."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

from codegen.evidence.paths import Term
from codegen.evidence.probes import Arguments, Slot
from codegen.infer.grammar.nodes import HOLES, Form, Node, call, choose, make, node_of

_INFIX: dict[str, Callable[..., Any]] = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "**": operator.pow},
    **{"//": operator.floordiv, "%": operator.mod, "and": operator.and_, "or": operator.or_},
    **{"==": Node.eq, "!=": Node.ne, "not": operator.invert},
    **{"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    "/": lambda a, b: make(Form.ARITHMETIC, "/", a, b),
    "neg": lambda a: a * -1,
    "bit_length": lambda a: a.method("bit_length"),
    "if": lambda test, then, otherwise: choose(then, test, otherwise),
    "shape": lambda *sizes: node_of(sizes),
}
_CALLS = {name: name for name in ("min", "max", "abs", "ceil_div", "round_up", "next_power_of_2")}
_CALLS |= {"floor": "math.floor", "ceil": "math.ceil", "trunc": "int"}
#: A term with more sizes than this counts them all from one end.
_MIXED = 3


class Speller:
    """Turns the terms read from calls like `base` into nodes. A data-dependent size is a hole."""

    def __init__(self, base: Arguments) -> None:
        self._base, self._holes = base, dict[Term, Node]()

    def spellings(self, term: Term) -> Iterator[Node]:
        """Yields `term` as nodes, with its dims counted from the front and then in each other way.

        One of them may hold at every rank. It yields nothing if the rule language cannot say it.
        """
        if not all(t.operator in {*_INFIX, *_CALLS} for t in term.walk() if t.parts):
            return
        if term.has("unknown"):
            return
        slots = dict.fromkeys(t.label for t in term.walk() if t.operator == "slot")
        sizes = [slot for slot in slots if slot.dim >= 0]
        counts = range(len(sizes) + 1) if len(sizes) <= _MIXED else (0, len(sizes))
        groups = (group for count in counts for group in itertools.combinations(sizes, count))
        yield from dict.fromkeys(self._node(term, frozenset(group)) for group in groups)

    def _node(self, term: Term, backwards: frozenset[Slot]) -> Node:
        if term.has("data") and not term.has("shape"):
            fresh = HOLES[min(len(self._holes), len(HOLES) - 1)]
            return self._holes.setdefault(term, fresh)
        if term.operator == "slot":
            return self._slot(term.label, term.label in backwards)
        if term.operator == "setting":
            position, value = term.label
            argument = make(Form.ARGUMENT, position)
            return argument if value is True else argument.eq(value)
        if term.operator == "float" and (given := self._float_argument(term.label)):
            return given
        if term.is_literal:
            return node_of(term.label)
        if term.operator == "*" and (whole := self._product(term)):
            return whole
        if term.operator == "shape" and (whole := self._whole_shape(term.parts)):
            return whole
        parts = [self._node(part, backwards) for part in term.parts]
        if term.operator in _CALLS:
            return call(_CALLS[term.operator], *parts)
        result: Node = _INFIX[term.operator](*parts)
        return result

    def _float_argument(self, value: float) -> Node | None:
        """Returns the float argument that equals `value`, if any. Floats are not symbolic."""
        equal = (at for at, v in enumerate(self._base) if type(v) is float and v == value)
        return next((make(Form.ARGUMENT, at) for at in equal), None)

    def _owner(self, slot: Slot) -> tuple[Node, Any]:
        node, value = make(Form.ARGUMENT, slot.argument), self._base[slot.argument]
        return (node, value) if slot.item < 0 else (node[slot.item], value[slot.item])

    def _slot(self, slot: Slot, is_backwards: bool) -> Node:
        node, value = self._owner(slot)
        if slot.dim < 0:
            return node
        size: Node = node.shape[slot.dim - value.ndim * is_backwards]
        return size

    def _whole_shape(self, sizes: tuple[Term, ...]) -> Node | None:
        if not sizes or any(size.operator != "slot" or size.label.dim < 0 for size in sizes):
            return None
        first = sizes[0].label
        tensor, meta = self._owner(first)
        slots = [size.label for size in sizes]
        is_whole = slots == [first._replace(dim=d) for d in range(meta.ndim)]
        return tensor.shape if is_whole else None

    def _product(self, term: Term) -> Node | None:
        """Returns a node for a product of all of a tensor's sizes, or of all but one at an end."""
        factors = _factors(term)
        if any(factor.operator != "slot" or factor.label.dim < 0 for factor in factors):
            return None
        if len({factor.label[:2] for factor in factors}) > 1:
            return None
        tensor, meta = self._owner(factors[0].label)
        dims, every = sorted(factor.label.dim for factor in factors), list(range(meta.ndim))
        wholes = (
            (every, tensor.numel),
            (every[:-1], call("prod", tensor.shape[:-1])),
            (every[1:], call("prod", tensor.shape[1:])),
        )
        return next((node for wanted, node in wholes if dims == wanted), None)


def _factors(term: Term) -> list[Term]:
    if term.operator != "*":
        return [term]
    return functools.reduce(operator.add, map(_factors, term.parts))
