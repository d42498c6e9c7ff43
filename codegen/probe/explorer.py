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

#: A string that no kernel knows. The error message for it often lists the valid ones.
NONSENSE = "fakegen"

#: Strings that are tried for any `str` argument.
COMMON_MODES = ("none", "sum", "mean", "max", "min", "add", "mul")
#: The observed calls that get every fill and the channels-last layouts. Each costs several probes.
_SWEPT_SEEDS = 3
#: Constants up to this are not aimed at, because ordinary probes have such sizes anyway.
_TRIVIAL_SIZE = 3
#: `aim` splits its probes evenly: around the constants, near the doubtful calls, and anywhere.
_AIMED_PHASES = 3
#: `aim` makes this many times the large calls for a claim that has a size in it. It runs in every
#: round, so its largest call is smaller than a check's by this divisor.
_GROWTH_BOOST, _AIMED_VOLUME_DIVISOR = 5, 4
#: Mutations drawn per probe of a batch, since some are repeats, too large or likely to crash.
_DRAWS_PER_PROBE = 4
#: How often the walk changes a call's data instead of its metadata, to find data-dependent sizes.
_REFILL_CHANCE = 0.06
#: A mutation's weight is multiplied by this whenever it kills the worker.
_CRASH_DECAY = 0.8
#: In `around`: the doubtful calls to start from, and the changes drawn per probe, since many are
#: repeats or too large.
_NEAR_BASES, _CHANGES_PER_PROBE = 8, 8
#: Kinds of call that a phase starts from. Growing and refilling take more, to cover more flags.
_BASES, _GROWN_BASES, _REFILLED_BASES = 4, 8, 12
#: Ints grow only in calls below this volume, because a large int can multiply a result's size.
_GROWN_INTS_BELOW = 2**16
#: A call whose results exceed the limit on arguments this many times is too costly to mutate.
_MAX_RESULT_RATIO = 20
#: One draw from [0, 1) picks a parent: a seed, a call with a seed's outline, any plain call, or an
#: odd one. That keeps most probes like the calls that a program makes.
_SEED_PARENT_BELOW, _SEEDLIKE_PARENT_BELOW, _ODD_PARENT_ABOVE = 0.15, 0.3, 0.75
#: Mutations drawn for one parent, since some do not apply to its arguments.
_MUTATION_TRIES = 6
#: How often a mutation keeps the known relations between sizes. The rest test them.
_KEEP_RELATIONS_CHANCE = 0.9
#: A call with this many elements, or a size of this value, is cheap enough to leave as it is.
_SHRUNK_ELEMENTS, _SHRUNK_SIZE = 400, 4
#: Rounds of shrinking per seed, and the calls tried in each, smallest first. They bound its cost.
_SHRINK_ROUNDS, _SHRINK_TRIES = 16, 40
#: What sizes are divided by. Powers of two are the likeliest to keep a size aligned.
_SHRINK_DIVISORS = (2, 8, 64)
#: A probe may be this many times the call or volume that it starts from, so that sizes can grow.
_HEADROOM = 4
#: Coupling breaks ties between sizes on purpose, so it gets only a part of the crashes allowed.
_COUPLING_CRASH_DIVISOR = 4
#: Words of an error message that are tried as a string argument. Each costs a probe.
_MESSAGE_WORDS = 40
#: Rejections after which a size climbs no higher. A single one may be bad luck.
_MAX_MISSES = 2
#: After a hang, sizes stay this many times below the one that hung, since each hang is costly.
_HANG_BACKOFF = 4
#: A grown call is up to this many times its volume, so that such calls differ in size.
_VOLUME_JITTER = 1.5
#: Shrinking stops at this size, clear of 0 and 1, which kernels treat specially.
_MIN_SHRUNK_SIZE = 3
#: The program's own call is probed only if it is this many times below `tuning.LARGE`, because it
#: is run once for each rejected value.
_UNSHRUNK_DIVISOR = 8
#: Elements of a result that are charged as one of an argument, since results need no filling.
_RESULT_DISCOUNT = 4
#: An int is raised step by step up to this. By then its formula has shown, or the call is too large.
_RAISED_INT = 8
#: Calls for pairs of ranks. Their number grows with the square of the arguments.
_RANK_PAIRS = 16


