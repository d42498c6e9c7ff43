"""The phases of a search, in their order. Each looks for one kind of behaviour in the kernel."""

import itertools
import math
import re
from collections.abc import Iterable, Sequence

from codegen.evidence import probes
from codegen.evidence.probes import Arguments, Outcome, Probe, Status, with_slots
from codegen.probe import coupling, sweeps, tuning
from codegen.probe.explorer import COMMON_MODES, HEADROOM, NONSENSE, Explorer
from codegen.probe.pool import smallness
from codegen.probe.relations import relations

#: The observed calls that get every fill and the channels-last layouts. Each costs several probes.
_SWEPT_SEEDS = 3
#: A call with this many elements, or a size of this value, is cheap enough to leave as it is.
_SHRUNK_ELEMENTS, _SHRUNK_SIZE = 400, 4
#: Rounds of shrinking per seed, and the calls tried in each, smallest first. They bound its cost.
_SHRINK_ROUNDS, _SHRINK_TRIES = 16, 40
#: What sizes are divided by. Powers of two are the likeliest to keep a size aligned.
_SHRINK_DIVISORS = (2, 8, 64)
#: Coupling breaks ties between sizes on purpose, so it gets only a part of the crashes allowed.
_COUPLING_CRASH_DIVISOR = 4
#: Words of an error message that are tried as a string argument. Each costs a probe.
_MESSAGE_WORDS = 40
#: Rejections after which a size climbs no higher. A single one may be bad luck.
_MAX_MISSES = 2
#: After a hang, sizes stay this many times below the one that hung, since each hang is costly.
_HANG_BACKOFF = 4
#: Shrinking stops at this size, clear of 0 and 1, which kernels treat specially.
_MIN_SHRUNK_SIZE = 3
#: The program's own call is probed only if it is this many times below `tuning.LARGE`, because it
#: is run once for each rejected value.
_UNSHRUNK_DIVISOR = 8
#: An int is raised step by step up to this. By then its formula has shown, or the call is too large.
_RAISED_INT = 8
#: Calls for pairs of ranks. Their number grows with the square of the arguments.
_RANK_PAIRS = 16
#: Calls with a new pair of dtypes: enough for every pair of two tensors.
_DTYPE_PAIRS = 144
#: Kinds of call that are refilled at the end, since the data may count only under some flags.
_REFILLED_BASES = 12
#: The share of the budget for `_try_each_tensor` is enough for this many tensors.
_TENSORS_PER_SHARE = 4


