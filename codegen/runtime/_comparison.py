"""Holds a real call to its rule."""

import bisect
import contextvars
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from . import _torch
from ._entry import Entry
from ._errors import LENIENT, SIZES, TRIAL, Refusal, describe, failure
from ._tensors import tensors_in
from ._torch import pytree


class _Sizes:
    """Stands in for torch's context, and answers `dynamic()` with given values."""

    def __init__(self, values: Sequence[int]) -> None:
        self.values, self.asked = values, 0

    def new_dynamic_size(self, *, min: int = 0, max: int | None = None) -> int:
        self.asked += 1
        value = self.values[self.asked - 1] if self.asked <= len(self.values) else 2
        if not TRIAL.get() and (value < min or (max is not None and value > max)):
            raise Refusal(f"the size {value} is outside dynamic({min}, {max})", "guard")
        return value


def _runner(entry: Entry, arguments: Sequence[Any]) -> Callable[..., list[Any]]:
    """Runs the rule on tensors like `arguments`, with given data-dependent sizes."""

    def like(t: Tensor) -> Tensor:
        return torch.empty_strided(t.shape, t.stride(), dtype=t.dtype, device=t.device)

    with (mode := _torch.fake_mode()):
        values = pytree.tree_map_only(Tensor, like, list(arguments))

    def run(sizes: _Sizes, trial: bool) -> list[Any]:
        SIZES.set(sizes)
        TRIAL.set(trial)
        LENIENT.set(entry.inferred)
        with mode:
            return entry.results(entry.apply(values))

    return lambda sizes, trial=True: contextvars.copy_context().run(run, sizes, trial)


def uniform(entry: Entry, arguments: Sequence[Any], results: list[Any]) -> list[Any]:
    """`results` made contiguous. An empty one of another rank gets the rule's shape."""

    def conform(real: Any, wanted: Any) -> Any:
        if isinstance(real, (list, tuple)):
            return list(map(conform, real, wanted))
        if isinstance(real, Tensor) and isinstance(wanted, Tensor):
            is_void = real.ndim != wanted.ndim and not real.numel() + wanted.numel()
            return real.reshape(wanted.shape) if is_void else real.contiguous()
        return real

    is_plain = all(tensor.numel() for tensor in tensors_in(results))
    rule = results if is_plain else _runner(entry, arguments)(_Sizes([0] * 64))
    return list(map(conform, results, rule))


def check(
    entry: Entry, arguments: Sequence[Any], results: Sequence[Any] | None
) -> None:
    """Raises if the arguments break a condition, or `results` are not the rule's."""
    run = _runner(entry, arguments)
    first = _Sizes(())
    try:
        expected = run(first)
    except RuntimeError as error:
        # An op with conditions but no rule still has its conditions checked.
        if getattr(error.__context__, "kind", "") == "no_rule":
            return
        raise
    if results is None:
        return
    if first.asked:
        solved = _solve(
            lambda v: _numbers(run(_Sizes(v))), first.asked, _numbers(results)
        )
        expected = run(_Sizes(solved), trial=False)
    for index, (wanted, found) in enumerate(zip(expected, results)):
        for difference in _differences(wanted, found):
            reason = f"result {index} {difference}"
            raise failure(entry.name, reason, "guard", zip(entry.parameters, arguments))


def _numbers(results: Sequence[Any]) -> list[Any]:
    leaves = pytree.tree_leaves(list(results))
    return [
        n
        for leaf in leaves
        for n in (leaf.shape if isinstance(leaf, Tensor) else (leaf,))
    ]


def _solve(
    sizes: Callable[[list[int]], list[int]], count: int, real: list[int]
) -> list[int]:
    """The data-dependent sizes with which the rule comes closest to the `real` sizes."""
    values = [2] * count
    for index in range(count):

        def with_value(value: int) -> list[int]:
            return sizes([*values[:index], value, *values[index + 1 :]])

        pairs = list(zip(with_value(3), with_value(1 << 20), real))
        moved = [at for at, (low, high, _) in enumerate(pairs) if low != high]
        bare = [size for low, high, size in pairs if (low, high) == (3, 1 << 20)]
        if bare:
            values[index] = bare[0]
        elif moved:
            at, sign = moved[0], 1 if pairs[moved[0]][0] < pairs[moved[0]][1] else -1
            key = lambda value: sign * with_value(value)[at]  # noqa: E731
            values[index] = bisect.bisect_left(range(1 << 31), sign * real[at], key=key)
    return values


def _differences(wanted: Any, found: Any) -> Iterator[str]:
    if isinstance(wanted, (list, tuple)) and isinstance(found, (list, tuple)):
        if len(wanted) != len(found):
            yield f"has {len(found)} items, but the rule says {len(wanted)}"
        for pair in zip(wanted, found):
            yield from _differences(*pair)
    elif found is None and not isinstance(wanted, (Tensor, list, tuple)):
        return  # the program has no node for a number that tracing knew
    elif describe(wanted) != describe(found):
        yield f"is {describe(found)}, but the rule says {describe(wanted)}"
    elif isinstance(found, Tensor):
        if found.device != wanted.device:
            yield f"is on {found.device}, but the rule says {wanted.device}"
        dims = [
            dim for dim, size in enumerate(found.shape) if size > 1 and found.numel()
        ]
        if any(found.stride(dim) != wanted.stride(dim) for dim in dims):
            yield f"has strides {found.stride()}, but the rule says {wanted.stride()}"
