"""Makes and runs probes: a seeded walk out from the observed calls. `phases.py` directs it."""

import itertools
import math
import random
import statistics
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from codegen.evidence import probes
from codegen.evidence.log import ProbeLog
from codegen.evidence.probes import Arguments, Fill, Outcome, Probe, Slot, Status, Trial, with_slots
from codegen.probe import growth, tuning
from codegen.probe.crashes import Crashes
from codegen.probe.draft import Draft, Family, Inapplicable, Relation
from codegen.probe.mutations import MUTATIONS
from codegen.probe.pace import Pace
from codegen.probe.pool import Pool
from codegen.spec import types
from codegen.spec.schema import Schema

#: A string that no kernel knows. The error message for it often lists the valid ones.
NONSENSE = "fakegen"

#: Strings that are tried for any `str` argument.
COMMON_MODES = ("none", "sum", "mean", "max", "min", "add", "mul")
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
#: Kinds of call that growing starts from: more than other phases take, to cover more flags.
_GROWN_BASES = 8
#: Ints grow only in calls below this volume, because a large int can multiply a result's size.
_GROWN_INTS_BELOW = 2**16
#: A call whose results exceed the limit on arguments this many times is too costly to mutate.
_MAX_RESULT_RATIO = 20
#: Mutations drawn for one parent, since some do not apply to its arguments.
_MUTATION_TRIES = 6
#: How often a mutation keeps the known relations between sizes. The rest test them.
_KEEP_RELATIONS_CHANCE = 0.9
#: A probe may be this many times the call or volume that it starts from, so that sizes can grow.
HEADROOM = 4
#: A grown call is up to this many times its volume, so that such calls differ in size.
_VOLUME_JITTER = 1.5
#: Elements of a result that are charged as one of an argument, since results need no filling.
_RESULT_DISCOUNT = 4


