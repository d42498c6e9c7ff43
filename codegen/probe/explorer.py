"""Chooses the probes: a seeded walk out from the observed calls, within a budget."""

import itertools
import math
import random
import re
import statistics
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

from codegen.evidence import probes
from codegen.evidence.log import ProbeLog
from codegen.evidence.probes import Arguments, Fill, Outcome, Probe, Slot, Status, Trial, with_slots
from codegen.probe import coupling, growth, sweeps, tuning
from codegen.probe.crashes import Crashes
from codegen.probe.draft import Draft, Family, Inapplicable, Relation
from codegen.probe.mutations import MUTATIONS
from codegen.probe.pace import Pace
from codegen.probe.relations import relations
from codegen.spec import types
from codegen.spec.metadata import TensorMeta
from codegen.spec.schema import Schema

NONSENSE = "fakegen"

COMMON_MODES = ("none", "sum", "mean", "max", "min", "add", "mul")


class Explorer:
    """The arguments at the `frozen` positions keep their observed values."""

    def __init__(self, schema: Schema, log: ProbeLog, frozen: Collection[int] = ()) -> None:
        self.log, self._frozen, self._rng = log, frozenset(frozen), random.Random(0)
        self._types = [types.from_schema(argument.type) for argument in schema.arguments]
        self._mutations, self._weights = list(MUTATIONS), list(MUTATIONS.values())
        self._names, self._families = schema.rule_names, list[Family]()
        self._steps: dict[Slot, int] = {}
        self._pools: tuple[dict[Any, list[Probe]], ...] = ({}, {})
        self.crashes, self.pace, self._relations = Crashes(), Pace(), list[Relation]()
        #: Whether the kernel's process is running, and the least volume at which a grown call hung.
        self._is_warm, self._hung_at = True, math.inf
        #: The groups of slots that may be large, and the elements of the largest call that may be run.
        self._growing, self._room = dict[Family, None](), 2 * tuning.LARGEST
        self._limit = max(probes.elements(probe.arguments) for probe in log.observed)
        self._originals = {probe.origin: probe.arguments for probe in reversed(log.observed)}
        #: The observed calls, made small once probing has begun.
        self.seeds = list(log.observed)
        self._defaults = defaults = tuple(argument.default for argument in schema.arguments)
        self._words = [
            value
            for arguments in (*(probe.arguments for probe in log.observed), defaults)
            for value, type in zip(arguments, self._types)
            if type.base == "str" and isinstance(value, str)
        ]
        for trial in log.outcomes.items():
            self._note(*trial)

    def explore(self, total: int) -> None:
        """Probes until the log has about `total`."""
        budget = total - len(self.log.outcomes)
        if budget <= 0 or not self.log.is_open:
            return
        self._shrink()
        self._couple(budget // 4)
        self.refill(self.seeds[:3])
        self._try_each_value(budget // 5)
        self.walk(budget // 4)
        self._try_each_tensor(budget // 6)
        self._climb(budget // 4)
        self._try_misaligned()
        if total <= tuning.CHECK_BUDGET:
            self.grow(budget * 4 / 3 / tuning.BUDGET, tuning.LARGEST_CHECK)
        self.walk(total - len(self.log.outcomes))

    def aim(self, constants: Collection[object], count: int, near: Sequence[Probe] = ()) -> None:
        """Tries about `count` calls at which a claim with these `constants` may be wrong."""
        if not count or not self.log.is_open:
            return
        self.try_words([word for word in constants if isinstance(word, str)])
        sizes = {n for n in constants if isinstance(n, int) and 3 < n <= tuning.LARGEST}
        numbers = {m * n + d for n in sizes for m in (1, 2, 3) for d in (-1, 0, 1)}
        self.around(numbers | {n // 2 for n in sizes if n > 7}, count // 3, near)
        self.walk(count // 3, near)
        self.walk(count // 3)
        # A rule that has a block or a bound may well have another.
        self.grow(count * (5 if sizes else 1) / tuning.BUDGET, tuning.LARGEST_CHECK // 4)
        # Ids of -1 make many kernels corrupt memory, so these probes come last.
        self.strain(Fill.PADDED)

    def strain(self, fill: Fill) -> None:
        """Gives a few calls integers that may not be valid."""
        self.run(
            base._replace(fill=fill)
            for base in self._bases()
            if any("int" in t.dtype for t in probes.tensors(base.arguments).values())
        )

    def walk(self, count: int, near: Sequence[Probe] = ()) -> None:
        """Mutates accepted calls: any, or those in `near`."""
        is_affordable = self._allowance()
        for start in range(0, count, tuning.BATCH):
            size, batch = min(tuning.BATCH, count - start), dict[Probe, int]()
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
                    if is_affordable(child, parent):
                        batch[child] = index
            for probe, outcome in self.run(batch):
                if batch[probe] >= 0 and outcome.status in (Status.CRASHED, Status.HUNG):
                    self._weights[batch[probe]] *= 0.8

    def around(self, numbers: Collection[int], count: int, near: Sequence[Probe] = ()) -> None:
        """Sets each size, int and count of elements to each of `numbers`, where a rule may change."""
        wanted = sorted(n for n in numbers if 3 < n <= self._room)
        if not (wanted and count and self.log.is_open):
            return
        bases = (*self._bases(), *self._rng.sample(near, min(len(near), 8)))
        changes = [
            (base, draft, group, value)
            for base in bases
            for draft in self._evened(base)
            for group in self._groups(draft.arguments)
            for value in _values_for(draft, group, wanted)
        ]
        batch, is_affordable = dict[Probe, None](), self._allowance()
        for base, draft, group, value in self._rng.sample(changes, min(len(changes), 8 * count)):
            probe = base._replace(arguments=draft.sized(group, value))
            room = min(max(tuning.LARGE, 2 * wanted[-1]), self._room)
            if len(batch) < count and self._is_worth_running(probe, room):
                batch |= {probe: None} if is_affordable(probe, base) else {}
        self.run(batch)

    def _evened(self, base: Probe) -> Iterator[Draft]:
        """The call; and for a large one, the same with sizes whose product is a power of two."""
        yield (draft := self.draft(base.arguments))
        if probes.elements(base.arguments) > tuning.SMALL:
            sizes = {slot: 1 << max(draft.slots[slot].bit_length() - 1, 0) for slot in draft.sizes}
            yield draft.at(with_slots(base.arguments, sizes))

    def _allowance(self) -> Callable[[Probe, Probe], bool]:
        """Says whether there is still room for a probe, with results in proportion to its parent's."""
        left = tuning.LARGE_TOTAL

        def is_affordable(probe: Probe, parent: Probe) -> bool:
            nonlocal left
            size, before = probes.elements(probe.arguments), probes.elements(parent.arguments)
            results = self.log.outcomes[parent].results if parent in self.log.outcomes else ()
            cost = _cost(probe.arguments) + probes.elements(results) * size // max(before, 1)
            if cost > tuning.LARGE_RESULT:
                if cost > left or size > self._room:
                    return False
                left -= cost
            return True

        return is_affordable

    def grow(self, share: float, top: int) -> None:
        """Makes several sizes large at once, up to `top` elements, for as long as that is quick."""
        bases = itertools.cycle(self._bases(8))
        for volume, count in tuning.VOLUMES.items() if self._growing and self.log.is_open else ():
            if volume <= top and (turns := round(count * share)):
                seconds = self._grow_to(volume, list(itertools.islice(bases, turns)))
                if seconds and statistics.median(seconds) > tuning.GROWTH_SECONDS:
                    self._room = min(self._room, max(2 * volume, tuning.LARGE))

    def _grow_to(self, volume: int, bases: Sequence[Probe]) -> list[float]:
        """Returns the seconds of each accepted call. Dear calls get fewer turns."""
        seconds, left = [], 2 * len(bases) * max(volume, tuning.LARGE_RESULT)
        for base in bases:
            if left <= 0 or volume >= self._hung_at:
                break
            size, groups = int(volume * self._rng.uniform(1, 1.5)), list(self._growing)
            call = growth.grown(self.draft(base.arguments), groups, size, volume < 2**16)
            probe, room = base._replace(arguments=call), min(4 * volume + self._limit, self._room)
            is_cheap = _cost(call) <= 2 * tuning.LARGEST and self._is_worth_running(probe, room)
            for _, outcome in self.run([probe] if is_cheap else []):
                self._hung_at = volume if outcome.status is Status.HUNG else self._hung_at
                seconds += [outcome.seconds] if outcome.ok else []
                left -= _cost(call) + probes.elements(outcome.results) // 4
        return seconds

    def refill(self, bases: Iterable[Probe]) -> None:
        """Runs each call again with other values in its tensors."""
        for at, base in enumerate(bases):
            run = self.run if at else self._run
            run([base._replace(fill=Fill(fill)) for fill in range(1, Fill.PADDED)])

    def run(self, batch: Iterable[Probe]) -> list[Trial]:
        """Runs the probes that are new, or for a slow kernel a share of them."""
        fresh = [probe for probe in dict.fromkeys(batch) if probe not in self.log.outcomes]
        return self._run(self.pace.thinned(fresh))

    def _run(self, batch: Sequence[Probe]) -> list[Trial]:
        fresh, done = [probe for probe in batch if probe not in self.log.outcomes], list[Trial]()
        while fresh and not self.crashes.are_too_many:
            started, deaths = time.monotonic(), self.crashes.count
            if not (trials := self.log.run(fresh)):
                break
            for trial in trials:
                self._note(*trial)
            # A new process and a large call take time that says nothing of the next call.
            is_small = all(probes.elements(probe.arguments) <= self._limit for probe, _ in trials)
            if is_small and self._is_warm and self.crashes.count == deaths:
                self.pace.note(len(trials), time.monotonic() - started)
            is_renewed = any(probe.fill >= Fill.PADDED for probe, _ in trials)
            self._is_warm = self.crashes.count == deaths and not is_renewed
            done += trials
            fresh = [probe for probe in fresh[len(trials) :] if not self.crashes.is_fatal(probe)]
        return done

    def _note(self, probe: Probe, outcome: Outcome) -> None:
        size = probes.elements(probe.arguments)
        if outcome.status is Status.HUNG and size > max(self._limit, tuning.SMALL):
            self._room = min(self._room, max(size // 2, tuning.LARGE))
        self.crashes.note(probe, outcome)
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
        if probe in self.log.outcomes or probes.elements(probe.arguments) > room:
            return False
        return not self.crashes.is_fatal(probe)

    def _proves_nothing(self, child: Probe, parent: Probe) -> bool:
        """With nothing to compute, many kernels return before they look at a dtype."""
        seen = self.log.outcomes[parent].results if parent in self.log.outcomes else ()
        given = probes.tensors(child.arguments)
        if all(t.numel for t in (*given.values(), *probes.tensors(seen).values())):
            return False
        original = probes.tensors(self._originals[child.origin]).values()
        return all(t.numel for t in original) and any(
            not self.crashes.has_accepted(at, t.dtype) for (at, _), t in given.items()
        )

    def _parent(self) -> Probe:
        """Each outline is as likely as any other, so rare ranks and flags get their share."""
        luck = self._rng.random()
        pool = self._pools[luck > 0.75] or self._pools[0] or self._pools[1]
        if luck < 0.15 or not pool:
            return self._rng.choice(self.seeds)
        seeded = pool.get(_outline(self._rng.choice(self.seeds).arguments))
        return self._rng.choice(
            seeded if seeded and luck < 0.3 else self._rng.choice(list(pool.values()))
        )

    def draft(self, arguments: Arguments) -> Draft:
        known = (self._frozen, self._steps, self._words, self._names, self._families)
        return Draft(arguments, self._rng, self._types, *known, self._relations)

    def _mutated(self, parent: Probe) -> tuple[Probe, int]:
        draft = self.draft(parent.arguments)
        for index in self._rng.choices(range(len(MUTATIONS)), self._weights, k=6):
            try:
                changed = self._mutations[index](draft)
                is_kept = draft.relations and self._rng.random() < 0.9
                return Probe(draft.related(changed) if is_kept else changed, parent.origin), index
            except Inapplicable:
                continue
        return parent, -1

    def _groups(self, arguments: Arguments) -> list[tuple[Slot, ...]]:
        """Each slot alone, and with the slots that it may be tied to."""
        draft = self.draft(arguments)
        slots, groups = draft.slots, draft.families
        for slot, value in slots.items():
            same = tuple(s for s, v in slots.items() if v == value)
            groups += [(slot,), tuple(s for s in same if s.dim >= 0), same]
            groups.append(tuple(s for s in same if s.dim == slot.dim and s.dim >= 0))
        return [group for group in dict.fromkeys(groups) if group]

    def _shrink(self) -> None:
        """Model-sized calls are made small first, so that every later probe is cheap."""
        for index, seed in enumerate(self.seeds):
            for _ in range(16):
                if probes.elements(seed.arguments) <= 400:
                    break
                slots = self.draft(seed.arguments).slots
                groups = [g for g in self._groups(seed.arguments) if slots[g[0]] > 4]
                ties = [
                    tuple(s for s in slots if slots[s] == v) for v in set(slots.values()) if v > 4
                ]
                groups += [a + b for a, b in itertools.combinations(ties, 2)] + [sum(ties, ())]
                options = [
                    with_slots(
                        seed.arguments,
                        {
                            s: max(slots[s] // by, 1 if group in self._families else 3)
                            for s in group
                        },
                    )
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
            self.seeds[index] = seed
        self._limit = max(tuning.SMALL, 4 * min(probes.elements(s.arguments) for s in self.seeds))
        for pool in self._pools:
            for outline, members in list(pool.items()):
                members[:] = [p for p in members if probes.elements(p.arguments) <= self._limit]
                if not members:
                    del pool[outline]

    def _couple(self, count: int) -> None:
        """Looks for what must change together, in about `count` probes."""
        seed, end = self.seeds[0], len(self.log.outcomes) + count
        draft, room = self.draft(seed.arguments), max(tuning.LARGE, 4 * self._limit)

        def run(calls: Sequence[Arguments]) -> list[tuple[Arguments, Outcome]]:
            batch = [Probe(arguments, seed.origin) for arguments in calls]
            if len(self.log.outcomes) < end and self.crashes.count < tuning.WARY_CRASHES // 4:
                self.run(probe for probe in batch if self._is_worth_running(probe, room))
            return [(p.arguments, self.log.outcomes[p]) for p in batch if p in self.log.outcomes]

        changes = list(dict.fromkeys(sweeps.each_change(draft)))
        run([*changes, *sweeps.each_rank(draft), *sweeps.each_length(draft)])
        for each in self.seeds[:3]:
            images = sweeps.channels_last(self.draft(each.arguments))
            self.run(each._replace(arguments=arguments) for arguments in images)
        self._families = [*dict.fromkeys((*self._families, *coupling.families(draft, run)))]
        if not self._relations:
            self._relations += relations(draft, [p.arguments for p in self.log.observed], run)
        for changed in changes:
            coupling.completed(draft, changed, run)
        if self._families:
            self._shrink()

    def _accepts(self, probe: Probe) -> bool:
        self._run([] if self.crashes.is_fatal(probe) else [probe])
        return probe in self.log.outcomes and self.log.outcomes[probe].ok

    def _try_each_value(self, count: int) -> None:
        """The strings come from the kernel's own complaint about one that it does not know."""
        seed = self.seeds[0]
        draft = self.draft(seed.arguments)
        for at in draft.of_type("str"):
            # A kernel that takes any string gives no sign of which ones it knows.
            for _, outcome in self._run([Probe(draft.set(at, NONSENSE), seed.origin)]):
                listed = re.findall(r"[A-Za-z_][\w-]*", outcome.message)[:40]
                self.try_words(() if outcome.ok else (*listed, *self._words, *COMMON_MODES), [at])
        pairs = list(dict.fromkeys(sweeps.each_pair(draft)))
        pairs = self._rng.sample(pairs, min(len(pairs), count // 2))
        self.run(Probe(arguments, seed.origin) for arguments in pairs)
        values = (Probe(each, seed.origin) for each in sweeps.each_value(draft, self._defaults))
        trials = self.run([p for p in dict.fromkeys(values) if p not in self.log.outcomes][:count])
        # A dtype or a block may need the round sizes that the program's call had before shrinking.
        whole, others = self.log.observed[0], draft.of_type("int", "dtype")
        if probes.elements(whole.arguments) <= tuning.LARGE // 8:
            rejected = (p.arguments for p, outcome in trials if outcome.status is Status.REJECTED)
            self.run(
                whole._replace(arguments=self.draft(whole.arguments).set(at, arguments[at]))
                for arguments in rejected
                for at in others
                if arguments[at] != seed.arguments[at]
            )
        # A sentinel may mean something only under one flag.
        for base in self._bases()[1:]:
            other = self.draft(base.arguments)
            self.run(
                base._replace(arguments=other.set(at, n))
                for at in other.of_type("int")
                for n in (-1, 0)
            )

    def try_words(self, words: Sequence[str], positions: Sequence[int] = ()) -> None:
        """Tries each word for each string argument, and keeps those that are accepted."""
        seed = self.seeds[0]
        draft = self.draft(seed.arguments)
        for position in positions or draft.of_type("str"):
            trials = self.run(Probe(draft.set(position, word), seed.origin) for word in words)
            self._words += (probe.arguments[position] for probe, outcome in trials if outcome.ok)

    def _try_misaligned(self) -> None:
        """Adds 1 to each size whose accepted values are all multiples of something.

        Other probes keep such a size aligned, so one unlucky rejection would otherwise stand.
        """
        accepted = [probe for members in self._pools[0].values() for probe in members]
        for slot in [slot for slot, step in self._steps.items() if step > 1]:
            drafts = ((probe, self.draft(probe.arguments).slots) for probe in accepted)
            by_value = {slots[slot]: probe for probe, slots in drafts if slot in slots}
            self.run(
                probe._replace(arguments=with_slots(probe.arguments, {slot: value + 1}))
                for value, probe in sorted(by_value.items())[: tuning.MISALIGNED]
            )

    def _try_each_tensor(self, count: int) -> None:
        """Each on a call that has it, with no size below 2."""
        owners: dict[int, Probe] = {}
        for probe in (*self.seeds, *(p for members in self._pools[0].values() for p in members)):
            for (position, _), tensor in self.draft(probe.arguments).tensors.items():
                if min(tensor.shape, default=0) > 1:
                    owners.setdefault(position, probe)
        batch = dict.fromkeys(
            probe._replace(arguments=arguments)
            for position, probe in owners.items()
            for arguments in sweeps.each_form(self.draft(probe.arguments), position)
        )
        self.run([probe for probe in batch if self._is_worth_running(probe, self._limit)][:count])

    def _bases(self, count: int = 4) -> list[Probe]:
        """Small calls with distinct sizes above 1: one per observed outline, then other flags."""

        def quality(probe: Probe) -> tuple[int, int]:
            sizes = [size for t in probes.tensors(probe.arguments).values() for size in t.shape]
            return sum(size < 2 for size in sizes), probes.elements(probe.arguments)

        seeded = [_outline(seed.arguments) for seed in self.seeds]
        ranks = _ranks(self.seeds[0].arguments)
        pool = self._pools[0]
        others = [o for o, members in pool.items() if _ranks(members[0].arguments) == ranks]
        # First one outline for each setting of the flags.
        firsts = {o[: len(self._types)]: o for o in reversed([*seeded, *others])}
        others.sort(key=lambda outline: outline not in firsts.values())
        outlines = [o for o in dict.fromkeys([*seeded, *others]) if o in pool]
        return [min(pool[outline], key=quality) for outline in outlines[:count]] or self.seeds[:1]

    def _climb(self, count: int) -> None:
        """Takes each size and int, alone, far past its observed values: blocks and caps hide there."""
        end, top = len(self.log.outcomes) + count, math.inf
        first, *others = self._bases()
        coarse, fine = tuning.LADDERS
        for base, ladder in ((first, coarse), (first, fine), *((b, fine[1:-1:2]) for b in others)):
            draft, groups = self.draft(base.arguments), self._groups(base.arguments)
            misses = dict.fromkeys(groups, 0)
            for rung in ladder:
                if rung > top or (ladder is not coarse and len(self.log.outcomes) >= end):
                    break
                batch = {}
                for group in (group for group in groups if misses[group] < 2):
                    probe = base._replace(arguments=draft.sized(group, draft.rounded(group, rung)))
                    if self._is_worth_running(probe, max(tuning.LARGE, self._limit)):
                        batch[probe] = group
                for probe, outcome in self.run(batch):
                    too_large = probes.elements(outcome.results) > tuning.LARGE_RESULT
                    misses[batch[probe]] += 2 if too_large else not outcome.ok
                    self._growing |= {batch[probe]: None} if outcome.ok else {}
                    top = rung // 4 if outcome.status is Status.HUNG else top
        # The data may decide a size only under some flags.
        self.refill(self._bases(12))


def _cost(arguments: Arguments) -> int:
    """In elements. Large data is left as zeros, but indices must be made up."""
    tensors = probes.tensors(arguments).values()
    return sum(
        t.numel * (tuning.INDEX_COST if t.dtype in ("int32", "int64") else 1) for t in tensors
    )


def _values_for(draft: Draft, group: Sequence[Slot], numbers: Sequence[int]) -> list[int]:
    """The values of `group` at which it, or its tensor's count of elements, is about a number."""
    owner, size = draft.tensors.get(group[0][:2]), draft.slots[group[0]]
    rest = owner.numel // size if owner and size and group[0].dim >= 0 else 0
    counts = (n // rest + more for n in numbers if n > tuning.SMALL and rest for more in (0, 1))
    alone = (n for n in numbers if owner or n <= tuning.LADDERS[0][-1])
    return sorted({m for n in (*alone, *counts) for m in (n, draft.rounded(group, n))})


def _ranks(arguments: Arguments) -> list[int]:
    return [value.ndim for value in arguments if type(value) is TensorMeta][:1]


def _outline(arguments: Arguments) -> tuple[Any, ...]:
    """What decides a kernel's path: ranks, lengths, flags, modes and absent values."""
    flags = (v if type(v) in (bool, str) else v is None for v in arguments)
    counted = (v.shape if type(v) is TensorMeta else v for v in arguments)
    return (*flags, *(len(v) for v in counted if type(v) is tuple))
