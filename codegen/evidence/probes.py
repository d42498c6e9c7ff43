"""A call and its outcome as metadata, which is all that leaves the worker."""

from __future__ import annotations

import enum
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from codegen.spec.metadata import TensorMeta, dense_strides
from codegen.spec.model import Wrap

#: One value per argument: lists are tuples, tensors TensorMeta, and dtypes and devices names.
Arguments = tuple[Any, ...]


class Opaque(NamedTuple):
    """A value that a rule cannot describe. As an argument it is passed on as it was seen."""

    kind: str


class Fill(enum.IntEnum):
    """What a probe's tensors hold. All but the last two keep what the observed values imply.

    PADDED has ids of -1. SHORT has offsets and lengths that end before the size that they matched.
    """

    OBSERVED, RANDOM, CONSTANT, NEGATIVE, LARGE, NON_FINITE, SPREAD, PADDED, SHORT = range(9)


class Probe(NamedTuple):
    """One call to make, as the metadata of its arguments.

    `origin` is the observed call whose data fills the tensors.
    """

    arguments: Arguments
    origin: int = 0
    fill: Fill = Fill.OBSERVED


class Status(enum.Enum):
    """How a probe ended.

    The last two say nothing about the kernel. UNUSABLE: the probe could not be built, or its
    outcome cannot be trusted. UNSIMULATED: it needs something that the simulated device lacks.
    """

    ACCEPTED, REJECTED, CRASHED, HUNG, UNUSABLE, UNSIMULATED = range(6)


class Stale(enum.IntEnum):
    """Whether the host used the result of a kernel that was only simulated.

    READ: it copied one, and got values that change with the fill. UNKNOWN: it may have looked at one.
    """

    NO, READ, UNKNOWN = range(3)


class Outcome(NamedTuple):
    """What one call returned, wrote and aliased, or how it failed."""

    status: Status
    results: tuple[Any, ...] = ()
    message: str = ""
    #: (result, argument, whether it is that very tensor); the argument is -1 for another result.
    aliases: tuple[tuple[int, int, bool], ...] = ()
    written: tuple[int, ...] = ()
    random: bool = False
    #: The results that start inside their storage.
    shifted: tuple[int, ...] = ()
    #: The results of a wrapper op, if it would copy some.
    copies: tuple[Any, ...] = ()
    #: An empty result stands for an empty one of any other rank.
    is_uniform: bool = False
    stale: Stale = Stale.NO
    #: What it tried to change outside its process, as in `it writes to /data/log`.
    effect: str = ""
    #: The CPU time of a large call, which decides whether a larger one is made.
    seconds: float = 0
    #: Of an observed call: the arguments whose sizes or strides it changed, and the results whose
    #: memory something besides the caller may have held.
    resized: tuple[int, ...] = ()
    held: tuple[int, ...] = ()

    @property
    def ok(self) -> bool:
        """Whether the kernel accepted the call."""
        return self.status is Status.ACCEPTED

    def seen_through(self, wrapper: Wrap | None) -> Outcome:
        """Returns the outcome as the wrapper op `wrapper` would give it; unchanged for None."""
        copy = self
        if wrapper and self.copies:
            # A wrapper op may return an argument itself, but no view of one.
            kept = tuple(alias for alias in self.aliases if alias[2])
            copy = self._replace(results=self.copies, aliases=kept, shifted=())
        if wrapper and wrapper.uniform:
            dense = {
                at: t._replace(strides=dense_strides(t.shape))
                for at, t in tensors(copy.results).items()
            }
            return copy._replace(results=with_leaves(copy.results, dense), is_uniform=True)
        return copy


Trial = tuple[Probe, Outcome]


class Slot(NamedTuple):
    """Where an integer is: `item` in a list argument and `dim` in a tensor, or -1 for neither."""

    argument: int
    item: int
    dim: int


def is_list(value: object) -> bool:
    """Returns whether `value` is a list argument: a plain tuple, which TensorMeta is not."""
    return type(value) is tuple


def leaves(arguments: Arguments) -> Iterator[tuple[int, int, Any]]:
    """Yields (argument, item, value) for every value. `item` is -1 outside a list."""
    for position, value in enumerate(arguments):
        if is_list(value):
            yield from ((position, item, each) for item, each in enumerate(value))
        else:
            yield position, -1, value


def tensors(arguments: Arguments) -> dict[tuple[int, int], TensorMeta]:
    """Returns the tensors among `arguments`, by (argument, item)."""
    return {(a, i): value for a, i, value in leaves(arguments) if type(value) is TensorMeta}


def slots(arguments: Arguments) -> dict[Slot, int]:
    """Returns every tensor size and every int among `arguments`, by its slot."""
    found = {}
    for position, item, value in leaves(arguments):
        if type(value) is TensorMeta:
            for dim, size in enumerate(value.shape):
                found[Slot(position, item, dim)] = size
        elif type(value) is int:
            found[Slot(position, item, -1)] = value
    return found


def with_leaves(arguments: Arguments, changes: Mapping[tuple[int, int], Any]) -> Arguments:
    """Returns `arguments` with the values at these (argument, item) replaced."""
    result = list(arguments)
    for (position, item), value in changes.items():
        old = result[position]
        result[position] = value if item < 0 else (*old[:item], value, *old[item + 1 :])
    return tuple(result)


def with_slots(arguments: Arguments, changes: Mapping[Slot, int]) -> Arguments:
    """Returns `arguments` with these sizes and ints changed. Resized tensors are dense."""
    new: dict[tuple[int, int], Any] = {}
    for (position, item, dim), value in changes.items():
        if dim < 0:
            new[position, item] = value
            continue
        given = arguments[position] if item < 0 else arguments[position][item]
        old: TensorMeta = new.get((position, item)) or given
        shape = (*old.shape[:dim], max(value, 0), *old.shape[dim + 1 :])
        new[position, item] = reshaped(old, shape)
    return with_leaves(arguments, new)


def reshaped(tensor: TensorMeta, shape: tuple[int, ...]) -> TensorMeta:
    """Returns a dense `tensor` of another shape, in the same dim order if the rank is equal."""
    keeps_order = len(shape) == tensor.ndim and tensor.strides != dense_strides(tensor.shape)
    strides = dense_strides(shape, tensor.dim_order() if keeps_order else None)
    return TensorMeta(shape, strides, tensor.dtype, tensor.device)


def traits(arguments: Arguments) -> list[object]:
    """Returns each tensor's rank, dtype, contiguity and whether it has elements.

    These are what a program seldom varies.
    """
    found = tensors(arguments).values()
    return [trait for t in found for trait in (t.ndim, t.dtype, t.is_contiguous(), t.numel > 0)]


def outline(arguments: Arguments) -> list[Any]:
    """Returns a call without its sizes and numbers."""
    others = (v for _, _, v in leaves(arguments) if type(v) not in (TensorMeta, int, float))
    return [*traits(arguments), *others]


def elements(values: tuple[Any, ...]) -> int:
    """Returns the total number of elements of the tensors among `values`."""
    return sum(tensor.numel for tensor in tensors(values).values())


def show(value: Any) -> str:
    """Formats an argument or a result for a message."""
    if is_list(value):
        return f"[{', '.join(map(show, value))}]"
    if isinstance(value, Opaque):
        return f"<{value.kind}>"
    return str(value) if isinstance(value, TensorMeta) else repr(value)
