"""Makes a probe's tensors, with values that keep what the observed ones imply."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from codegen.evidence import probes
from codegen.evidence.capture import Call
from codegen.evidence.names import meaning_of
from codegen.evidence.probes import Arguments, Fill, Probe, Slot
from codegen.observe import values
from codegen.spec.dtypes import DTYPES, FLOATING, INTEGRAL
from codegen.spec.metadata import TensorMeta

Array = np.ndarray[Any, Any]

#: Bytes after a written buffer, to see a kernel run past its end.
CANARY, CANARY_BYTE = 4096, 0xA5

#: Elements of an observed tensor that are kept to make values from. Larger ones repeat them.
_SOURCE_ELEMENTS = 1 << 16
#: A tensor with more elements than this repeats its first rows, which takes no other memory.
_TILED = 1 << 21
_NUMERIC = ("float16", "bfloat16", "float32", "float64", "complex64", "complex128", "bool")
#: Floats that were never observed: positive, so that a log, a root or a division is safe.
_UNSEEN_LOW, _UNSEEN_HIGH = 0.1, 1
#: A mask is true for a share of `fill / this`, so that each fill gives another count.
_MASK_STEPS = 7
#: Guessed indices stay below this where no other tensor gives a size.
_GUESSED_BOUND = 3
#: Fill.LARGE and Fill.SPREAD widen the range of unbounded integers by this, to reach new values.
_WIDENING = 3
#: Fill.PADDED sets one id in this many to -1, so that both kinds of id occur.
_PADDING_PERIOD = 3
#: An observed int below this may name a dim, so to change it may change what is indexed.
_DIM_LIMIT = 4
#: Values that a row needs to count as sorted. Fewer floats are too often in order by chance.
_SORTED_INTEGERS, _SORTED_FLOATS = 2, 4
#: Random bytes stay below this, which both int8 and uint8 hold.
_BYTE_LIMIT = 100
#: Fill.LARGE scales floats by this, to pass a threshold that the observed ones stay below.
_LARGE_FACTOR = 100
#: The shares of -1 in Fill.NEGATIVE, and of NaN and inf in Fill.NON_FINITE. The rest are usual.
_MINUS_ONE_SHARE, _NON_FINITE_SHARE = 0.5, 0.3
#: Fill.SPREAD scales this share of floats by this factor, so that a few lie far from the rest.
_OUTLIER_SHARE, _OUTLIER_FACTOR = 0.1, 1e4


@dataclass(frozen=True)
class Role:
    """What an argument's values were in every observed call."""

    is_sorted: bool = False
    starts_at_zero: bool = False
    is_permutation: bool = False
    #: Sizes and ints that all values are below, that the last value is, and that they add up to.
    below: frozenset[Slot] = frozenset()
    ends_at: frozenset[Slot] = frozenset()
    adds_to: frozenset[Slot] = frozenset()
    #: Sizes and ints that the largest value is, each with how far it stays below: 0 or 1.
    peaks_at: frozenset[tuple[Slot, int]] = frozenset()

    def __and__(self, other: Role) -> Role:
        both = Role(*(a & b for a, b in zip(vars(self).values(), vars(other).values())))
        # An index runs along another dim in each call, but is an index in all of them.
        either = self.below | other.below if self.below and other.below else both.below
        return replace(both, below=both.below or either)


