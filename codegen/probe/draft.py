"""A call that is about to be changed."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any, NamedTuple, TypeVar

from codegen.evidence import probes
from codegen.evidence.probes import Arguments, Slot, with_leaves, with_slots
from codegen.spec.metadata import TensorMeta
from codegen.spec.types import Type

#: Sizes and ints that keep their ratios, the largest first.
Family = tuple[Slot, ...]

T = TypeVar("T")
#: Sizes may be equal by accident, so a random subset keeps each tie only with this probability.
_KEEP_TIE_CHANCE = 0.6


class Relation(NamedTuple):
    """A constraint: each slot of `target` must equal `factor * form(*sources)`."""

    target: Family
    sources: tuple[Family, ...]
    form: Callable[..., Fraction]
    factor: Fraction

    def value(self, slots: Mapping[Slot, int]) -> Fraction | None:
        """Returns the value that the target needs, or None unless all sources are positive."""
        given = [slots.get(group[0], 0) for group in self.sources]
        return self.form(*given) * self.factor if min(given) > 0 else None

    def applied(self, arguments: Arguments) -> Arguments:
        """Returns `arguments` with the target set to its value, rounded up."""
        slots = probes.slots(arguments)
        value, present = self.value(slots), (slot for slot in self.target if slot in slots)
        return with_slots(arguments, dict.fromkeys(present, math.ceil(value)) if value else {})


class Inapplicable(Exception):
    """Raised when a call has nothing of the kind that a mutation changes."""


@dataclass
class Draft:
    """The call to change, and what is known about the op's arguments."""

    arguments: Arguments
    rng: random.Random
    types: Sequence[Type]
    #: The positions of the arguments that must keep their values.
    frozen: frozenset[int]
    #: The greatest common divisor of each slot's accepted values.
    steps: Mapping[Slot, int]
    #: The strings to try for a `str` argument, and the names of the arguments.
    words: Sequence[str] = ()
    names: Sequence[str] = ()
    known_families: Sequence[Family] = ()
    relations: Sequence[Relation] = ()
    slots: dict[Slot, int] = field(init=False)
    tensors: dict[tuple[int, int], TensorMeta] = field(init=False)

    def __post_init__(self) -> None:
        self.slots = {
            slot: value
            for slot, value in probes.slots(self.arguments).items()
            if slot.argument not in self.frozen and self.types[slot.argument].base != "float"
        }
        found = probes.tensors(self.arguments).items()
        self.tensors = {at: tensor for at, tensor in found if at[0] not in self.frozen}

    def pick(self, options: Sequence[T]) -> T:
        """Returns a random one of `options`. Raises Inapplicable if there are none."""
        if not options:
            raise Inapplicable
        return self.rng.choice(options)

    def at(self, arguments: Arguments) -> "Draft":
        """Returns a draft of another call of the same op."""
        return replace(self, arguments=arguments)

    @property
    def families(self) -> list[Family]:
        """The known families whose slots are all present and nonzero in this call."""
        return [f for f in self.known_families if all(self.slots.get(slot) for slot in f)]

    def sized(self, group: Sequence[Slot], value: int) -> Arguments:
        """Returns the call with `group`'s first slot at `value`, and the rest in proportion."""
        first = self.slots[group[0]]
        sizes = {slot: self.slots[slot] * value // first if first else value for slot in group}
        return self.related(with_slots(self.arguments, sizes))

    def related(self, arguments: Arguments) -> Arguments:
        """Returns `arguments` with each size that is a formula of others recomputed."""
        for relation in self.relations:
            arguments = relation.applied(arguments)
        return arguments

    def rounded(self, group: Sequence[Slot], value: int) -> int:
        """Returns `value`, rounded up to the alignment that `group` had in every accepted call."""
        return value + -value % max(self.steps.get(group[0], 1), 1)

    def of_type(self, *names: str) -> list[int]:
        """Returns the positions of the unfrozen arguments of these types, optional or not."""
        types = enumerate(self.types)
        return [i for i, t in types if str(t).rstrip("?") in names and i not in self.frozen]

    @property
    def sizes(self) -> list[Slot]:
        """The slots that are sizes of tensors, as opposed to ints."""
        return [slot for slot in self.slots if slot.dim >= 0]

    @property
    def rank(self) -> int:
        """The highest rank among the tensors, or 2 if there are none."""
        return max((tensor.ndim for tensor in self.tensors.values()), default=2)

    def tied(self, slot: Slot) -> list[Slot]:
        """Returns `slot` with all, or a random part, of the slots that have its value."""
        others = [s for s, value in self.slots.items() if value == self.slots[slot] and s != slot]
        match self.rng.randrange(5):
            case 0:
                others = [s for s in others if s.dim >= 0]
            case 1:
                others = [s for s in others if self.rng.random() < _KEEP_TIE_CHANCE]
            case 2:
                others = [s for s in others if s.dim == slot.dim and s[:2] != slot[:2]]
        return [slot, *others]

    def new_size(self, slot: Slot) -> int:
        """Returns a random positive value for `slot`: small, or near its present one."""
        value, step, rng = self.slots[slot], max(self.steps.get(slot, 1), 1), self.rng
        small = rng.randint(2, 9)
        near = (value + 1, value - 1, 2 * value, value // 2, step * rng.randint(1, 9))
        return max(1, rng.choice((small, small, small, rng.randint(10, 40), *near)))

    def some_tensors(self) -> list[tuple[int, int]]:
        """Returns the keys of a random group of tensors: all, one, alike ones, or any subset."""
        every, one = list(self.tensors), self.pick(list(self.tensors))
        groups = (
            every,
            [one],
            [at for at in every if self.tensors[at].ndim == self.rank],
            [at for at in every if self.tensors[at].shape == self.tensors[one].shape],
            [at for at in every if at == one or self.rng.random() < 0.5],
        )
        return self.rng.choice(groups)

    def set(self, position: int, value: Any) -> Arguments:
        """Returns the call with the argument at `position` replaced by `value`."""
        return with_leaves(self.arguments, {(position, -1): value})
