"""Reaches the calls that a kernel accepts only if several arguments change together."""

import itertools
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from codegen.evidence import probes
from codegen.evidence.probes import Arguments, Outcome, Status, reshaped, with_leaves, with_slots
from codegen.probe import tuning
from codegen.probe.draft import Draft, Family
from codegen.probe.hints import hints, named_in, wording

#: Runs calls, and gives those that have an outcome.
Run = Callable[[Sequence[Arguments]], Iterable[tuple[Arguments, Outcome]]]
#: Gives the calls to try next, from a rejected call and its error message.
Proposals = Callable[[Arguments, str], Iterable[Arguments]]
#: Batches after which another error message gets its turn, since the newest may be a dead end.
_ROTATE_EVERY = 4
#: A family is tried at these fractions of its size, to find how small its steps can be.
_DIVISORS, _MULTIPLIERS = (2, 3, 4, 5, 8, 16, 32, 64), (1, 3)
#: The first guess at a total is this many times the largest size, to be safely large enough.
_TOTAL_MARGIN = 8


def repair_call(
    start: Sequence[Arguments], propose: Proposals, run: Run, limit: int
) -> Arguments | None:
    """Repairs a call: returns the first accepted one within about `limit` tries, or None.

    It tries `start`, then what `propose` suggests for each new error message. A different error
    means that the earlier check passed, so its proposals are tried first. A known error at another
    rank of the first tensor is followed up too, but last.
    """
    queue, tried = deque([iter(start)]), set[Arguments]()
    ranks_by_error: dict[str, set[int]] = {}
    while queue and len(tried) < limit:
        fresh = (arguments for arguments in queue[0] if arguments not in tried)
        batch = list(dict.fromkeys(itertools.islice(fresh, tuning.REPAIR_BATCH)))
        tried.update(batch)
        # The newest error message gets most of the tries, but not all.
        if not batch:
            queue.popleft()
        elif len(tried) // tuning.REPAIR_BATCH % _ROTATE_EVERY == 0:
            queue.rotate(-1)
        leads: list[Iterator[Arguments]] = []
        for arguments, outcome in run(batch):
            if outcome.ok:
                return arguments
            if outcome.status is not Status.REJECTED:
                continue
            ranks = ranks_by_error.setdefault(wording(outcome.message, arguments), set())
            rank = next((tensor.ndim for tensor in probes.tensors(arguments).values()), 0)
            if not ranks:
                leads.append(iter(propose(arguments, outcome.message)))
            elif rank not in ranks:
                queue.append(iter(propose(arguments, outcome.message)))
            ranks.add(rank)
        # The likeliest calls come first in a batch, and so do their repairs.
        queue.extendleft(reversed(leads))
    return None


def completed(seed: Draft, changed: Arguments, run: Run) -> Arguments | None:
    """Returns an accepted call that keeps the change from `seed` to `changed`, or None.

    Other arguments are changed as far as the kernel needs.
    """
    moved = [at for at, pair in enumerate(zip(seed.arguments, changed)) if pair[0] != pair[1]]

    def propose(arguments: Arguments, message: str) -> Iterator[Arguments]:
        draft = seed.at(arguments)
        kinds = (_following(seed, draft, message), hints(draft, message), _companions(seed, draft))
        in_turns = itertools.chain(*itertools.zip_longest(*kinds))
        found = filter(None, in_turns)
        return (a for a in found if all(a[at] != seed.arguments[at] for at in moved))

    return repair_call([changed], propose, run, tuning.REPAIR_TRIES)


def families(seed: Draft, run: Run) -> Iterator[Family]:
    """Yields each group of sizes and ints that can only be scaled together.

    Each group is also probed at other scales.
    """
    is_large = probes.elements(seed.arguments) > tuning.LARGE
    left = {slot: value for slot, value in seed.slots.items() if value > 1}
    while left:
        slot = next(iter(left))
        value = left.pop(slot)
        new = value // 2 if is_large else value * 2
        repaired = completed(seed, with_slots(seed.arguments, {slot: new}), run)
        found = probes.slots(repaired or ())
        family = [s for s, n in seed.slots.items() if found.get(s, n) != n]
        if family[1:] and all(found[s] * value == seed.slots[s] * new for s in family):
            yield tuple(sorted(family, key=lambda s: -seed.slots[s]))
            left = {s: n for s, n in left.items() if s not in family}
            common = math.gcd(*(seed.slots[s] for s in family))
            scales = ((by, over) for over in _DIVISORS for by in _MULTIPLIERS)
            sizes = (
                {s: seed.slots[s] // o * by for s in family} for by, o in scales if not common % o
            )
            list(run([with_slots(seed.arguments, each) for each in sizes]))
        elif found:
            completed(seed, with_slots(seed.arguments, {slot: value + 1}), run)


def _following(seed: Draft, draft: Draft, message: str) -> Iterator[Arguments]:
    """Yields calls in which one more slot, or group of equal slots, follows the changed one."""
    still = {slot: n for slot, n in draft.slots.items() if seed.slots.get(slot) == n}
    moved = ((seed.slots.get(slot, n), n) for slot, n in draft.slots.items())
    old, new = next(((a, b) for a, b in moved if 0 != a != b), (0, 0))
    named = named_in(draft, message)
    ties = (tuple(s for s in still if still[s] == n) for n in dict.fromkeys(still.values()))
    groups = sorted(
        {*((s,) for s in still), *ties},
        key=lambda g: (g[-1].argument not in named, still[g[0]] != old, len(g), g),
    )
    # Offsets have one item more than there are segments.
    for own, first in ((0, 0), (1, 0), (1, 1), (0, 1)):
        for group in groups if old > first else ():
            size, rest = divmod((still[group[0]] - own) * (new - first), old - first)
            if not rest:
                yield with_slots(draft.arguments, dict.fromkeys(group, size + own))
    for group in groups if old else ():
        yield with_slots(draft.arguments, dict.fromkeys(group, still[group[0]] + new - old))


def _companions(seed: Draft, draft: Draft) -> Iterator[Arguments]:
    """Yields the other changes that one may need: a second optional, a new dim, a total."""
    pairs = list(zip(seed.arguments, draft.arguments, draft.types))
    for old, new, type in pairs:
        if (old is None) != (new is None):
            alike = [
                at for at, p in enumerate(pairs) if p[2] == type and (p[1] is None) == (old is None)
            ]
            for group in (*([at] for at in alike), alike):
                yield with_leaves(draft.arguments, {(at, -1): new for at in group})
    if draft.slots.keys() != seed.slots.keys():
        for at, t in draft.tensors.items():
            grown: Any = reshaped(t, (*t.shape[:2], *t.shape[1:]) if t.ndim > 1 else (*t.shape, 2))
            yield with_leaves(draft.arguments, {at: grown})
    if any(draft.slots.get(slot, n) != n for slot, n in seed.slots.items() if slot.dim >= 0 and n):
        return
    # A total that is too small makes a kernel write past its result, so large ones come first.
    sizes = sorted({draft.slots[slot] for slot in draft.sizes}, reverse=True)
    yield from (
        draft.set(at, n)
        for n in (*(_TOTAL_MARGIN * n for n in sizes[:1]), *sizes)
        for at in draft.of_type("int")
    )