class Filler:
    """Makes tensors for probes, from the values of the observed calls.

    `inputs` are the frozen arguments of each of the observed `calls`.
    """

    def __init__(
        self, calls: Sequence[Call], inputs: Sequence[Sequence[Any]], names: Sequence[str]
    ) -> None:
        self._calls, self._meanings = calls, list(map(meaning_of, names))
        self._sources: dict[tuple[int, int, int], Array] = {}
        self._roles: dict[int, Role] = {}
        for origin, (call, given) in enumerate(zip(calls, inputs)):
            for position, item in probes.tensors(call.arguments):
                data = given[position] if item < 0 else given[position][item]
                array = _array_of(values.thawed(data, "cpu"))
                # Only integers have a role that takes all of their values to see.
                array = array if array.dtype == np.int64 else _cropped(array)
                self._sources[origin, position, item] = _cropped(array)
                if array.size:
                    role = _role(array, position, item, call.arguments)
                    self._roles[position] = self._roles.get(position, role) & role

    @np.errstate(all="ignore")
    def tensor(
        self, probe: Probe, position: int, item: int, meta: TensorMeta, padded: bool
    ) -> torch.Tensor:
        """Returns the tensor with `meta` for one argument of a probe, or one item of a list.

        With `padded`, CANARY bytes follow it in its storage.
        """
        # An expanded dim, whose stride is 0, has only one element in memory.
        compact = tuple(n if step else min(n, 1) for n, step in zip(meta.shape, meta.strides))
        dtype = getattr(torch, meta.dtype)
        if not padded and (first := first_rows(meta)) != meta:
            part = self.tensor(probe, position, item, first, False)
            return part[torch.arange(meta.shape[0], device=meta.device) % first.shape[0]]
        array = self._values(probe, position, item, compact, meta.dtype)
        is_numeric = meta.dtype in (*_NUMERIC, "uint8", "int8", "int16", "int32", "int64")
        if np.iscomplexobj(array) and not dtype.is_complex:
            array = array.real
        data = torch.from_numpy(np.array(array, order="C"))
        if not is_numeric:
            dtype = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[dtype.itemsize]
        if not padded and compact == meta.shape and data.stride() == meta.strides:
            result = data.to(meta.device, dtype)
        else:
            span = 1 + sum((n - 1) * step for n, step in zip(compact, meta.strides))
            size = (span * dtype.itemsize if data.numel() else 0) + (CANARY if padded else 0)
            raw = torch.full((size,), CANARY_BYTE, dtype=torch.uint8, device=meta.device)
            raw = raw.view(dtype)
            raw.as_strided(compact, meta.strides).copy_(data)
            result = raw.as_strided(meta.shape, meta.strides)
        return result if is_numeric else result.view(getattr(torch, meta.dtype))

    def _values(
        self, probe: Probe, position: int, item: int, shape: tuple[int, ...], dtype: str
    ) -> Array:
        """Returns a tensor's values: the observed ones, resized and changed as the fill says."""
        keys = (
            (o, position, i) for o in (probe.origin, *range(len(self._calls))) for i in (item, 0)
        )
        source = next(
            (s for key in keys if (s := self._sources.get(key)) is not None and s.size), None
        )
        if 0 in shape:
            return np.zeros(shape)
        is_random = probe.fill or source is None
        rng = np.random.default_rng([probe.fill, position, item + 1]) if is_random else None
        if source is None:
            assert rng is not None
            is_float = DTYPES[dtype].category >= FLOATING
            return (
                rng.uniform(_UNSEEN_LOW, _UNSEEN_HIGH, shape)
                if is_float
                else self._guessed(probe, position, item, shape, dtype, rng)
            )
        role, array = self._roles[position], _tiled(source, shape)
        if source.dtype == np.int64:
            return self._integers(array, role, probe, rng, (position, item))
        if rng is not None:
            is_mask, share = source.dtype == bool, probe.fill / _MASK_STEPS
            array = rng.random(shape) < share if is_mask else _refilled(array, probe.fill, rng)
        return np.sort(array, axis=-1) if role.is_sorted and shape else array

    def _guessed(
        self,
        probe: Probe,
        position: int,
        item: int,
        shape: tuple[int, ...],
        dtype: str,
        rng: np.random.Generator,
    ) -> Array:
        """Makes up integers for an argument that was never observed, as its name suggests."""
        meaning, sizes = self._meanings[position], probes.slots(probe.arguments)
        others = [s for s in sizes if s.dim >= 0 and s.argument != position]
        data = [s for s in others if not s.dim and self._meanings[s.argument] in ("", "indices")]
        data.sort(key=lambda slot: self._meanings[slot.argument] != "indices")
        if meaning == "offsets" and not data:  # they point into a result, whose size is an int
            data = [slot for slot in sizes if slot.dim < 0 and not self._meanings[slot.argument]]
        if meaning in ("offsets", "lengths") and data and shape:
            role = (
                Role(ends_at=frozenset(data[:1]))
                if meaning == "offsets"
                else Role(adds_to=frozenset(data[:1]))
            )
            return self._integers(
                np.zeros(shape, np.int64),
                role,
                probe,
                rng if probe.fill else None,
                (position, item),
            )
        count = int(np.prod(shape))
        if meaning == "order":
            bound = count
        else:
            smallest = min((sizes[s] for s in others), default=_GUESSED_BOUND)
            bound = smallest - 1 if meaning == "" else smallest
        modulus = 2 if dtype == "bool" else max(bound, 1)
        return (np.arange(count)[::-1] % modulus).reshape(shape)

    def _integers(
        self,
        array: Array,
        role: Role,
        probe: Probe,
        rng: np.random.Generator | None,
        at: tuple[int, int],
    ) -> Array:
        """Returns integers of `array`'s shape that keep their role: offsets, lengths or indices."""
        now, fill = probes.slots(probe.arguments), probe.fill
        totals, inner = role.ends_at | role.adds_to, Slot(at[0], at[1] + 1, 0)
        if not totals and self._meanings[at[0]] == "lengths" and self._calls[0].arguments:
            # An optional int that no observed call gave may be their sum.
            absent = self._calls[probe.origin].arguments
            totals = frozenset(s for s in now if s.dim < 0 and absent[s.argument] is None)
        # In lists that go in step, each item has its own total.
        own = (slot._replace(item=at[1]) if min(slot.item, at[1]) >= 0 else slot for slot in totals)
        total = min((now[slot] for slot in own if slot in now), default=-1)
        if at[1] >= 0 and inner in now and any(slot.item < 0 for slot in role.ends_at):
            total = now[inner] - 1  # levels of offsets, each into the next
        if total >= 0 and array.ndim:
            # Offsets or lengths: cut the total into pieces, which are even unless they are drawn.
            total = total * 2 // 3 if fill is Fill.SHORT else total
            pieces = array.size - bool(role.ends_at)
            cuts = np.arange(1, pieces) * total // max(pieces, 1)
            if rng is not None:
                drawn = np.sort(rng.integers(0, total + 1, len(cuts)))
                cuts = cuts * 0 if fill is Fill.CONSTANT else drawn
            offsets = np.array([0, *cuts, total][-pieces - 1 :])
            return (offsets if role.ends_at else np.diff(offsets)).reshape(array.shape)
        # Otherwise they are a permutation, indices below `bound`, or plain numbers.
        bound = self._bound(role, probe, now)
        low, high = min(int(array.min()), 0), bound or max(int(array.max()) + 1, 2)
        keeps_order = not role.is_sorted or (rng is None and not bound)
        if role.is_permutation and keeps_order and fill is not Fill.PADDED:
            order = np.arange(array.size)
            if not role.is_sorted:
                order = rng.permutation(order) if rng else order[::-1]
            array = order.reshape(array.shape)
            return array % bound if bound else array
        if rng is not None and fill is not Fill.PADDED:
            high *= _WIDENING if fill in (Fill.LARGE, Fill.SPREAD) and not bound else 1
            array = np.asarray(rng.integers(low, high, array.shape))
            if fill in (Fill.CONSTANT, Fill.LARGE):
                array = np.full_like(array, 0 if fill is Fill.CONSTANT else high - 1)
        elif bound:
            array = np.where(array >= bound, array % bound, array)
        peak = min((now[slot] - gap for slot, gap in role.peaks_at if slot in now), default=-1)
        # Some fills must miss the peak. Otherwise a result size that is the largest value could not
        # be told from the slot that it equals.
        if 0 <= peak < (bound or np.inf) and fill not in (Fill.RANDOM, Fill.CONSTANT, Fill.SHORT):
            array = np.array(np.minimum(array, peak))
            array.flat[array.argmax()] = peak
        if role.is_sorted and array.ndim:
            array = np.sort(array, axis=-1)
            array[..., 0] *= not role.starts_at_zero
        if fill is Fill.PADDED:
            array = np.where(
                np.arange(array.size).reshape(array.shape) % _PADDING_PERIOD == 0, -1, array
            )
            array = np.sort(array, axis=-1) if role.is_sorted and array.ndim else array
        return array

    def _bound(self, role: Role, probe: Probe, now: dict[Slot, int]) -> int:
        """Returns the size that the values must stay below, or 0 if they index nothing.

        If a dim or a rank has changed, they may index any size of the same tensor.
        """
        before = probes.slots(self._calls[probe.origin].arguments)
        moved = now.keys() != before.keys() or any(
            s.dim < 0 and now[s] != before[s] and before[s] < _DIM_LIMIT for s in now
        )
        owners = {slot[:2] for slot in role.below}
        limits = [
            n for slot, n in now.items() if slot in role.below or (moved and slot[:2] in owners)
        ]
        # They may index an optional tensor that the observed call did not have, too.
        given = self._calls[probe.origin].arguments or probe.arguments
        absent = (n for slot, n in now.items() if slot.dim >= 0 and given[slot.argument] is None)
        limits += absent if role.below else ()
        has_scalar = any(
            t.ndim == 0 for at, t in probes.tensors(probe.arguments).items() if at in owners
        )
        if has_scalar and moved:
            return 1
        return max(min(limits), 1) if limits else 0


