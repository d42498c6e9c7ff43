"""Compares a real call's results with what its rule says."""

import contextvars
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from . import _torch_checks
from ._entry import RuntimeEntry
from ._errors import describe, failure
from ._primitives import LENIENT, SIZES, TRIAL, Refusal
from ._torch import pytree

_REMEMBERED = 4096  # calls that passed; this bounds the memory under dynamic sizes


class Sizes:
    """Replaces torch's fake context, and answers `dynamic()` with given values."""

    def __init__(self, values: Sequence[int]) -> None:
        self.values, self.asked = values, 0

    def new_dynamic_size(self, *, min: int = 0, max: int | None = None) -> int:
        """Returns the next value. Outside a trial, it must lie within the bounds."""
        self.asked += 1
        value = self.values[self.asked - 1] if self.asked <= len(self.values) else 2
        if not TRIAL.get() and (value < min or (max is not None and value > max)):
            raise Refusal(f"the size {value} is outside dynamic({min}, {max})", "guard")
        return value


def runner(entry: RuntimeEntry, arguments: Sequence[Any]) -> Callable[..., list[Any]]:
    """Returns a function that runs the rule on fakes of `arguments`, with given sizes."""

    def like(t: Tensor) -> Tensor:
        return torch.empty_strided(t.shape, t.stride(), dtype=t.dtype, device=t.device)

    with (mode := _torch_checks.fake_mode()):
        values = pytree.tree_map_only(Tensor, like, list(arguments))

    def run(sizes: Any, trial: bool) -> list[Any]:
        if entry.sizes:
            SIZES.set(sizes)
            TRIAL.set(trial)
        LENIENT.set(entry.inferred)
        with mode:
            return entry.results(entry.apply(values))

    return lambda sizes, trial=True: contextvars.copy_context().run(run, sizes, trial)


def check(
    entry: RuntimeEntry, arguments: Sequence[Any], results: Sequence[Any] | None
) -> None:
    """Raises if the arguments break a condition, or `results` are not the rule's."""
    run, first = runner(entry, arguments), None
    if entry.sizes:
        first = Sizes(())
    try:
        expected = run(first)
    except RuntimeError as error:
        # An op with conditions but no rule still has its conditions checked.
        if getattr(error.__context__, "kind", "") == "no_rule":
            return
        raise
    if results is None:
        return
    if entry.sizes and first and first.asked:
        solved = entry.sizes.solve(lambda v: run(Sizes(v)), first.asked, results)
        expected = run(Sizes(solved), trial=False)
    for index, (wanted, found) in enumerate(zip(expected, results)):
        for difference in _differences(wanted, found):
            reason = f"result {index} {difference}"
            raise failure(entry.name, reason, "guard", zip(entry.parameters, arguments))


def remembering(check: Callable[..., None]) -> Callable[..., None]:
    """Returns `check`, made to skip values whose metadata has already passed."""
    passed: set[tuple[Any, ...]] = set()

    def check_once(*values: Any) -> None:
        if (key := _key(values)) not in passed:
            check(*values)
            if len(passed) >= _REMEMBERED:
                passed.clear()
            passed.add(key)

    return check_once


def checker(entry: RuntimeEntry) -> Callable[..., None]:
    """Returns `check` for one entry, which runs once for each set of metadata."""
    return remembering(lambda arguments, results: check(entry, arguments, results))


def _key(values: Sequence[Any]) -> tuple[Any, ...]:
    key: list[Any] = []
    for v in values:
        if isinstance(v, Tensor):
            key += (v.shape, v.stride(), v.dtype, v.device)
        else:
            key.append(_key(v) if isinstance(v, (list, tuple)) else (type(v), v))
    return tuple(key)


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
        dims = [d for d, size in enumerate(found.shape) if size > 1 and found.numel()]
        if any(found.stride(dim) != wanted.stride(dim) for dim in dims):
            yield f"has strides {found.stride()}, but the rule says {wanted.stride()}"
