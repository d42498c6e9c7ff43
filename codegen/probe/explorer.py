"""Chooses the probes: a seeded walk out from the observed calls, within a budget."""

from __future__ import annotations

import itertools
import math
import random
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from codegen.evidence import probes
from codegen.evidence.probes import (
    Arguments,
    Fill,
    Outcome,
    Probe,
    Slot,
    Status,
    with_slots,
)
from codegen.probe import sweeps
from codegen.probe.crashes import Casualties
from codegen.probe.draft import Site
from codegen.probe.mutations import MUTATIONS
from codegen.spec import types
from codegen.spec.metadata import TensorMeta
from codegen.spec.schema import Schema

Run = Callable[[Sequence[Probe]], Sequence[Outcome]]

NONSENSE = "fakegen"

_BATCH = 60
_SMALL, _LARGE, _LARGE_RESULT = 6000, 600_000, 300_000
_LADDER = (13, 17, 33, 65, 129, 257, 513, 1025, 2049, 4097, 8193, 16385, 32769, 70001)
_COMMON_MODES = ("none", "sum", "mean", "max", "min")


class Explorer:
    """`outcomes` holds every probe that was run, in order. `kinds` limits the mutations."""

    def __init__(
        self,
        schema: Schema,
        observed: Sequence[tuple[Probe, Outcome]],
        run: Run,
        frozen: Collection[int] = (),
        kinds: Collection[str] | None = None,
    ) -> None:
        self._run, self._frozen, self._rng = run, frozenset(frozen), random.Random(0)
        self._types = [types.from_schema(argument.type) for argument in schema.arguments]
        self._mutations = [m for m in MUTATIONS if kinds is None or m.kind in kinds]
        self._weights = [mutation.weight for mutation in self._mutations]
        self._varies_ints = kinds is None or "int" in kinds
        self._steps: dict[Slot, int] = {}
        self._pools: tuple[dict[Any, list[Probe]], ...] = ({}, {})
        self._casualties = Casualties()
        self._limit = max(probes.elements(probe.arguments) for probe, _ in observed)
        self.observed = list(dict.fromkeys(probe for probe, _ in observed))
        self._originals = {probe.origin: probe.arguments for probe in self.observed}
        self._seeds = list(self.observed)
        self.outcomes: dict[Probe, Outcome] = {}
        strings = [v for probe in self.observed for v in probe.arguments] + [
            argument.default for argument in schema.arguments
        ]
        kinds_of = [t.base for t in self._types] * (len(self.observed) + 1)
        self._words = [
            s for s, kind in zip(strings, kinds_of) if kind == "str" and isinstance(s, str)
        ]
        for probe, outcome in observed:
            self._note(probe, outcome)

    @property
    def accepted(self) -> list[Probe]:
        return [probe for probe, outcome in self.outcomes.items() if outcome.ok]

    def explore(self, budget: int) -> None:
        """Spends about `budget` probes."""
        end = len(self.outcomes) + budget
        self._shrink()
        self._refill(self._seeds[:3])
        if self._varies_ints:
            self._try_each_value(budget // 5)
        self.walk(budget // 3)
        if self._varies_ints:
            self._try_each_tensor(budget // 10)
        self._climb(budget // 4)
        self.walk(end - len(self.outcomes))

    def walk(self, count: int, near: Sequence[Probe] = ()) -> None:
        """Mutates accepted calls: any, or those in `near`."""
        for start in range(0, count, _BATCH):
            size, batch = min(_BATCH, count - start), dict[Probe, int]()
            for _ in range(4 * size):
                if len(batch) >= size:
                    break
                parent = self._rng.choice(near) if near else self._parent()
                if self._rng.random() < 0.06:
                    fill = Fill(self._rng.randrange(1, Fill.PADDED))
                    child, index = parent._replace(fill=fill), -1
                else:
                    child, index = self._mutated(parent)
                room = max(self._limit, probes.elements(parent.arguments) if near else 0)
                if self._is_worth_running(child, room) and not self._proves_nothing(child, parent):
                    batch[child] = index
            for probe, outcome in self.run(batch):
                if batch[probe] >= 0 and outcome.status in (Status.CRASHED, Status.HUNG):
                    self._weights[batch[probe]] *= 0.8

    def around(self, numbers: Collection[int], count: int, near: Sequence[Probe] = ()) -> None:
        """Sets each size and int to each of `numbers`, where a rule may change its mind."""
        batch = [
            base._replace(arguments=with_slots(base.arguments, dict.fromkeys(group, value)))
            for base in (*self._bases(), *self._rng.sample(near, min(len(near), 6)))
            for group in self._groups(base.arguments)
            for value in sorted({n + d for n in numbers for d in (0, -n % self._step(group))})
        ]
        batch = [probe for probe in batch if self._is_worth_running(probe, _LARGE)]
        self.run(self._rng.sample(batch, min(count, len(batch))))

    def finish(self) -> None:
        """Ids of -1 make many kernels corrupt memory, so these probes come last."""
        has_ints = [
            b
            for b in self._bases()
            if any("int" in t.dtype for t in probes.tensors(b.arguments).values())
        ]
        self.run(base._replace(fill=Fill.PADDED) for base in has_ints)

    def run(self, batch: Iterable[Probe]) -> list[tuple[Probe, Outcome]]:
        fresh = [probe for probe in dict.fromkeys(batch) if probe not in self.outcomes]
        done: list[tuple[Probe, Outcome]] = []
        while fresh and not self._casualties.are_too_many:
            # `run` stops at a probe that kills the worker.
            outcomes = self._run(fresh)
            for probe, outcome in zip(fresh, outcomes):
                self._note(probe, outcome)
                done.append((probe, outcome))
            fresh = [
                probe for probe in fresh[len(outcomes) :] if not self._casualties.is_fatal(probe)
            ]
        return done

    def _note(self, probe: Probe, outcome: Outcome) -> None:
        self.outcomes[probe] = outcome
        self._casualties.note(probe, outcome)
        if not outcome.ok:
            return
        arguments = probe.arguments
        for slot, value in probes.slots(arguments).items():
            self._steps[slot] = math.gcd(self._steps.get(slot, 0), value)
        if probe.fill is Fill.OBSERVED and probes.elements(outcome.results) <= 20 * self._limit:
            seen = probes.tensors(self._originals[probe.origin])
            plain = all(
                t.numel and t.is_contiguous() and t.dtype == seen.get(at, t).dtype
                for at, t in probes.tensors(arguments).items()
            )
            if probes.elements(arguments) <= self._limit:
                self._pools[not plain].setdefault(_outline(arguments), []).append(probe)

    def _is_worth_running(self, probe: Probe, room: int) -> bool:
        if probe in self.outcomes or probes.elements(probe.arguments) > room:
            return False
        return not self._casualties.is_fatal(probe)

    def _proves_nothing(self, child: Probe, parent: Probe) -> bool:
        """With nothing to compute, many kernels return before they look at a dtype."""
        seen = self.outcomes[parent].results if parent in self.outcomes else ()
        given = probes.tensors(child.arguments)
        if all(t.numel for t in (*given.values(), *probes.tensors(seen).values())):
            return False
        original = probes.tensors(self._originals[child.origin]).values()
        return all(t.numel for t in original) and any(
            not self._casualties.has_accepted(at, t.dtype) for (at, _), t in given.items()
        )

    def _parent(self) -> Probe:
        """Each outline is as likely as any other, so rare ranks and flags get their share."""
        luck = self._rng.random()
        pool = self._pools[luck > 0.75] or self._pools[0] or self._pools[1]
        if luck < 0.15 or not pool:
            return self._rng.choice(self._seeds)
        seeded = pool.get(_outline(self._rng.choice(self._seeds).arguments))
        return self._rng.choice(
            seeded if seeded and luck < 0.3 else self._rng.choice(list(pool.values()))
        )

    def _site(self, arguments: Arguments) -> Site:
        return Site(arguments, self._rng, self._types, self._frozen, self._steps, self._words)

    def _mutated(self, parent: Probe) -> tuple[Probe, int]:
        site = self._site(parent.arguments)
        for index in self._rng.choices(range(len(self._mutations)), self._weights, k=6):
            try:
                return Probe(self._mutations[index].apply(site), parent.origin), index
            except (IndexError, ValueError, ZeroDivisionError):
                continue
        return parent, -1

    def _groups(self, arguments: Arguments) -> list[tuple[Slot, ...]]:
        """Each slot alone, and with the slots that it may be tied to."""
        slots = self._site(arguments).slots
        groups = []
        for slot, value in slots.items():
            if slot.dim >= 0 or self._varies_ints:
                same = tuple(s for s, v in slots.items() if v == value)
                groups += [(slot,), tuple(s for s in same if s.dim >= 0), same]
                groups.append(tuple(s for s in same if s.dim == slot.dim and s.dim >= 0))
        return [group for group in dict.fromkeys(groups) if group]

    def _step(self, group: Sequence[Slot]) -> int:
        return max(self._steps.get(group[0], 1), 1)

    def _shrink(self) -> None:
        """Model-sized calls are made small first, so that every later probe is cheap."""
        for index, seed in enumerate(self._seeds):
            for _ in range(16):
                if probes.elements(seed.arguments) <= 400:
                    break
                slots = self._site(seed.arguments).slots
                groups = [g for g in self._groups(seed.arguments) if slots[g[0]] > 4]
                ties = [
                    tuple(s for s in slots if slots[s] == v) for v in set(slots.values()) if v > 4
                ]
                groups += [a + b for a, b in itertools.combinations(ties, 2)] + [sum(ties, ())]
                options = [
                    with_slots(seed.arguments, {s: max(slots[s] // by, 3) for s in group})
                    for group in groups
                    for by in (2, 8, 64)
                ]
                smaller = [
                    a
                    for a in dict.fromkeys(options)
                    if probes.elements(a) < probes.elements(seed.arguments)
                ]
                candidates = (
                    seed._replace(arguments=a) for a in sorted(smaller, key=probes.elements)[:40]
                )
                found = next((p for p in candidates if self._accepts(p)), None)
                if found is None:
                    break
                seed = found
            self._seeds[index] = seed
        self._limit = max(_SMALL, 4 * min(probes.elements(s.arguments) for s in self._seeds))
        for pool in self._pools:
            for outline, members in list(pool.items()):
                members[:] = [p for p in members if probes.elements(p.arguments) <= self._limit]
                if not members:
                    del pool[outline]

    def _accepts(self, probe: Probe) -> bool:
        self.run([] if self._casualties.is_fatal(probe) else [probe])
        return probe in self.outcomes and self.outcomes[probe].ok

    def _refill(self, bases: Iterable[Probe]) -> None:
        self.run(b._replace(fill=Fill(fill)) for b in bases for fill in range(1, Fill.PADDED))

    def _try_each_value(self, count: int) -> None:
        """The strings come from the kernel's own complaint about one that it does not know."""
        seed, batch = self._seeds[0], []
        site = self._site(seed.arguments)
        for position in site.of_type("str"):
            nonsense = Probe(site.set(position, NONSENSE), seed.origin)
            for _, outcome in self.run([nonsense]):
                # A kernel that takes any string gives no sign of which ones it knows.
                self._words += () if outcome.ok else _COMMON_MODES
                listed = re.findall(r"[A-Za-z_][\w-]*", outcome.message)
                self._words += [word for word in listed[:40] if word != NONSENSE]
            self._words = list(dict.fromkeys(self._words))
            batch += [site.set(position, word) for word in self._words]
        batch += sweeps.each_value(site)
        self.run(Probe(arguments, seed.origin) for arguments in list(dict.fromkeys(batch))[:count])
        found = {v for p in self.accepted for v in p.arguments if isinstance(v, str)}
        self._words = [word for word in self._words if word in found]

    def _try_each_tensor(self, count: int) -> None:
        """Each on a call that has it, with no size below 2."""
        owners: dict[int, Probe] = {}
        for probe in (*self._seeds, *(p for members in self._pools[0].values() for p in members)):
            for (position, _), tensor in self._site(probe.arguments).tensors.items():
                if min(tensor.shape, default=0) > 1:
                    owners.setdefault(position, probe)
        batch = dict.fromkeys(
            probe._replace(arguments=arguments)
            for position, probe in owners.items()
            for arguments in sweeps.each_form(self._site(probe.arguments), position)
        )
        self.run([probe for probe in batch if self._is_worth_running(probe, self._limit)][:count])

    def _bases(self) -> list[Probe]:
        """Small calls with distinct sizes above 1: one per observed outline, then other flags."""

        def quality(probe: Probe) -> tuple[int, int]:
            sizes = [size for t in probes.tensors(probe.arguments).values() for size in t.shape]
            return sum(size < 2 for size in sizes), probes.elements(probe.arguments)

        seeded = [_outline(seed.arguments) for seed in self._seeds]
        ranks = _ranks(self._seeds[0].arguments)
        pool = self._pools[0]
        others = [o for o, members in pool.items() if _ranks(members[0].arguments) == ranks]
        outlines = [o for o in dict.fromkeys([*seeded, *others]) if o in pool]
        return [min(pool[outline], key=quality) for outline in outlines[:4]] or self._seeds[:1]

    def _climb(self, count: int) -> None:
        """Takes each size and int, alone, far past its observed values: blocks and caps hide there."""
        end, top = len(self.outcomes) + count, _LADDER[-1]
        for number, base in enumerate(bases := self._bases()):
            groups = self._groups(base.arguments)
            misses = dict.fromkeys(groups, 0)
            for rung in _LADDER if number == 0 else _LADDER[1:-3:2]:
                if rung > top or len(self.outcomes) >= end:
                    break
                batch = {}
                for group in (group for group in groups if misses[group] < 2):
                    changes = dict.fromkeys(group, rung + -rung % self._step(group))
                    probe = base._replace(arguments=with_slots(base.arguments, changes))
                    if self._is_worth_running(probe, max(_LARGE, self._limit)):
                        batch[probe] = group
                for probe, outcome in self.run(batch):
                    too_large = probes.elements(outcome.results) > _LARGE_RESULT
                    misses[batch[probe]] += 2 if too_large else not outcome.ok
                    top = rung // 4 if outcome.status is Status.HUNG else top
        self._refill(bases)


def _ranks(arguments: Arguments) -> list[int]:
    return [value.ndim for value in arguments if type(value) is TensorMeta][:1]


def _outline(arguments: Arguments) -> tuple[Any, ...]:
    """What decides a kernel's path: ranks, lengths, flags, modes and absent values."""
    return tuple(
        [
            (
                len(v.shape)
                if type(v) is TensorMeta
                else len(v) if type(v) is tuple else v if type(v) in (bool, str) else v is None
            )
            for v in arguments
        ]
    )