class Explorer:
    """Chooses the probes of one op, and runs them through its log.

    The arguments at the `frozen` positions keep their observed values.
    """

    def __init__(self, schema: Schema, log: ProbeLog, frozen: Collection[int] = ()) -> None:
        self.log, self._frozen, self.rng = log, frozenset(frozen), random.Random(0)
        self._types = [types.from_schema(argument.type) for argument in schema.arguments]
        self._mutations, self._weights = list(MUTATIONS), list(MUTATIONS.values())
        self._names, self.families = schema.rule_names, list[Family]()
        self.steps: dict[Slot, int] = {}
        self.pool = Pool()
        self.crashes, self.pace, self.relations = Crashes(), Pace(), list[Relation]()
        #: Whether the kernel's process is running, and the least volume at which a grown call hung.
        self._is_warm, self._hung_at = True, math.inf
        #: The groups of slots that may be large, and the elements of the largest call that may be run.
        self.growing, self._room = dict[Family, None](), 2 * tuning.LARGEST
        #: The most elements that an ordinary probe may have.
        self.limit = max(probes.elements(probe.arguments) for probe in log.observed)
        self._originals = {probe.origin: probe.arguments for probe in reversed(log.observed)}
        #: The observed calls, made small once probing has begun.
        self.seeds = list(log.observed)
        self.defaults = defaults = tuple(argument.default for argument in schema.arguments)
        self.words = [
            value
            for arguments in (*(probe.arguments for probe in log.observed), defaults)
            for value, type in zip(arguments, self._types)
            if type.base == "str" and isinstance(value, str)
        ]
        for trial in log.outcomes.items():
            self._note(*trial)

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
            for base in self.pool.bases(self.seeds)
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
                parent = self.rng.choice(near) if near else self.pool.parent(self.seeds, self.rng)
                if self.rng.random() < _REFILL_CHANCE:
                    fill = Fill(self.rng.randrange(1, Fill.PADDED))
                    child, index = parent._replace(fill=fill), -1
                else:
                    child, index = self._mutated(parent)
                room = max(self.limit, probes.elements(parent.arguments) if near else 0)
                if self.is_worth_running(child, room) and not self._proves_nothing(child, parent):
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
        bases = (*self.pool.bases(self.seeds), *self.rng.sample(near, min(len(near), _NEAR_BASES)))
        changes = [
            (base, draft, group, value)
            for base in bases
            for draft in self._evened(base)
            for group in self.groups(draft.arguments)
            for value in _values_for(draft, group, wanted)
        ]
        batch, is_affordable = dict[Probe, None](), self._allowance()
        for base, draft, group, value in self.rng.sample(
            changes, min(len(changes), _CHANGES_PER_PROBE * count)
        ):
            probe = base._replace(arguments=draft.sized(group, value))
            room = min(max(tuning.LARGE, 2 * wanted[-1]), self._room)
            if len(batch) < count and self.is_worth_running(probe, room):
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
        bases = itertools.cycle(self.pool.bases(self.seeds, _GROWN_BASES))
        for volume, count in tuning.VOLUMES.items() if self.growing and self.log.is_open else ():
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
            size, groups = int(volume * self.rng.uniform(1, _VOLUME_JITTER)), list(self.growing)
            call = growth.grown(
                self.draft(base.arguments), groups, size, volume < _GROWN_INTS_BELOW
            )
            probe, room = base._replace(arguments=call), min(
                HEADROOM * volume + self.limit, self._room
            )
            is_cheap = _cost(call) <= 2 * tuning.LARGEST and self.is_worth_running(probe, room)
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
            run = self.run if at else self.run_all
            run([base._replace(fill=Fill(fill)) for fill in range(1, Fill.PADDED)])

    def run(self, batch: Iterable[Probe]) -> list[Trial]:
        """Runs the probes that are new, or for a slow kernel a share of them.

        Returns the trials.
        """
        fresh = [probe for probe in dict.fromkeys(batch) if probe not in self.log.outcomes]
        return self.run_all(self.pace.thinned(fresh))

    def run_all(self, batch: Sequence[Probe]) -> list[Trial]:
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
            is_small = all(probes.elements(probe.arguments) <= self.limit for probe, _ in trials)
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
        if outcome.status is Status.HUNG and size > max(self.limit, tuning.SMALL):
            self._room = min(self._room, max(size // 2, tuning.LARGE))
        self.crashes.note(probe, outcome)
        if not outcome.ok:
            return
        arguments = probe.arguments
        for slot, value in probes.slots(arguments).items():
            self.steps[slot] = math.gcd(self.steps.get(slot, 0), value)
        is_cheap = probes.elements(outcome.results) <= _MAX_RESULT_RATIO * self.limit
        if probe.fill is Fill.OBSERVED and size <= self.limit and is_cheap:
            self.pool.add(probe, self._originals[probe.origin])

    def is_worth_running(self, probe: Probe, room: int) -> bool:
        """Whether a probe is new, has at most `room` elements, and is not likely to crash."""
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

    def draft(self, arguments: Arguments) -> Draft:
        """Returns a draft of `arguments`, with all that has been learned about the op."""
        known = (self._frozen, self.steps, self.words, self._names, self.families)
        return Draft(arguments, self.rng, self._types, *known, self.relations)

    def _mutated(self, parent: Probe) -> tuple[Probe, int]:
        """Returns a mutation of `parent` and its index in MUTATIONS; `parent` and -1 if none
        applies.
        """
        draft = self.draft(parent.arguments)
        for index in self.rng.choices(range(len(MUTATIONS)), self._weights, k=_MUTATION_TRIES):
            try:
                changed = self._mutations[index](draft)
                is_kept = draft.relations and self.rng.random() < _KEEP_RELATIONS_CHANCE
                return Probe(draft.related(changed) if is_kept else changed, parent.origin), index
            except Inapplicable:
                continue
        return parent, -1

    def groups(self, arguments: Arguments) -> list[tuple[Slot, ...]]:
        """Returns the groups of slots to change: each alone, and with those equal to it."""
        draft = self.draft(arguments)
        slots, groups = draft.slots, draft.families
        for slot, value in slots.items():
            same = tuple(s for s, v in slots.items() if v == value)
            groups += [(slot,), tuple(s for s in same if s.dim >= 0), same]
            groups.append(tuple(s for s in same if s.dim == slot.dim and s.dim >= 0))
        return [group for group in dict.fromkeys(groups) if group]

    def try_words(self, words: Sequence[str], positions: Sequence[int] = ()) -> None:
        """Tries each word for each string argument, and keeps those that are accepted."""
        seed = self.seeds[0]
        draft = self.draft(seed.arguments)
        for position in positions or draft.of_type("str"):
            trials = self.run(Probe(draft.set(position, word), seed.origin) for word in words)
            self.words += (probe.arguments[position] for probe, outcome in trials if outcome.ok)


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
