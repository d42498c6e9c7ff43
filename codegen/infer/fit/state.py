"""The parts of a rule as they are fitted, and the state that fitting one rule shares."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from codegen.infer.fit.decisions import Answer, Decider
from codegen.infer.grammar.nodes import Form, Node, make
from codegen.infer.grammar.table import Ints, Mask, Table
from codegen.infer.rule import Unexplained


class Choice(NamedTuple):
    """A value that depends on conditions. The last case has none."""

    cases: Sequence[tuple[Node | None, Any]]


class TensorRule(NamedTuple):
    """The fitted parts of one tensor result."""

    shape: Choice
    dtype: Choice
    device: Choice
    strides: Choice
    #: Tensors that were seen on another device than this one.
    elsewhere: Sequence[Node] = ()


class ListRule(NamedTuple):
    """The fitted items of a list result.

    With a `loop`, the item at `looped` is repeated once for each turn of that loop.
    """

    items: list[Any]
    loop: Mapping[Node, Node] = {}
    looped: int = 0


def nested(rules: Sequence[Any]) -> Iterator[Any]:
    """Yields `rules`, and all the rules and nodes in them."""
    for rule in rules:
        yield rule
        if isinstance(rule, Choice):
            yield from nested([part for case in rule.cases for part in case])
        elif isinstance(rule, (TensorRule, ListRule)):
            yield from nested(rule[:4] if isinstance(rule, TensorRule) else rule.items)


def replaced(rule: Any, names: Mapping[Node, Node]) -> Any:
    """Returns `rule` with `names` replaced in each shape and int that it gives, at any depth."""
    if isinstance(rule, Choice):
        return Choice([(when, replaced(value, names)) for when, value in rule.cases])
    if isinstance(rule, TensorRule):
        return rule._replace(shape=replaced(rule.shape, names))
    if isinstance(rule, ListRule):
        return rule._replace(items=[replaced(item, names) for item in rule.items])
    return rule.replaced(names)


@dataclass
class Fit:
    """The state that all parts of one rule share while they are fitted."""

    table: Table
    #: The rows that are still in the domain. It shrinks as parts leave rows out.
    live: Mask
    observed: Mask
    #: Rows with the same arguments, which differ only in their data, have the same number.
    groups: Ints
    #: Each part's shapes, kept from one round to the next.
    memory: dict[str, list[Node]]
    cautious: bool = False
    #: Whether a size that no formula explains may be `dynamic()`.
    leaves_open: bool = False
    #: The shapes that were read for the result in hand, and the names that their holes have got.
    read_shapes: Sequence[Node] = ()
    read_holes: dict[Node, Node] = field(default_factory=dict)
    #: Whether a size rests on the probes alone, and the dynamic sizes that the data may not decide.
    has_guessed: bool = False
    unexplained: list[Node] = field(default_factory=list)
    #: Conditions without which the rule has no answer.
    limits: list[Node] = field(default_factory=list)
    #: Values between the probes on either side of a bound.
    gaps: list[range] = field(default_factory=list)
    #: Each data-dependent size, with its value in the rows that have it.
    dynamic: dict[Node, dict[int, int]] = field(default_factory=dict)

    def limit(self, tests: Iterable[Node]) -> None:
        """Narrows the domain to the calls that meet each of `tests`."""
        for test in tests:
            self.live &= self.table.mask(test)
            self.limits.append(test)

    def decide(
        self, part: str, answers: Sequence[Answer], rows: Mask, kinds: tuple[str, ...]
    ) -> Choice:
        """Returns a choice among `answers` that is right on `rows`, by conditions of these `kinds`.

        It may narrow the domain. Raises Unexplained, which names `part`, if no choice is right.
        """
        rows = rows & self.live
        for answer in answers:
            if answer.holds[rows].all():
                return Choice([(None, answer.node)])
        decision = Decider(self.table, kinds, self.observed, self.cautious).decide(answers, rows)
        if decision is None:
            raise Unexplained(f"no formula was found for {part}")
        self.limit(decision.limits)
        self.gaps += decision.gaps
        return Choice(decision.cases)

    def pruned(self, rule: Any) -> Any:
        """Returns `rule` without the cases whose calls a later part has left out of the domain."""
        if isinstance(rule, TensorRule):
            return TensorRule._make([*map(self.pruned, rule[:4]), *rule[4:]])
        if not isinstance(rule, Choice):
            return rule
        kept = ((w, r) for w, r in rule.cases if not w or self.table.mask(w)[self.live].any())
        return Choice([(when, self.pruned(result)) for when, result in kept])

    def as_taken(self, node: Node) -> Node:
        """Returns `node` without the side of each conditional that no live row takes."""
        if node.form is Form.IF and not node.parts[0].has(Form.HOLE):
            test, then, otherwise = node.parts
            holds = self.table.mask(test)[self.live]
            if holds.all() or not holds.any():
                return self.as_taken(then if holds.all() else otherwise)
        return make(node.form, node.label, *map(self.as_taken, node.parts))

    def among(
        self,
        part: str,
        nodes: Iterable[Node],
        values: Sequence[Any],
        rows: Mask,
        kinds: tuple[str, ...],
    ) -> Choice:
        """Returns a choice among `nodes` that equals `values` on `rows`. See `decide`."""
        answers = []
        for node in dict.fromkeys(nodes):
            holds = self.table.equals(node, values)
            if holds[rows & self.live].all():
                return Choice([(None, node)])
            answers.append(Answer(node, holds))
        return self.decide(part, undominated(answers, rows & self.live), rows, kinds)


def mask_of(values: Iterable[Any]) -> Mask:
    """Returns the truth of each of `values`, as an array."""
    return np.fromiter(values, dtype=bool)


def undominated(answers: Sequence[Answer], rows: Mask) -> list[Answer]:
    """Returns `answers` without those that are right only where another is.

    Of answers that are right on the same rows, the first stays.
    """
    holds = [answer.holds & rows for answer in answers]

    def covers(j: int, i: int) -> bool:
        return not (holds[i] & ~holds[j]).any() and bool(j < i or (holds[j] & ~holds[i]).any())

    every = range(len(answers))
    return [answers[i] for i in every if holds[i].any() and not any(covers(j, i) for j in every)]
