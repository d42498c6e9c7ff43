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


def grown(draft: Draft, groups: Sequence[Family], volume: int, may_grow_ints: bool) -> Arguments:
    """The call with other values in some of `groups`, and just over `volume` elements.

    An int is no part of that volume, so a large one can make a result of any size.
    """
    rng, chosen, taken = draft.rng, list[Family](), set[Slot]()
    present = [group for group in groups if all(draft.slots.get(slot) for slot in group)]
    for group in sorted(rng.sample(present, len(present)), key=len):
        if taken.isdisjoint(group):
            chosen.append(group)
            taken.update(group)
    sizes = [group for group in chosen if any(slot.dim >= 0 for slot in group)]
    for group in (group for group in chosen if group not in sizes and rng.random() < 0.6):
        top = math.isqrt(volume) if may_grow_ints and rng.random() < 0.4 else 20
        value = draft.rounded(group, int(top ** rng.random()) + 1)
        draft = draft.at(draft.sized(group, value))
    sizes = rng.sample(sizes, min(len(sizes), rng.choice((1, 2, 2, 2, 2, 3, 3, 4))))
    weights = [rng.uniform(0.5, 1) for _ in sizes]
    blocks = [2 ** rng.randint(3, 10) if rng.random() < 0.35 else 1 for _ in sizes]

    def at(step: int) -> Arguments:
        call = draft
        for group, weight, block in zip(sizes, weights, blocks):
            value = int(volume ** (2 * weight * step / _STEPS)) + 1
            block = min(block, 1 << value.bit_length() - 1, _MAX_BLOCK)
            call = call.at(call.sized(group, draft.rounded(group, value + -value % block)))
        return call.arguments

    return at(bisect.bisect(range(_STEPS), volume, key=lambda step: probes.elements(at(step))))
