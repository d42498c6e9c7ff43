"""Makes calls in which several sizes are large at once, as they are in a model."""

import bisect
import math
from collections.abc import Sequence

from codegen.evidence import probes
from codegen.evidence.probes import Arguments, Slot
from codegen.probe.draft import Draft, Family

#: Sizes are searched for in this many steps between 1 and the whole volume.
_STEPS = 1024
#: Kernels have fast paths for sizes that are multiples of their blocks, which go up to this.
_MAX_BLOCK = 1024
#: How often an int changes, how often it may then be large, and its cap otherwise. Most stay small,
#: because a large int can make a huge result.
_CHANGE_INT_CHANCE, _LARGE_INT_CHANCE, _SMALL_INT = 0.6, 0.4, 20
#: How many sizes grow together, drawn evenly. Single sizes are also covered by `tuning.LADDERS`.
_GROWN_AT_ONCE = (1, 2, 2, 2, 2, 3, 3, 4)
#: How often a size is rounded to a block, so that both the fast and the general path are reached.
_ALIGN_CHANCE = 0.35
#: A block is a power of two, from 8 to `_MAX_BLOCK`.
_MIN_BLOCK_BITS, _MAX_BLOCK_BITS = 3, 10
#: The least exponent of a grown size, where 1 is the most, so that every one of them gets large.
_MIN_WEIGHT = 0.5


def grown(draft: Draft, groups: Sequence[Family], volume: int, may_grow_ints: bool) -> Arguments:
    """Returns the call with some of `groups` enlarged, to just over `volume` elements.

    An int does not count towards that volume, so a large one can make a result of any size. Ints
    stay small unless `may_grow_ints`.
    """
    rng, chosen, taken = draft.rng, list[Family](), set[Slot]()
    present = [group for group in groups if all(draft.slots.get(slot) for slot in group)]
    for group in sorted(rng.sample(present, len(present)), key=len):
        if taken.isdisjoint(group):
            chosen.append(group)
            taken.update(group)
    sizes = [group for group in chosen if any(slot.dim >= 0 for slot in group)]
    for group in (
        group for group in chosen if group not in sizes and rng.random() < _CHANGE_INT_CHANCE
    ):
        top = (
            math.isqrt(volume) if may_grow_ints and rng.random() < _LARGE_INT_CHANCE else _SMALL_INT
        )
        value = draft.rounded(group, int(top ** rng.random()) + 1)
        draft = draft.at(draft.sized(group, value))
    sizes = rng.sample(sizes, min(len(sizes), rng.choice(_GROWN_AT_ONCE)))
    weights = [rng.uniform(_MIN_WEIGHT, 1) for _ in sizes]
    blocks = [
        2 ** rng.randint(_MIN_BLOCK_BITS, _MAX_BLOCK_BITS) if rng.random() < _ALIGN_CHANCE else 1
        for _ in sizes
    ]

    def at(step: int) -> Arguments:
        call = draft
        for group, weight, block in zip(sizes, weights, blocks):
            value = int(volume ** (2 * weight * step / _STEPS)) + 1
            power_below = 1 << value.bit_length() - 1
            block = min(block, power_below, _MAX_BLOCK)
            call = call.at(call.sized(group, draft.rounded(group, value + -value % block)))
        return call.arguments

    first_over = bisect.bisect(range(_STEPS), volume, key=lambda step: probes.elements(at(step)))
    return at(first_over)