def first_rows(meta: TensorMeta) -> TensorMeta:
    """Returns the rows that a large tensor of floats repeats; for any other, all of it."""
    if meta.numel <= _TILED or not meta.is_contiguous() or DTYPES[meta.dtype].category != FLOATING:
        return meta
    rows = max(_TILED * meta.shape[0] // meta.numel // 4, 1)
    return probes.reshaped(meta, (rows, *meta.shape[1:])) if rows < meta.shape[0] else meta


def _array_of(tensor: torch.Tensor) -> Array:
    meta = values.describe(tensor)
    if meta.dtype in _NUMERIC:
        real = torch.bool if meta.dtype == "bool" else torch.float32
        wide = torch.complex64 if tensor.is_complex() else real
        return tensor.to(wide).resolve_conj().numpy()
    if DTYPES[meta.dtype].category != INTEGRAL or meta.dtype.endswith("int4"):
        return tensor.view({1: torch.uint8, 4: torch.int32}[tensor.element_size()]).numpy()
    # Bytes are packed data, not indices.
    return tensor.numpy() if tensor.element_size() == 1 else tensor.to(torch.int64).numpy()


def _cropped(array: Array) -> Array:
    """Halves the longest axis until the array is small enough to keep."""
    while array.size > _SOURCE_ELEMENTS:
        axis = int(np.argmax(array.shape))
        array = array.take(range(array.shape[axis] // 2), axis=axis)
    return array


def _role(array: Array, position: int, item: int, arguments: Arguments) -> Role:
    """Returns what one observed tensor's values suggest, given the call's other sizes."""
    is_integer = array.dtype == np.int64
    shortest = _SORTED_INTEGERS if is_integer else _SORTED_FLOATS
    long_enough = array.ndim > 0 and array.shape[-1] >= shortest
    is_sorted = long_enough and array.dtype.kind in "if" and bool((np.diff(array) >= 0).all())
    if not is_integer:
        return Role(is_sorted)
    others = {slot: n for slot, n in probes.slots(arguments).items() if slot.argument != position}
    top, total, starts = int(array.max()), int(array.sum()), bool(array.flat[0] == 0)
    beside = (
        (s._replace(item=0) if s.item == item >= 0 else s, n)
        for s, n in others.items()
        if item < 0 or s.item in (-1, item)
    )
    counts = {slot: n for slot, n in beside if n > 1}
    is_permutation = array.size > 2 and np.array_equal(np.sort(array), np.arange(array.size))
    is_offsets = is_sorted and starts and array.ndim == 1
    is_lengths = array.min() >= 0 and array.size > 1
    below = frozenset(slot for slot, n in others.items() if n > top)
    ends = [s for s, n in counts.items() if is_offsets and n == top]
    ends_at = frozenset([s for s in ends if s.dim <= 0] or ends)
    adds_to = frozenset(s for s, n in counts.items() if is_lengths and n == total and s.dim <= 0)
    peaks = frozenset((s, n - top) for s, n in counts.items() if is_lengths and 0 <= n - top <= 1)
    return Role(is_sorted, is_sorted and starts, is_permutation, below, ends_at, adds_to, peaks)


def _tiled(source: Array, shape: tuple[int, ...]) -> Array:
    """Repeats or cuts `source` to `shape`, axis by axis, so that a column keeps its meaning."""
    if source.ndim != len(shape):
        return np.resize(source, shape)
    for axis, size in enumerate(shape):
        if size != source.shape[axis]:
            source = source.take(np.arange(size) % source.shape[axis], axis=axis)
    return source


def _refilled(array: Array, fill: Fill, rng: np.random.Generator) -> Array:
    """Returns new values of `array`'s shape, of the kind that `fill` asks for."""
    if array.dtype.kind in "iu":
        return (
            array * 0
            if fill is Fill.CONSTANT
            else np.asarray(rng.integers(0, _BYTE_LIMIT, array.shape))
        )
    low, high = float(np.nanmin(array.real)), float(np.nanmax(array.real))
    low, high = (low, high) if np.isfinite(high - low) and high > low else (0.0, 1.0)
    uniform = np.asarray(rng.uniform(low, high, array.shape))
    match fill:
        case Fill.CONSTANT:
            return np.zeros(array.shape)
        case Fill.NEGATIVE:
            is_minus_one = rng.random(array.shape) < _MINUS_ONE_SHARE
            return np.asarray(np.where(is_minus_one, -1.0, -np.abs(uniform)))
        case Fill.LARGE:
            return np.asarray(np.abs(uniform) * _LARGE_FACTOR + high + 1)
        case Fill.NON_FINITE:
            odd = np.resize([np.nan, np.inf, -np.inf], array.shape)
            return np.where(rng.random(array.shape) < _NON_FINITE_SHARE, odd, uniform)
        case Fill.SPREAD:
            is_outlier = rng.random(array.shape) < _OUTLIER_SHARE
            signs = rng.choice([0, 1, 1, -1], array.shape)
            spread: Array = uniform * np.where(is_outlier, _OUTLIER_FACTOR, signs)
            return spread
    return uniform if fill is Fill.RANDOM else array