def explore(explorer: Explorer, total: int) -> None:
    """Runs each phase of the search, until the log has about `total` trials."""
    budget = total - len(explorer.log.outcomes)
    if budget <= 0 or not explorer.log.is_open:
        return
    _shrink(explorer)
    _couple(explorer, budget // tuning.COUPLING_DIVISOR)
    explorer.refill(explorer.seeds[:_SWEPT_SEEDS])
    _try_each_value(explorer, budget // tuning.VALUES_DIVISOR)
    explorer.walk(budget // tuning.WALK_DIVISOR)
    _try_each_tensor(explorer, budget // tuning.TENSORS_DIVISOR)
    _climb(explorer, budget // tuning.CLIMB_DIVISOR)
    _try_misaligned(explorer)
    # A check gets its large calls here. `infer` asks for more once it has read the kernel.
    if total <= tuning.CHECK_BUDGET:
        explorer.grow(budget * 4 / 3 / tuning.BUDGET, tuning.LARGEST_CHECK)
    explorer.walk(total - len(explorer.log.outcomes))
    _raise_ints(explorer)
    _try_rank_pairs(explorer)
    _try_mixed_scalars(explorer)
    # Only inference needs these sweeps, and only its budget is above a check's.
    if total > tuning.CHECK_BUDGET:
        _try_dtype_pairs(explorer)
        _try_ones(explorer)


def _shrink(explorer: Explorer) -> None:
    """Replaces each seed by a small accepted call, so that every later probe is cheap."""
    for index, seed in enumerate(explorer.seeds):
        for _ in range(_SHRINK_ROUNDS):
            if probes.elements(seed.arguments) <= _SHRUNK_ELEMENTS:
                break
            slots = explorer.draft(seed.arguments).slots
            groups = [g for g in explorer.groups(seed.arguments) if slots[g[0]] > _SHRUNK_SIZE]
            ties = [
                tuple(s for s in slots if slots[s] == v)
                for v in set(slots.values())
                if v > _SHRUNK_SIZE
            ]
            groups += [a + b for a, b in itertools.combinations(ties, 2)] + [sum(ties, ())]
            options = []
            for group, by in itertools.product(groups, _SHRINK_DIVISORS):
                least = 1 if group in explorer.families else _MIN_SHRUNK_SIZE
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
            found = next((p for p in candidates if _accepts(explorer, p)), None)
            if found is None:
                break
            seed = found
        explorer.seeds[index] = seed
    smallest = min(probes.elements(s.arguments) for s in explorer.seeds)
    explorer.limit = max(tuning.SMALL, HEADROOM * smallest)
    explorer.pool.keep_within(explorer.limit)


def _couple(explorer: Explorer, count: int) -> None:
    """Looks for what must change together, in about `count` probes."""
    seed, end = explorer.seeds[0], len(explorer.log.outcomes) + count
    draft, room = explorer.draft(seed.arguments), max(tuning.LARGE, HEADROOM * explorer.limit)

    def run(calls: Sequence[Arguments]) -> list[tuple[Arguments, Outcome]]:
        batch = [Probe(arguments, seed.origin) for arguments in calls]
        if (
            len(explorer.log.outcomes) < end
            and explorer.crashes.count < tuning.WARY_CRASHES // _COUPLING_CRASH_DIVISOR
        ):
            explorer.run(probe for probe in batch if explorer.is_worth_running(probe, room))
        return [
            (p.arguments, explorer.log.outcomes[p]) for p in batch if p in explorer.log.outcomes
        ]

    changes = list(dict.fromkeys(sweeps.each_change(draft)))
    run([*changes, *sweeps.each_rank(draft), *sweeps.each_length(draft)])
    for each in explorer.seeds[:_SWEPT_SEEDS]:
        images = sweeps.channels_last(explorer.draft(each.arguments))
        explorer.run(each._replace(arguments=arguments) for arguments in images)
    explorer.families = [*dict.fromkeys((*explorer.families, *coupling.families(draft, run)))]
    if not explorer.relations:
        explorer.relations += relations(draft, [p.arguments for p in explorer.log.observed], run)
    for changed in changes:
        coupling.completed(draft, changed, run)
    if explorer.families:
        _shrink(explorer)


def _accepts(explorer: Explorer, probe: Probe) -> bool:
    explorer.run_all([] if explorer.crashes.is_fatal(probe) else [probe])
    return probe in explorer.log.outcomes and explorer.log.outcomes[probe].ok


def _try_each_value(explorer: Explorer, count: int) -> None:
    """Sweeps the values of each string, flag, dtype and small int, in about `count` probes.

    The strings come from the kernel's error message for one that it does not know.
    """
    seed = explorer.seeds[0]
    draft = explorer.draft(seed.arguments)
    for at in draft.of_type("str"):
        # A kernel that takes any string gives no sign of which ones it knows.
        for _, outcome in explorer.run_all([Probe(draft.set(at, NONSENSE), seed.origin)]):
            listed = re.findall(r"[A-Za-z_][\w-]*", outcome.message)[:_MESSAGE_WORDS]
            if not outcome.ok:
                explorer.try_words((*listed, *explorer.words, *COMMON_MODES), [at])
    pairs = list(dict.fromkeys(sweeps.each_pair(draft)))
    pairs = explorer.rng.sample(pairs, min(len(pairs), count // 2))
    explorer.run(Probe(arguments, seed.origin) for arguments in pairs)
    values = (Probe(each, seed.origin) for each in sweeps.each_value(draft, explorer.defaults))
    trials = explorer.run(
        [p for p in dict.fromkeys(values) if p not in explorer.log.outcomes][:count]
    )
    # A dtype or a block may need the round sizes that the program's call had before shrinking.
    whole, others = explorer.log.observed[0], draft.of_type("int", "dtype")
    if probes.elements(whole.arguments) <= tuning.LARGE // _UNSHRUNK_DIVISOR:
        rejected = (p.arguments for p, outcome in trials if outcome.status is Status.REJECTED)
        explorer.run(
            whole._replace(arguments=explorer.draft(whole.arguments).set(at, arguments[at]))
            for arguments in rejected
            for at in others
            if arguments[at] != seed.arguments[at]
        )
    # A sentinel may mean something only under one flag.
    for base in explorer.pool.bases(explorer.seeds)[1:]:
        other = explorer.draft(base.arguments)
        explorer.run(
            base._replace(arguments=other.set(at, n))
            for at in other.of_type("int")
            for n in (-1, 0)
        )


def _raise_ints(explorer: Explorer) -> None:
    """Tries larger sizes for each value of an int that small sizes keep low.

    The levels of a pyramid are such an int: each further one needs a larger image.
    """
    for at in explorer.draft(explorer.seeds[0].arguments).of_type("int"):
        known = [probe for probe in explorer.pool.plain() if probe.arguments[at] is not None]
        if any(probe.arguments[at] >= _RAISED_INT for probe in known):
            continue
        for value in range(1, _RAISED_INT):
            # A formula for the high values must be told apart at each rank.
            smallest: dict[object, Probe] = {}
            for probe in sorted(known, key=smallness):
                if probe.arguments[at] == value:
                    smallest.setdefault(explorer.draft(probe.arguments).rank, probe)
            for base in smallest.values():
                known += _accepted_one_higher(explorer, base, at)


def _accepted_one_higher(explorer: Explorer, base: Probe, position: int) -> list[Probe]:
    """Runs `base` with an int raised by one and larger sizes. Returns the accepted calls."""
    calls = sweeps.one_higher(explorer.draft(base.arguments), position)
    batch = (base._replace(arguments=call) for call in calls)
    trials = explorer.run(
        probe for probe in batch if explorer.is_worth_running(probe, tuning.LARGE)
    )
    return [probe for probe, outcome in trials if outcome.ok]


def _try_rank_pairs(explorer: Explorer) -> None:
    """Runs the pairs of ranks that no accepted call has had.

    Without them, a rule may branch on the rank of the wrong tensor.
    """
    seed, accepted = explorer.seeds[0], [probe.arguments for probe in explorer.pool.plain()]
    calls = dict.fromkeys(sweeps.each_rank_pair(explorer.draft(seed.arguments), accepted))
    explorer.run(_worthwhile(explorer, calls)[:_RANK_PAIRS])


def _try_dtype_pairs(explorer: Explorer) -> None:
    """Runs the pairs of dtypes that no accepted call has had.

    Without them, a case for one tensor's dtype may overlook the other's.
    """
    seed, accepted = explorer.seeds[0], [probe.arguments for probe, _ in explorer.log.accepted]
    calls = list(dict.fromkeys(sweeps.each_dtype_pair(explorer.draft(seed.arguments), accepted)))
    chosen = explorer.rng.sample(calls, min(len(calls), _DTYPE_PAIRS))
    explorer.run(_worthwhile(explorer, chosen))


def _try_ones(explorer: Explorer) -> None:
    """Sets each size to 1 alone, which shows in which directions the kernel broadcasts."""
    arguments = explorer.seeds[0].arguments
    calls = (with_slots(arguments, {slot: 1}) for slot in explorer.draft(arguments).sizes)
    explorer.run(_worthwhile(explorer, calls))


def _try_mixed_scalars(explorer: Explorer) -> None:
    """Runs each accepted mix of dtypes again with 0-dim tensors, if the kernel takes any.

    Torch's type promotion treats those apart: `half[8] * float32[]` is half.
    """
    seed = explorer.seeds[0]
    draft = explorer.draft(seed.arguments)
    plain = (probes.tensors(probe.arguments).values() for probe in explorer.pool.plain())
    takes_scalars = any(tensor.ndim == 0 for tensors in plain for tensor in tensors)
    if len(draft.tensors) < 2 or not takes_scalars:
        return
    mixes = list(sweeps.each_mix(draft))
    explorer.run(_worthwhile(explorer, mixes))
    accepted = dict(explorer.log.accepted)
    valid = (mix for mix in mixes if seed._replace(arguments=mix) in accepted)
    calls = (call for mix in valid for call in sweeps.each_scalar(draft.at(mix)))
    explorer.run(_worthwhile(explorer, calls))


def _worthwhile(explorer: Explorer, calls: Iterable[Arguments]) -> list[Probe]:
    """Returns a probe for each of `calls` that is worth running, with the first seed's data."""
    batch = (explorer.seeds[0]._replace(arguments=call) for call in calls)
    return [probe for probe in batch if explorer.is_worth_running(probe, explorer.limit)]


def _try_misaligned(explorer: Explorer) -> None:
    """Adds 1 to each size whose accepted values are all multiples of something.

    Other probes keep such a size aligned, so one unlucky rejection would otherwise stand.
    """
    accepted = explorer.pool.plain()
    for slot in [slot for slot, step in explorer.steps.items() if step > 1]:
        drafts = ((probe, explorer.draft(probe.arguments).slots) for probe in accepted)
        by_value = {slots[slot]: probe for probe, slots in drafts if slot in slots}
        batch = [
            probe._replace(arguments=with_slots(probe.arguments, {slot: value + 1}))
            for value, probe in sorted(by_value.items())[: tuning.MISALIGNED]
        ]
        # A slow kernel gets so few probes that its sizes are often aligned by chance.
        explorer.run_all(batch[:1])
        explorer.run(batch)


def _try_each_tensor(explorer: Explorer, count: int) -> None:
    """Tries each tensor argument in other layouts, ranks and dtypes.

    A few tensors get `count` probes, and more get more. Each starts from a call in which that
    tensor has no size below 2.
    """
    owners: dict[int, Probe] = {}
    for probe in (*explorer.seeds, *explorer.pool.plain()):
        for (position, _), tensor in explorer.draft(probe.arguments).tensors.items():
            if min(tensor.shape, default=0) > 1:
                owners.setdefault(position, probe)
    batch = dict.fromkeys(
        probe._replace(arguments=arguments)
        for position, probe in owners.items()
        for arguments in sweeps.each_form(explorer.draft(probe.arguments), position)
    )
    worthwhile = [probe for probe in batch if explorer.is_worth_running(probe, explorer.limit)]
    explorer.run(worthwhile[: count * max(len(owners), _TENSORS_PER_SHARE) // _TENSORS_PER_SHARE])


def _climb(explorer: Explorer, count: int) -> None:
    """Takes each size and int, alone, far past its observed values, to find blocks and caps."""
    end, top = len(explorer.log.outcomes) + count, math.inf
    first, *others = explorer.pool.bases(explorer.seeds)
    coarse, fine = tuning.LADDERS
    for base, ladder in ((first, coarse), (first, fine), *((b, fine[1:-1:2]) for b in others)):
        draft, groups = explorer.draft(base.arguments), explorer.groups(base.arguments)
        misses = dict.fromkeys(groups, 0)
        for rung in ladder:
            if rung > top or (ladder is not coarse and len(explorer.log.outcomes) >= end):
                break
            batch = {}
            for group in (group for group in groups if misses[group] < _MAX_MISSES):
                probe = base._replace(arguments=draft.sized(group, draft.rounded(group, rung)))
                if explorer.is_worth_running(probe, max(tuning.LARGE, explorer.limit)):
                    batch[probe] = group
            for probe, outcome in explorer.run(batch):
                too_large = probes.elements(outcome.results) > tuning.LARGE_RESULT
                misses[batch[probe]] += _MAX_MISSES if too_large else not outcome.ok
                if outcome.ok:
                    explorer.growing[batch[probe]] = None
                if outcome.status is Status.HUNG:
                    top = rung // _HANG_BACKOFF
    explorer.refill(explorer.pool.bases(explorer.seeds, _REFILLED_BASES))