class Explorer:
    """Chooses the probes of one op, and runs them through its log.

    The arguments at the `frozen` positions keep their observed values.
    """

    def __init__(self, schema: Schema, log: ProbeLog, frozen: Collection[int] = ()) -> None:
        self.log, self._frozen, self._rng = log, frozenset(frozen), random.Random(0)
        self._types = [types.from_schema(argument.type) for argument in schema.arguments]
        self._mutations, self._weights = list(MUTATIONS), list(MUTATIONS.values())
        self._names, self._families = schema.rule_names, list[Family]()
        self._steps: dict[Slot, int] = {}
        #: Accepted probes to mutate, by outline: the plain ones, then those with an empty tensor,
        #: another layout or another dtype.
        self._pools: tuple[dict[Any, list[Probe]], ...] = ({}, {})
        self.crashes, self.pace, self._relations = Crashes(), Pace(), list[Relation]()
        #: Whether the kernel's process is running, and the least volume at which a grown call hung.
        self._is_warm, self._hung_at = True, math.inf
        #: The groups of slots that may be large, and the elements of the largest call that may be run.
        self._growing, self._room = dict[Family, None](), 2 * tuning.LARGEST
        #: The most elements that an ordinary probe may have.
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
        """Runs each phase of the search, until the log has about `total` trials."""
        budget = total - len(self.log.outcomes)
        if budget <= 0 or not self.log.is_open:
            return
        self._shrink()
        self._couple(budget // tuning.COUPLING_DIVISOR)
        self.refill(self.seeds[:_SWEPT_SEEDS])
        self._try_each_value(budget // tuning.VALUES_DIVISOR)
        self.walk(budget // tuning.WALK_DIVISOR)
        self._try_each_tensor(budget // tuning.TENSORS_DIVISOR)
        self._climb(budget // tuning.CLIMB_DIVISOR)
        self._try_misaligned()
        # A check gets its large calls here. `infer` asks for more once it has read the kernel.
        if total <= tuning.CHECK_BUDGET:
            self.grow(budget * 4 / 3 / tuning.BUDGET, tuning.LARGEST_CHECK)
        self.walk(total - len(self.log.outcomes))
        self._raise_ints()
        self._try_rank_pairs()

    def aim(self, constants: Collection[object], count: int, near: Sequence[Probe] = ()) -> None:
        """Tries about `count` calls at which a claim with these `constants` may be wrong."""
        if not count or not self.log.is_open:
            return
        self.try_words([word for word in constants if isinstance(word, str)])
        sizes = {n for n in constants if isinstance(n, int) and _TRIVIAL_SIZE < n <= tuning.LARGEST}
        numbers = {m * n + d for n in sizes for m in (1, 2, 3) for d in (-1, 0, 1)}
        self.around(numbers | {n // 2 for n in sizes if n > 7}, count // _AIMED_PHASES, near)
        self.walk(count // _AIMED_PHASES, near)
        self.walk(count // _AIMED_PHASES)
        # A rule that has a block or a bound may well have another.
        self.grow(
            count * (_GROWTH_BOOST if sizes else 1) / tuning.BUDGET,
            tuning.LARGEST_CHECK // _AIMED_VOLUME_DIVISOR,
        )
        # Ids of -1 make many kernels corrupt memory, so these probes come last.
        self.strain(Fill.PADDED)

    def strain(self, fill: Fill) -> None:
        """Runs a few calls again with `fill`, whose integers may not be valid."""
        self.run(
            base._replace(fill=fill)
            for base in self._bases()
            if any("int" in t.dtype for t in probes.tensors(base.arguments).values())
        )

    def walk(self, count: int, near: Sequence[Probe] = ()) -> None:
        """Runs about `count` random mutations of accepted calls: of any, or of those in `near`."""
        is_affordable = self._allowance()
        for start in range(0, count, tuning.BATCH):
            size, batch = min(tuning.BATCH, count - start), dict[Probe, int]()
            for _ in range(_DRAWS_PER_PROBE * size):
                if len(batch) >= size:
                    break
                parent = self._rng.choice(near) if near else self._parent()
                if self._rng.random() < _REFILL_CHANCE:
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
                    self._weights[batch[probe]] *= _CRASH_DECAY

    def around(self, numbers: Collection[int], count: int, near: Sequence[Probe] = ()) -> None:
        """Runs up to `count` calls that have a size, an int or a count of elements in `numbers`."""
        wanted = sorted(n for n in numbers if _TRIVIAL_SIZE < n <= self._room)
        if not (wanted and count and self.log.is_open):
            return
        bases = (*self._bases(), *self._rng.sample(near, min(len(near), _NEAR_BASES)))
        changes = [
            (base, draft, group, value)
            for base in bases
            for draft in self._evened(base)
            for group in self._groups(draft.arguments)
            for value in _values_for(draft, group, wanted)
        ]
        batch, is_affordable = dict[Probe, None](), self._allowance()
        for base, draft, group, value in self._rng.sample(
            changes, min(len(changes), _CHANGES_PER_PROBE * count)
        ):
            probe = base._replace(arguments=draft.sized(group, value))
            room = min(max(tuning.LARGE, 2 * wanted[-1]), self._room)
            if len(batch) < count and self._is_worth_running(probe, room):
                if is_affordable(probe, base):
                    batch[probe] = None
        self.run(batch)

    def _evened(self, base: Probe) -> Iterator[Draft]:
        """Yields the call, and for a large one a copy with each size cut to a power of two."""
        yield (draft := self.draft(base.arguments))
        if probes.elements(base.arguments) > tuning.SMALL:
            sizes = {slot: 1 << max(draft.slots[slot].bit_length() - 1, 0) for slot in draft.sizes}
            yield draft.at(with_slots(base.arguments, sizes))

    def _allowance(self) -> Callable[[Probe, Probe], bool]:
        """Returns a function that charges large probes to one budget, and says if each fits.

        A probe's results are estimated in proportion to its parent's.
        """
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
        """Runs calls with several large sizes, up to `top` elements, for as long as that is quick.

        `share` scales the number of calls at each of `tuning.VOLUMES`.
        """
        bases = itertools.cycle(self._bases(_GROWN_BASES))
        for volume, count in tuning.VOLUMES.items() if self._growing and self.log.is_open else ():
            if volume <= top and (turns := round(count * share)):
                seconds = self._grow_to(volume, list(itertools.islice(bases, turns)))
                if seconds and statistics.median(seconds) > tuning.GROWTH_SECONDS:
                    self._room = min(self._room, max(2 * volume, tuning.LARGE))

    def _grow_to(self, volume: int, bases: Sequence[Probe]) -> list[float]:
        """Grows each of `bases` to about `volume`, and returns the seconds of each accepted call.

        It stops early if the calls are costly.
        """
        seconds, left = [], 2 * len(bases) * max(volume, tuning.LARGE_RESULT)
        for base in bases:
            if left <= 0 or volume >= self._hung_at:
                break
            size, groups = int(volume * self._rng.uniform(1, _VOLUME_JITTER)), list(self._growing)
            call = growth.grown(
                self.draft(base.arguments), groups, size, volume < _GROWN_INTS_BELOW
            )
            probe, room = base._replace(arguments=call), min(
                _HEADROOM * volume + self._limit, self._room
            )
            is_cheap = _cost(call) <= 2 * tuning.LARGEST and self._is_worth_running(probe, room)
            for _, outcome in self.run([probe] if is_cheap else []):
                if outcome.status is Status.HUNG:
                    self._hung_at = volume
                if outcome.ok:
                    seconds.append(outcome.seconds)
                left -= _cost(call) + probes.elements(outcome.results) // _RESULT_DISCOUNT
        return seconds

    def refill(self, bases: Iterable[Probe]) -> None:
        """Runs each call again with other values in its tensors."""
        for at, base in enumerate(bases):
            # The first call gets every fill, even if the kernel is slow.
            run = self.run if at else self._run
            run([base._replace(fill=Fill(fill)) for fill in range(1, Fill.PADDED)])

    def run(self, batch: Iterable[Probe]) -> list[Trial]:
        """Runs the probes that are new, or for a slow kernel a share of them.

        Returns the trials.
        """
        fresh = [probe for probe in dict.fromkeys(batch) if probe not in self.log.outcomes]
        return self._run(self.pace.thinned(fresh))

    def _run(self, batch: Sequence[Probe]) -> list[Trial]:
        """Runs the new probes with no thinning.

        After a crash, it skips those likely to crash too.
        """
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
        """Learns from a trial: what crashes, how sizes are aligned, and what may be mutated."""
        size = probes.elements(probe.arguments)
        if outcome.status is Status.HUNG and size > max(self._limit, tuning.SMALL):
            self._room = min(self._room, max(size // 2, tuning.LARGE))
        self.crashes.note(probe, outcome)
        if not outcome.ok:
            return
        arguments = probe.arguments
        for slot, value in probes.slots(arguments).items():
            self._steps[slot] = math.gcd(self._steps.get(slot, 0), value)
        if (
            probe.fill is Fill.OBSERVED
            and probes.elements(outcome.results) <= _MAX_RESULT_RATIO * self._limit
        ):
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
        """Returns whether `child` tries a new dtype on a call that has nothing to compute.

        Many kernels return from such a call before they look at a dtype.
        """
        seen = self.log.outcomes[parent].results if parent in self.log.outcomes else ()
        given = probes.tensors(child.arguments)
        if all(t.numel for t in (*given.values(), *probes.tensors(seen).values())):
            return False
        original = probes.tensors(self._originals[child.origin]).values()
        return all(t.numel for t in original) and any(
            not self.crashes.has_accepted(at, t.dtype) for (at, _), t in given.items()
        )

    def _parent(self) -> Probe:
        """Returns a random accepted call to mutate.

        It draws an outline first and then a call, so that rare ranks and flags get their share.
        """
        luck = self._rng.random()
        pool = self._pools[luck > _ODD_PARENT_ABOVE] or self._pools[0] or self._pools[1]
        if luck < _SEED_PARENT_BELOW or not pool:
            return self._rng.choice(self.seeds)
        seeded = pool.get(_outline(self._rng.choice(self.seeds).arguments))
        if seeded and luck < _SEEDLIKE_PARENT_BELOW:
            return self._rng.choice(seeded)
        members = self._rng.choice(list(pool.values()))
        return self._rng.choice(members)

    def draft(self, arguments: Arguments) -> Draft:
        """Returns a draft of `arguments`, with all that has been learned about the op."""
        known = (self._frozen, self._steps, self._words, self._names, self._families)
        return Draft(arguments, self._rng, self._types, *known, self._relations)

    def _mutated(self, parent: Probe) -> tuple[Probe, int]:
        """Returns a mutation of `parent` and its index in MUTATIONS; `parent` and -1 if none
        applies.
        """
        draft = self.draft(parent.arguments)
        for index in self._rng.choices(range(len(MUTATIONS)), self._weights, k=_MUTATION_TRIES):
            try:
                changed = self._mutations[index](draft)
                is_kept = draft.relations and self._rng.random() < _KEEP_RELATIONS_CHANCE
                return Probe(draft.related(changed) if is_kept else changed, parent.origin), index
            except Inapplicable:
                continue
        return parent, -1

    def _groups(self, arguments: Arguments) -> list[tuple[Slot, ...]]:
        """Returns the groups of slots to change: each alone, and with those equal to it."""
        draft = self.draft(arguments)
        slots, groups = draft.slots, draft.families
        for slot, value in slots.items():
            same = tuple(s for s, v in slots.items() if v == value)
            groups += [(slot,), tuple(s for s in same if s.dim >= 0), same]
            groups.append(tuple(s for s in same if s.dim == slot.dim and s.dim >= 0))
        return [group for group in dict.fromkeys(groups) if group]

    def _shrink(self) -> None:
        """Replaces each seed by a small accepted call, so that every later probe is cheap."""
        for index, seed in enumerate(self.seeds):
            for _ in range(_SHRINK_ROUNDS):
                if probes.elements(seed.arguments) <= _SHRUNK_ELEMENTS:
                    break
                slots = self.draft(seed.arguments).slots
                groups = [g for g in self._groups(seed.arguments) if slots[g[0]] > _SHRUNK_SIZE]
                ties = [
                    tuple(s for s in slots if slots[s] == v)
                    for v in set(slots.values())
                    if v > _SHRUNK_SIZE
                ]
                groups += [a + b for a, b in itertools.combinations(ties, 2)] + [sum(ties, ())]
                options = []
                for group, by in itertools.product(groups, _SHRINK_DIVISORS):
                    least = 1 if group in self._families else _MIN_SHRUNK_SIZE
                    sizes = {s: max(slots[s] // by, least) for s in group}
                    options.append(with_slots(seed.arguments, sizes))
                smaller = [
                    a
                    for a in dict.fromkeys(options)
                    if probes.elements(a) < probes.elements(seed.arguments)
                ]
                candidates = (
                    seed._replace(arguments=a)
                    for a in sorted(smaller, key=probes.elements)[:_SHRINK_TRIES]
                )
                found = next((p for p in candidates if self._accepts(p)), None)
                if found is None:
                    break
                seed = found
            self.seeds[index] = seed
        smallest = min(probes.elements(s.arguments) for s in self.seeds)
        self._limit = max(tuning.SMALL, _HEADROOM * smallest)
        for pool in self._pools:
            for outline, members in list(pool.items()):
                members[:] = [p for p in members if probes.elements(p.arguments) <= self._limit]
                if not members:
                    del pool[outline]

    def _couple(self, count: int) -> None:
        """Looks for what must change together, in about `count` probes."""
        seed, end = self.seeds[0], len(self.log.outcomes) + count
        draft, room = self.draft(seed.arguments), max(tuning.LARGE, _HEADROOM * self._limit)

        def run(calls: Sequence[Arguments]) -> list[tuple[Arguments, Outcome]]:
            batch = [Probe(arguments, seed.origin) for arguments in calls]
            if (
                len(self.log.outcomes) < end
                and self.crashes.count < tuning.WARY_CRASHES // _COUPLING_CRASH_DIVISOR
            ):
                self.run(probe for probe in batch if self._is_worth_running(probe, room))
            return [(p.arguments, self.log.outcomes[p]) for p in batch if p in self.log.outcomes]

        changes = list(dict.fromkeys(sweeps.each_change(draft)))
        run([*changes, *sweeps.each_rank(draft), *sweeps.each_length(draft)])
        for each in self.seeds[:_SWEPT_SEEDS]:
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
        """Sweeps the values of each string, flag, dtype and small int, in about `count` probes.

        The strings come from the kernel's error message for one that it does not know.
        """
        seed = self.seeds[0]
        draft = self.draft(seed.arguments)
        for at in draft.of_type("str"):
            # A kernel that takes any string gives no sign of which ones it knows.
            for _, outcome in self._run([Probe(draft.set(at, NONSENSE), seed.origin)]):
                listed = re.findall(r"[A-Za-z_][\w-]*", outcome.message)[:_MESSAGE_WORDS]
                self.try_words(() if outcome.ok else (*listed, *self._words, *COMMON_MODES), [at])
        pairs = list(dict.fromkeys(sweeps.each_pair(draft)))
        pairs = self._rng.sample(pairs, min(len(pairs), count // 2))
        self.run(Probe(arguments, seed.origin) for arguments in pairs)
        values = (Probe(each, seed.origin) for each in sweeps.each_value(draft, self._defaults))
        trials = self.run([p for p in dict.fromkeys(values) if p not in self.log.outcomes][:count])
        # A dtype or a block may need the round sizes that the program's call had before shrinking.
        whole, others = self.log.observed[0], draft.of_type("int", "dtype")
        if probes.elements(whole.arguments) <= tuning.LARGE // _UNSHRUNK_DIVISOR:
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

    def _raise_ints(self) -> None:
        """Tries larger sizes for each value of an int that small sizes keep low.

        The levels of a pyramid are such an int: each further one needs a larger image.
        """
        for at in self.draft(self.seeds[0].arguments).of_type("int"):
            known = [probe for probe in self._plain() if probe.arguments[at] is not None]
            if any(probe.arguments[at] >= _RAISED_INT for probe in known):
                continue
            for value in range(1, _RAISED_INT):
                if bases := [probe for probe in known if probe.arguments[at] == value]:
                    known += self._accepted_one_higher(min(bases, key=_smallness), at)

    def _accepted_one_higher(self, base: Probe, position: int) -> list[Probe]:
        """Runs `base` with an int raised by one and larger sizes. Returns the accepted calls."""
        calls = sweeps.one_higher(self.draft(base.arguments), position)
        batch = (base._replace(arguments=call) for call in calls)
        trials = self.run(probe for probe in batch if self._is_worth_running(probe, tuning.LARGE))
        return [probe for probe, outcome in trials if outcome.ok]

    def _try_rank_pairs(self) -> None:
        """Runs the pairs of ranks that no accepted call has had.

        Without them, a rule may branch on the rank of the wrong tensor.
        """
        seed, accepted = self.seeds[0], [probe.arguments for probe in self._plain()]
        calls = dict.fromkeys(sweeps.each_rank_pair(self.draft(seed.arguments), accepted))
        batch = (seed._replace(arguments=call) for call in calls)
        self.run([p for p in batch if self._is_worth_running(p, self._limit)][:_RANK_PAIRS])

    def _plain(self) -> list[Probe]:
        """Returns the small accepted calls that have the observed dtypes and layouts."""
        return [probe for members in self._pools[0].values() for probe in members]

    def _try_misaligned(self) -> None:
        """Adds 1 to each size whose accepted values are all multiples of something.

        Other probes keep such a size aligned, so one unlucky rejection would otherwise stand.
        """
        accepted = self._plain()
        for slot in [slot for slot, step in self._steps.items() if step > 1]:
            drafts = ((probe, self.draft(probe.arguments).slots) for probe in accepted)
            by_value = {slots[slot]: probe for probe, slots in drafts if slot in slots}
            self.run(
                probe._replace(arguments=with_slots(probe.arguments, {slot: value + 1}))
                for value, probe in sorted(by_value.items())[: tuning.MISALIGNED]
            )

    def _try_each_tensor(self, count: int) -> None:
        """Tries each tensor argument in other layouts, ranks and dtypes, in up to `count` probes.

        Each starts from a call in which that tensor has no size below 2.
        """
        owners: dict[int, Probe] = {}
        for probe in (*self.seeds, *self._plain()):
            for (position, _), tensor in self.draft(probe.arguments).tensors.items():
                if min(tensor.shape, default=0) > 1:
                    owners.setdefault(position, probe)
        batch = dict.fromkeys(
            probe._replace(arguments=arguments)
            for position, probe in owners.items()
            for arguments in sweeps.each_form(self.draft(probe.arguments), position)
        )
        self.run([probe for probe in batch if self._is_worth_running(probe, self._limit)][:count])

    def _bases(self, count: int = _BASES) -> list[Probe]:
        """Returns up to `count` small calls to start from: one per observed outline, then other
        flags.

        Calls with no size below 2 are preferred.
        """
        seeded = [_outline(seed.arguments) for seed in self.seeds]
        ranks = _ranks(self.seeds[0].arguments)
        pool = self._pools[0]
        others = [o for o, members in pool.items() if _ranks(members[0].arguments) == ranks]
        # First one outline for each setting of the flags.
        firsts = {o[: len(self._types)]: o for o in reversed([*seeded, *others])}
        others.sort(key=lambda outline: outline not in firsts.values())
        outlines = [o for o in dict.fromkeys([*seeded, *others]) if o in pool]
        smallest = [min(pool[outline], key=_smallness) for outline in outlines[:count]]
        return smallest or self.seeds[:1]

    def _climb(self, count: int) -> None:
        """Takes each size and int, alone, far past its observed values, to find blocks and caps."""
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
                for group in (group for group in groups if misses[group] < _MAX_MISSES):
                    probe = base._replace(arguments=draft.sized(group, draft.rounded(group, rung)))
                    if self._is_worth_running(probe, max(tuning.LARGE, self._limit)):
                        batch[probe] = group
                for probe, outcome in self.run(batch):
                    too_large = probes.elements(outcome.results) > tuning.LARGE_RESULT
                    misses[batch[probe]] += _MAX_MISSES if too_large else not outcome.ok
                    if outcome.ok:
                        self._growing[batch[probe]] = None
                    if outcome.status is Status.HUNG:
                        top = rung // _HANG_BACKOFF
        # The data may decide a size only under some flags.
        self.refill(self._bases(_REFILLED_BASES))


def _smallness(probe: Probe) -> tuple[int, int]:
    """Returns a sort key that puts small calls first, but those with a size below 2 last."""
    sizes = [size for t in probes.tensors(probe.arguments).values() for size in t.shape]
    return sum(size < 2 for size in sizes), probes.elements(probe.arguments)


def _cost(arguments: Arguments) -> int:
    """Returns the cost of a call, in elements.

    Large data is left as zeros, but indices are made up.
    """
    tensors = probes.tensors(arguments).values()
    return sum(
        t.numel * (tuning.INDEX_COST if t.dtype in ("int32", "int64") else 1) for t in tensors
    )


def _values_for(draft: Draft, group: Sequence[Slot], numbers: Sequence[int]) -> list[int]:
    """Returns the values of `group` that put it, or its tensor's numel, near one of `numbers`."""
    owner, size = draft.tensors.get(group[0][:2]), draft.slots[group[0]]
    rest = owner.numel // size if owner and size and group[0].dim >= 0 else 0
    counts = (n // rest + more for n in numbers if n > tuning.SMALL and rest for more in (0, 1))
    alone = (n for n in numbers if owner or n <= tuning.LADDERS[0][-1])
    return sorted({m for n in (*alone, *counts) for m in (n, draft.rounded(group, n))})


def _ranks(arguments: Arguments) -> list[int]:
    """Returns the rank of the first tensor argument, as a list that is empty if there is none."""
    return [value.ndim for value in arguments if type(value) is TensorMeta][:1]


def _outline(arguments: Arguments) -> tuple[Any, ...]:
    """Returns what decides a kernel's path: ranks, lengths, flags, modes and absent values."""
    flags = (v if type(v) in (bool, str) else v is None for v in arguments)
    counted = (v.shape if type(v) is TensorMeta else v for v in arguments)
    return (*flags, *(len(v) for v in counted if type(v) is tuple))
