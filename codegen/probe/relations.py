"""Finds a size that must be a formula of others, as in packed weights or fused projections."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from fractions import Fraction

from codegen.evidence import probes
from codegen.evidence.probes import Arguments, Slot, with_slots
from codegen.probe import tuning
from codegen.probe.coupling import Run
from codegen.probe.draft import Draft, Family, Relation

#: The formulas to try, each with its number of sources, likeliest first.
_FORMS: Sequence[tuple[int, Callable[..., Fraction]]] = (
    (2, lambda a, b: Fraction(a * b)),
    (2, lambda a, b: Fraction(a + b)),
    (3, lambda a, b, c: Fraction((a + 2 * b) * c)),
    (3, lambda a, b, c: Fraction((a + b) * c)),
    (3, lambda a, b, c: Fraction(a * b, c)),
    (3, lambda a, b, c: Fraction(a * b * c)),
    (2, lambda a, b: Fraction(a, b)),
    (2, lambda a, b: Fraction(a + 2 * b)),
)
#: The factors to try: for items packed into a byte or a word, and for tensors side by side.
_FACTORS = (Fraction(1), *(Fraction(1, 2**n) for n in range(1, 7)), Fraction(2), Fraction(3))
#: Groups of sizes that are considered. The candidates grow with the fourth power of this.
_MAX_GROUPS = 7


def relations(seed: Draft, observed: Sequence[Arguments], run: Run) -> Iterator[Relation]:
    """Yields at most one relation between sizes that the kernel demands.

    It holds in each of `observed`, and the kernel accepts other values that keep it.
    """

    def is_accepted(arguments: Arguments) -> bool:
        return any(outcome.ok for _, outcome in run([arguments]))

    def doubled(group: Family) -> Arguments:
        return with_slots(seed.arguments, dict.fromkeys(group, 2 * seed.slots[group[0]]))

    # Sizes are taken to be tied if they are equal in every call.
    calls = [seed.slots, *map(probes.slots, observed)]
    ties: dict[object, Family] = {}
    for slot in (slot for slot, value in seed.slots.items() if value > 0):
        key = tuple(call.get(slot) for call in calls)
        ties[key] = (*ties.get(key, ()), slot)
    stuck = [group for group in ties.values() if not is_accepted(doubled(group))]
    # Two ints may be equal by chance.
    stuck += [(slot,) for group in stuck if group[1:] for slot in group if slot.dim < 0]
    tried = 0
    for relation in _candidates(stuck[:_MAX_GROUPS], calls):
        if (tried := tried + 1) > tuning.RELATIONS:
            return
        if all(is_accepted(relation.applied(doubled(group))) for group in relation.sources):
            yield relation
            return


def _candidates(
    groups: Sequence[Family], calls: Sequence[Mapping[Slot, int]]
) -> Iterator[Relation]:
    """Yields the distinct relations between `groups` that hold in all of `calls`."""
    # Relations that agree on these arbitrary values differ only in the order of their sources.
    distinct = {slot: 64 * (3 + at) ** 3 for at, group in enumerate(groups) for slot in group}
    for factor, (count, form) in itertools.product(_FACTORS, _FORMS):
        seen = set[object]()
        for target, *sources in itertools.permutations(groups, count + 1):
            slots = [slot for group in (target, *sources) for slot in group]
            if len(set(slots)) < len(slots) or all(slot.dim < 0 for slot in target):
                continue
            relation = Relation(target, tuple(sources), form, factor)
            if all(relation.value(call) == call.get(target[0]) for call in calls):
                key = (target, relation.value(distinct))
                if key not in seen:
                    seen.add(key)
                    yield relation
