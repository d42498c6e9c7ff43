"""The accepted calls that later probes are mutated from."""

import random
from collections.abc import Sequence
from typing import Any

from codegen.evidence import probes
from codegen.evidence.probes import Arguments, Probe
from codegen.spec.metadata import TensorMeta

#: Kinds of call that a phase starts from, unless it asks for more.
_BASES = 4
#: One draw from [0, 1) picks a parent: a seed, a call with a seed's outline, any plain call, or an
#: odd one. That keeps most probes like the calls that a program makes.
_SEED_PARENT_BELOW, _SEEDLIKE_PARENT_BELOW, _ODD_PARENT_ABOVE = 0.15, 0.3, 0.75


class Pool:
    """Small accepted calls, by outline.

    A call is odd if it has an empty tensor, or another layout or dtype than it was observed with.
    """

    def __init__(self) -> None:
        self._plain: dict[Any, list[Probe]] = {}
        self._odd: dict[Any, list[Probe]] = {}

    def add(self, probe: Probe, observed: Arguments) -> None:
        """Adds an accepted call that descends from the `observed` one."""
        seen = probes.tensors(observed)
        is_plain = all(
            t.numel and t.is_contiguous() and t.dtype == seen.get(at, t).dtype
            for at, t in probes.tensors(probe.arguments).items()
        )
        calls = self._plain if is_plain else self._odd
        calls.setdefault(_outline(probe.arguments), []).append(probe)

    def keep_within(self, limit: int) -> None:
        """Drops the calls that have more than `limit` elements."""
        for calls in (self._plain, self._odd):
            for outline, members in list(calls.items()):
                members[:] = [p for p in members if probes.elements(p.arguments) <= limit]
                if not members:
                    del calls[outline]

    def plain(self) -> list[Probe]:
        """Returns the calls that are not odd."""
        return [probe for members in self._plain.values() for probe in members]

    def parent(self, seeds: Sequence[Probe], rng: random.Random) -> Probe:
        """Returns a random call to mutate.

        It draws an outline first and then a call, so that rare ranks and flags get their share.
        """
        luck = rng.random()
        calls = (self._odd if luck > _ODD_PARENT_ABOVE else self._plain) or self._plain or self._odd
        if luck < _SEED_PARENT_BELOW or not calls:
            return rng.choice(seeds)
        seeded = calls.get(_outline(rng.choice(seeds).arguments))
        if seeded and luck < _SEEDLIKE_PARENT_BELOW:
            return rng.choice(seeded)
        return rng.choice(rng.choice(list(calls.values())))

    def bases(self, seeds: Sequence[Probe], count: int = _BASES) -> list[Probe]:
        """Returns up to `count` small calls to start from: one per seed, then with other flags.

        Calls with no size below 2 are preferred.
        """
        first, calls = seeds[0].arguments, self._plain
        seeded = [_outline(seed.arguments) for seed in seeds]
        others = [
            o for o, members in calls.items() if _ranks(members[0].arguments) == _ranks(first)
        ]
        # First one outline for each setting of the flags.
        firsts = {o[: len(first)]: o for o in reversed([*seeded, *others])}
        others.sort(key=lambda outline: outline not in firsts.values())
        outlines = [o for o in dict.fromkeys([*seeded, *others]) if o in calls]
        smallest = [min(calls[outline], key=smallness) for outline in outlines[:count]]
        return smallest or [seeds[0]]


def smallness(probe: Probe) -> tuple[int, int]:
    """Returns a sort key that puts small calls first, but those with a size below 2 last."""
    sizes = [size for t in probes.tensors(probe.arguments).values() for size in t.shape]
    return sum(size < 2 for size in sizes), probes.elements(probe.arguments)


def _ranks(arguments: Arguments) -> list[int]:
    """Returns the rank of the first tensor argument, as a list that is empty if there is none."""
    return [value.ndim for value in arguments if type(value) is TensorMeta][:1]


def _outline(arguments: Arguments) -> tuple[Any, ...]:
    """Returns what decides a kernel's path: ranks, lengths, flags, modes and absent values."""
    flags = (v if type(v) in (bool, str) else v is None for v in arguments)
    counted = (v.shape if type(v) is TensorMeta else v for v in arguments)
    return (*flags, *(len(v) for v in counted if type(v) is tuple))
