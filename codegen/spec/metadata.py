"""A tensor as a rule sees it, and torch's conventions for strides."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from codegen.spec.problem import Refusal


class TensorMeta(NamedTuple):
    """A tensor's sizes, strides, dtype and device, without its data."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str
    device: str = "cpu"

    @property
    def ndim(self) -> int:
        """The number of dims."""
        return len(self.shape)

    @property
    def numel(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    def has_strides(self, strides: Sequence[int]) -> bool:
        """Whether the strides that matter, those of sizes above 1, are these."""
        pairs = zip(self.shape, self.strides, strides)
        return 0 in self.shape or all(n == 1 or mine == other for n, mine, other in pairs)

    def is_contiguous(self, memory_format: str = "contiguous_format") -> bool:
        """Whether it is contiguous in this memory format, as `Tensor.is_contiguous` says."""
        if not memory_format.startswith("channels_last"):
            return self.has_strides(dense_strides(self.shape))
        if self.ndim != (5 if memory_format.endswith("3d") else 4):
            return False
        expected = 1
        for dim in reversed(format_order(self.ndim, memory_format)):
            if self.shape[dim] != 1 and self.strides[dim] != expected:
                return False
            expected *= self.shape[dim]
        return True

    def dim_order(self) -> tuple[int, ...]:
        """Dims from the outermost in memory, in the order that a pointwise op would keep."""
        return pointwise_order(self.shape, [self])

    def __str__(self) -> str:
        strides = "" if self.is_contiguous() else f" strides {list(self.strides)}"
        device = "" if self.device == "cpu" else f" on {self.device}"
        return f"{self.dtype}{list(self.shape)}{strides}{device}"


def pointwise_order(shape: Sequence[int], tensors: Sequence[TensorMeta]) -> tuple[int, ...]:
    """The insertion sort by which torch orders the dims of a pointwise result of this shape."""
    operands = []
    for tensor in tensors:
        missing = len(shape) - tensor.ndim
        steps = zip(tensor.shape, tensor.strides, shape[missing:])
        operands.append([0] * missing + [step * (size == full) for size, step, full in steps])

    def compare(a: int, b: int) -> int:
        for strides in (s for s in operands if s[a] and s[b]):
            if strides[a] != strides[b] or shape[a] > shape[b]:
                return -1 if strides[a] < strides[b] else 1
        return 0

    order = list(reversed(range(len(shape))))
    for start in range(1, len(shape)):
        moving = start
        for other in reversed(range(start)):
            if (verdict := compare(order[other], order[moving])) < 0:
                break
            if verdict > 0:
                order[other], order[moving], moving = order[moving], order[other], other
    return tuple(reversed(order))


def dense_strides(shape: Sequence[int], order: Sequence[int] | None = None) -> tuple[int, ...]:
    """Returns the strides of a dense tensor. `order` lists its dims from the outermost."""
    strides, step = [0] * len(shape), 1
    for dim in reversed(range(len(shape)) if order is None else order):
        strides[dim] = step
        step *= max(shape[dim], 1)
    return tuple(strides)


def format_order(ndim: int, memory_format: str) -> tuple[int, ...]:
    """Returns a memory format's dims from the outermost. Raises Refusal for a wrong rank."""
    if memory_format == "contiguous_format":
        return tuple(range(ndim))
    if ndim != {"channels_last": 4, "channels_last_3d": 5}.get(memory_format):
        raise Refusal(f"a tensor of rank {ndim} cannot be made in {memory_format}")
    return (0, *range(2, ndim), 1)


def strided(shape: Sequence[int], strides: Sequence[int], dtype: str, device: str) -> TensorMeta:
    """Returns the metadata that `torch.empty_strided` gives. Raises Refusal if it is invalid."""
    if len(shape) != len(strides) or min((0, *shape, *strides)) < 0:
        raise Refusal(f"no tensor has sizes {list(shape)} and strides {list(strides)}")
    return TensorMeta(tuple(shape), tuple(strides), dtype, device)


def empty(
    shape: Sequence[int], dtype: str | None, device: str | None, memory_format: str | None = None
) -> TensorMeta:
    """Returns the metadata that `torch.empty` gives: by default float32, on the CPU."""
    order = format_order(len(shape), memory_format or "contiguous_format")
    return strided(shape, dense_strides(shape, order), dtype or "float32", device or "cpu")


def empty_like(
    like: TensorMeta, dtype: str | None, device: str | None, memory_format: str | None
) -> TensorMeta:
    """Returns the metadata that `torch.empty_like` gives: dense, by default in the same order."""
    dtype, device = dtype or like.dtype, device or like.device
    if memory_format in (None, "preserve_format"):
        return strided(like.shape, dense_strides(like.shape, like.dim_order()), dtype, device)
    return empty(like.shape, dtype, device, memory_format)
