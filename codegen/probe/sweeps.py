"""Changes to a call that are all tried once, so that the domain does not depend on luck."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from codegen.evidence.names import INDEXES, meaning_of
from codegen.evidence.probes import Arguments, reshaped, with_leaves, with_slots
from codegen.evidence.probes import tensors as tensors_of
from codegen.probe.draft import Draft
from codegen.probe.mutations import PROBED_DTYPES, any_value
from codegen.probe.tuning import OPEN_LENGTH, OPEN_RANK
from codegen.spec.metadata import TensorMeta, dense_strides

#: The values that each int takes: the usual dims, modes and block sizes.
_INTS = (*range(-2, 9), 16, 32, 64)
#: The values that each float takes, so that none is left at its observed one for want of a try.
_FLOATS = (0.25, 2.0)
#: Arguments whose subsets change dtype, and mixes of `()` and `(1,)`. Both grow exponentially.
_MAX_RETYPED, _MAX_SCALAR_MIXES = 5, 8
#: Tensors that an absent one is modelled on, and list items that are emptied. Each change may take
#: a whole repair.
_MAX_MODELS, _MAX_EMPTIED = 3, 3
#: How many of the largest sizes grow with an int: those of a signal, an image or a volume.
_SPATIAL_RANKS = (1, 2, 3)
#: The factors by which they grow.
_STRETCHES = (2, 3, 7)
#: The first tensors, whose dtypes are mixed and whose subsets become 0-dim. Both grow quickly.
_MAX_PROMOTED = 4
#: A dtype for one tensor, and one for the rest. They vary, or one dtype would seem to be the cause.
_MIXES = (
    ("float32", "float16"),
    ("bfloat16", "float32"),
    ("int64", "bfloat16"),
    ("float64", "int64"),
)
#: A call with every size at this value passes any check that two sizes are equal.
_EVEN_SIZE = 3


def each_value(draft: Draft, defaults: Sequence[Any]) -> Iterator[Arguments]:
    """Yields the call with each default, None, dtype and small number in turn."""
    for at, (type, default) in enumerate(zip(draft.types, defaults)):
        if at not in draft.frozen:
            is_plain = isinstance(default, (int, float)) and type.base in ("int", "float", "bool")
            if is_plain and type.kind != "list":
                yield draft.set(at, default)
            if type.kind == "optional":
                yield draft.set(at, None)
    yield from (draft.set(at, x) for at in draft.of_type("float") for x in _FLOATS)
    # Another dtype may have no use for the scales, offsets and bounds of this one.
    neutral = {
        (at, -1): None if draft.types[at].kind == "optional" else 1.0 if kind == "float" else 0
        for kind in ("float", "int")
        for at in draft.of_type(kind)
    }
    for call, at in itertools.product(({}, neutral), draft.of_type("dtype")):
        yield from (with_leaves(draft.arguments, {**call, (at, -1): d}) for d in PROBED_DTYPES)
    tensors = draft.tensors
    alike = [[at for at in tensors if tensors[at].dtype == t.dtype] for t in tensors.values()]
    for group, dtype in itertools.product([*alike, *([at] for at in tensors)], PROBED_DTYPES):
        yield _retyped(draft, dict.fromkeys(group, dtype))
    yield from (draft.set(i, n) for i in draft.of_type("int") for n in _INTS)
    # Some of the index tensors, or of the float ones, may have to share their dtype.
    for old, new in (("int32", "int64"), ("int64", "int32"), ("float32", "float16")):
        positions = sorted({at[0] for at, t in tensors.items() if t.dtype == old})[:_MAX_RETYPED]
        for chosen in (c for n in (2, 3, 4) for c in itertools.combinations(positions, n)):
            changed = {at: t._replace(dtype=new) for at, t in tensors.items() if at[0] in chosen}
            yield with_leaves(draft.arguments, changed)


def each_change(draft: Draft) -> Iterator[Arguments]:
    """Yields changes to flags, optionals, lists and empty sizes that may need a second change."""
    arguments, values = draft.arguments, sorted(set(draft.slots.values()) - {0})
    yield from (draft.set(at, not arguments[at]) for at in draft.of_type("bool"))
    for at, type in enumerate(draft.types):
        if arguments[at] is None and type.kind == "optional" and at not in draft.frozen:
            like = _likely_tensors(draft, at) if str(type) == "Tensor?" else []
            yield from (draft.set(at, v) for v in like or [any_value(draft, type, None)])
    for old, new in itertools.permutations(draft.of_type("Tensor"), 2):
        if str(draft.types[old]) == "Tensor?" and arguments[old] and arguments[new] is None:
            yield with_leaves(arguments, {(old, -1): None, (new, -1): arguments[old]})
    lists = [at for at in draft.of_type("Tensor[]", "int[]") if arguments[at]]
    for chosen in ([at for at in lists if len(arguments[at]) == len(arguments[i])] for i in lists):
        yield with_leaves(
            arguments, {(at, -1): (*arguments[at], arguments[at][-1]) for at in chosen}
        )
        if str(draft.types[chosen[0]]) == "Tensor[]":
            for group, count in itertools.product((chosen, chosen[:1]), (1, 5)):
                yield with_leaves(
                    arguments, {(at, -1): (arguments[at] * 5)[:count] for at in group}
                )
    for position in sorted({slot.argument for slot in draft.sizes if not draft.slots[slot]}):
        empty = [s for s in draft.sizes if s.argument == position and not draft.slots[s]]
        for other in {slot.argument for slot in draft.sizes}:
            yield with_slots(
                arguments, {s: draft.slots.get(s._replace(argument=other), 0) for s in empty}
            )
        yield from (with_slots(arguments, {empty[0]: value}) for value in values[-2:])
    for item in sorted({slot.item for slot in draft.sizes if slot.item >= 0})[:_MAX_EMPTIED]:
        firsts = [slot for slot in draft.sizes if slot.item == item and slot.dim == 0]
        yield from (with_slots(arguments, dict.fromkeys(g, 0)) for g in (firsts, *zip(firsts)))


def _likely_tensors(draft: Draft, position: int) -> list[TensorMeta]:
    """Returns tensors for an absent optional: like the largest ones, or indices by its name."""
    largest = sorted(draft.tensors.values(), key=lambda tensor: -tensor.numel)[:_MAX_MODELS]
    if meaning_of(draft.names[position]) in INDEXES:
        shapes = ((t, t.shape[:rank]) for t in largest[:1] for rank in (1, 2, t.ndim))
        return [reshaped(t._replace(dtype="int64"), shape) for t, shape in shapes]
    return [t._replace(dtype=dtype) for t in largest for dtype in ("float32", t.dtype)]


def each_rank(draft: Draft) -> Iterator[Arguments]:
    """Yields the call with a dim repeated or dropped, in the widest tensors and the int lists."""
    widest = {at: t for at, t in draft.tensors.items() if t.ndim == draft.rank}
    lists = [at for at in draft.of_type("int[]") if len(draft.arguments[at] or ()) > 1]
    edits: list[Callable[[tuple[int, ...]], tuple[int, ...]]] = [lambda s: s[:-1], lambda s: s[1:]]
    for count in range(1, OPEN_RANK - draft.rank + 1):
        edits.append(functools.partial(lambda n, s: s + s[-1:] * n, count))
        edits.append(functools.partial(lambda n, s: s[:1] * n + s, count))
    for edit in edits if lists else ():
        changes: dict[tuple[int, int], Any] = {(at, -1): edit(draft.arguments[at]) for at in lists}
        changes |= {at: reshaped(t, edit(t.shape)) for at, t in widest.items()}
        yield with_leaves(draft.arguments, changes)


def each_length(draft: Draft) -> Iterator[Arguments]:
    """Yields the call with each int list at other lengths.

    A size that was a multiple of the list's sum stays one.
    """
    for at in draft.of_type("int[]"):
        items = draft.arguments[at] or ()
        total = sum(items)
        tied = [slot for slot in draft.sizes if total > 1 and not draft.slots[slot] % total]
        for slot, length in itertools.product(tied[:2], range(1, OPEN_LENGTH + 2)):
            changed = (items * length)[:length]
            size = draft.slots[slot] // total * sum(changed)
            yield with_slots(draft.set(at, changed), {slot: size})


def channels_last(draft: Draft) -> Iterator[Arguments]:
    """Yields the call with its widest tensors as channels-last images and volumes.

    They change together, because kernels take that path only if all of them have the layout.
    """
    for rank in range(max(draft.rank, 4), OPEN_RANK + 1):
        changes = {}
        for at, tensor in draft.tensors.items():
            if tensor.ndim == draft.rank:
                shape = (*tensor.shape, 2, 3, 2, 3, 2)[:rank]
                strides = dense_strides(shape, (0, *range(2, rank), 1))
                changes[at] = tensor._replace(shape=shape, strides=strides)
        yield with_leaves(draft.arguments, changes)


def each_pair(draft: Draft) -> Iterator[Arguments]:
    """Yields each small int at each dim, with each flag flipped and each optional toggled.

    One argument may decide what the other means.
    """
    others = [draft.set(at, not draft.arguments[at]) for at in draft.of_type("bool")]
    for at, type in enumerate(draft.types):
        if type.kind == "optional" and at not in draft.frozen:
            is_absent = draft.arguments[at] is None
            others.append(draft.set(at, any_value(draft, type, None) if is_absent else None))
    for other, at in itertools.product((draft.arguments, *others), draft.of_type("int")):
        if other[at] is not None and abs(other[at]) <= draft.rank:
            # Where all sizes are equal, whatever must match along one dim does along any other.
            even = with_slots(other, dict.fromkeys(draft.at(other).sizes, _EVEN_SIZE))
            for call, n in itertools.product((other, even), range(-draft.rank, draft.rank)):
                yield with_leaves(call, {(at, -1): n})


def each_rank_pair(draft: Draft, accepted: Sequence[Arguments]) -> Iterator[Arguments]:
    """Yields calls in which two tensors have ranks that were each `accepted`, but never together."""
    calls = [tensors_of(call) for call in accepted]
    even = draft.at(with_slots(draft.arguments, dict.fromkeys(draft.sizes, _EVEN_SIZE)))

    def at_rank(place: tuple[int, int], rank: int) -> TensorMeta:
        return reshaped(even.tensors[place], (_EVEN_SIZE,) * rank)

    for a, b in itertools.combinations(even.tensors, 2):
        together = {(call[a].ndim, call[b].ndim) for call in calls if a in call and b in call}
        ranks_of_a = sorted({rank for rank, _ in together})
        ranks_of_b = sorted({rank for _, rank in together})
        for rank_a, rank_b in itertools.product(ranks_of_a, ranks_of_b):
            if (rank_a, rank_b) not in together:
                yield with_leaves(even.arguments, {a: at_rank(a, rank_a), b: at_rank(b, rank_b)})


def each_dtype_pair(draft: Draft, accepted: Sequence[Arguments]) -> Iterator[Arguments]:
    """Yields calls in which two tensors have dtypes that were each `accepted`, but never together.

    Tensors that always had the same dtype count as one.
    """
    places = list(draft.tensors)[:_MAX_PROMOTED]
    calls = [call for call in map(tensors_of, accepted) if set(places) <= call.keys()]
    # The tensors, grouped by the dtype that they had in each call.
    groups: dict[tuple[str, ...], list[tuple[int, int]]] = {}
    for place in places:
        groups.setdefault(tuple(call[place].dtype for call in calls), []).append(place)
    for (seen_a, group_a), (seen_b, group_b) in itertools.combinations(groups.items(), 2):
        together = set(zip(seen_a, seen_b))
        dtypes_of_a = [dtype for dtype in PROBED_DTYPES if dtype in seen_a]
        dtypes_of_b = [dtype for dtype in PROBED_DTYPES if dtype in seen_b]
        for a, b in itertools.product(dtypes_of_a, dtypes_of_b):
            if (a, b) not in together:
                yield _retyped(draft, dict.fromkeys(group_a, a) | dict.fromkeys(group_b, b))


def each_scalar(draft: Draft) -> Iterator[Arguments]:
    """Yields the call with each subset of its first few tensors as 0-dim tensors."""
    places = list(draft.tensors)[:_MAX_PROMOTED]
    for count in range(1, len(places) + 1):
        for chosen in itertools.combinations(places, count):
            scalars = {at: reshaped(draft.tensors[at], ()) for at in chosen}
            yield with_leaves(draft.arguments, scalars)


def each_mix(draft: Draft) -> Iterator[Arguments]:
    """Yields the call with one tensor in a dtype of another width or category than the rest."""
    places = list(draft.tensors)[:_MAX_PROMOTED]
    for place, (own, others) in itertools.product(places, _MIXES):
        yield _retyped(draft, dict.fromkeys(places, others) | {place: own})


def _retyped(draft: Draft, dtypes: Mapping[tuple[int, int], str]) -> Arguments:
    """Returns the call with the tensor at each place of `dtypes` in that dtype."""
    changed = {at: draft.tensors[at]._replace(dtype=dtype) for at, dtype in dtypes.items()}
    return with_leaves(draft.arguments, changed)


def one_higher(draft: Draft, position: int) -> Iterator[Arguments]:
    """Yields the call with an int raised by one, and its largest sizes stretched to make room."""
    higher = draft.set(position, draft.arguments[position] + 1)
    largest = sorted(draft.sizes, key=lambda slot: -draft.slots[slot])
    for count, by in itertools.product(_SPATIAL_RANKS, _STRETCHES):
        yield with_slots(higher, {slot: draft.slots[slot] * by for slot in largest[:count]})


def each_form(draft: Draft, position: int) -> Iterator[Arguments]:
    """Yields the call with one argument strided, empty, at other ranks and in other dtypes."""
    return (with_leaves(draft.arguments, change) for change in _forms(draft, position))


def _forms(draft: Draft, position: int) -> Iterator[dict[tuple[int, int], Any]]:
    tensors = draft.tensors
    mine = {at: t for at, t in tensors.items() if at[0] == position}
    yield {at: t._replace(strides=tuple(2 * step for step in t.strides)) for at, t in mine.items()}
    yield {
        at: t._replace(strides=dense_strides(t.shape, range(t.ndim)[::-1]))
        for at, t in mine.items()
    }
    yield {
        at: t._replace(strides=dense_strides((*t.shape[:-1], t.shape[-1] + 3)))
        for at, t in mine.items()
        if t.shape
    }
    yield {at: reshaped(t, (t.numel,)) for at, t in mine.items()}
    yield {at: reshaped(t, (0, *t.shape[1:])) for at, t in mine.items()}
    # Scales and offsets are often one per row, and then hide no size of the first tensor.
    for group in (mine, dict([*tensors.items()][1:])):
        yield {at: reshaped(t, (*t.shape[:-1], 1)) for at, t in group.items()}
    yield from ({at: t._replace(dtype=d) for at, t in mine.items()} for d in PROBED_DTYPES)
    more = range(1, max(OPEN_RANK - min(t.ndim for t in mine.values()), 1) + 1)
    for group, ones in itertools.product((mine, tensors), ((1,) * n for n in more)):
        yield {at: reshaped(t, (*ones, *t.shape)) for at, t in group.items()}
        yield {at: reshaped(t, (*t.shape, *ones)) for at, t in group.items()}
    for shapes in itertools.islice(
        itertools.product(((), (1,)), repeat=len(tensors)), _MAX_SCALAR_MIXES
    ):
        least = {at: reshaped(t, shape) for (at, t), shape in zip(tensors.items(), shapes)}
        yield from (least, least | {(i, -1): 0 for i in draft.of_type("int")})
    like = next(iter(mine.values())).dtype
    alike = {at: t for at, t in tensors.items() if t.dtype == like}
    yield from ({at: t._replace(dtype=d) for at, t in alike.items()} for d in PROBED_DTYPES)
