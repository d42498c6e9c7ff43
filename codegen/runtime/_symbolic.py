"""Runs a rule on sizes that the data decides, on which Python cannot branch."""

import bisect
import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor

from . import _torch_rules, _torch_sizes
from ._state import shared
from ._torch import pytree

Function = Callable[..., Any]

#: The most paths of a rule that are followed. `bit_length` alone has 64.
_MAX_PATHS = 100
#: Two values for a data-dependent size, far enough apart to move any result that uses it.
_LOW = 3
_HIGH = 1 << 20
#: A size that no result shows as it is, is found by bisection below this.
_SEARCH_LIMIT = 1 << 31


class Branches:
    """The feature of a rule that may branch on a size."""

    def traceable(self, name: str, rule: Function) -> Function:
        """Returns `rule` as a fake that takes any sizes."""

        def run(*args: Any, **kwargs: Any) -> Any:
            try:
                return rule(*args, **kwargs)
            except RuntimeError as error:
                if not _torch_sizes.is_undecided(error):
                    raise
            return _on_every_path(name, functools.partial(rule, *args, **kwargs))

        return run


class DynamicSizes(Branches):
    """The feature of a rule that makes data-dependent sizes."""

    def traceable(self, name: str, rule: Function) -> Function:
        """Returns `rule` as a fake whose new sizes torch can read off its results."""
        return _torch_sizes.with_bindable_sizes(super().traceable(name, rule))

    def solve(self, rule: Function, count: int, results: Sequence[Any]) -> list[int]:
        """Returns the `count` sizes with which `rule(sizes)` comes closest to `results`."""
        real, values = _numbers(results), [2] * count
        for index in range(count):

            def with_value(value: int) -> list[int]:
                return _numbers(rule([*values[:index], value, *values[index + 1 :]]))

            pairs = list(zip(with_value(_LOW), with_value(_HIGH), real))
            moved = [at for at, (low, high, _) in enumerate(pairs) if low != high]
            bare = [size for low, high, size in pairs if (low, high) == (_LOW, _HIGH)]
            if bare:
                values[index] = bare[0]
            elif moved:
                low, high, size = pairs[at := moved[0]]
                sign = 1 if low < high else -1
                values[index] = bisect.bisect_left(
                    range(_SEARCH_LIMIT),
                    sign * size,
                    key=lambda v: sign * with_value(v)[at],
                )
        return values


def _numbers(results: Sequence[Any]) -> list[Any]:
    leaves = pytree.tree_leaves(list(results))
    return [
        n
        for leaf in leaves
        for n in (leaf.shape if isinstance(leaf, Tensor) else (leaf,))
    ]


def _on_every_path(name: str, rule: Callable[[], Any]) -> Any:
    """Runs the rule along each side of its data-dependent branches, and returns one result.

    Where the paths differ only in sizes, those become new data-dependent ones. Otherwise
    the path for large sizes is taken, and the program checks that it holds.
    """
    pending: list[list[bool]] = [[]]
    results: list[Any] = []
    conditions: list[list[Any]] = []
    for _ in range(_MAX_PATHS):
        if not pending:
            break
        plan, taken = pending.pop(), list[Any]()

        def decide(condition: Any, usual: bool) -> bool:
            if len(plan) == len(taken):
                pending.append([*plan, not usual])
                plan.append(usual)
            taken.append(
                condition if plan[len(taken)] else cast(Any, torch).sym_not(condition)
            )
            return plan[len(taken) - 1]

        try:
            with _torch_sizes.deciding(decide):
                results.append(rule())
            conditions.append(taken)
        except (RuntimeError, ValueError, IndexError) as error:
            results.append(error)
    if not pending and (blended := _blended(results)) is not None:
        return blended
    shared().undecided.add(name)
    for condition in conditions[0] if conditions else ():
        _torch_rules.check(condition)
    return rule()


def _blended(results: Sequence[Any]) -> Any:
    """Returns one result that covers those of all paths, or None if more than sizes differ."""
    flat = [pytree.tree_flatten(result) for result in results]
    columns = list(zip(*(leaves for leaves, _ in flat)))
    if any(structure != flat[0][1] for _, structure in flat) or not all(
        map(_agree, columns)
    ):
        return None
    sizes: dict[str, Any] = {}

    def size(*options: Any) -> Any:
        if len(set(map(str, options))) > 1 and str(options) not in sizes:
            sizes[str(options)] = torch.library.get_ctx().new_dynamic_size()
        return sizes.get(str(options), options[0])

    def blend(options: Sequence[Any]) -> Any:
        if not isinstance(options[0], Tensor):
            return size(*options)
        shape = list(map(size, *(tensor.shape for tensor in options)))
        return options[0] if _are_one(options) else options[0].new_empty(shape)

    return pytree.tree_unflatten([blend(column) for column in columns], flat[0][1])


def _are_one(options: Sequence[Tensor]) -> bool:
    return len({str((tensor.shape, tensor.stride())) for tensor in options}) == 1


def _agree(options: Sequence[Any]) -> bool:
    if not all(isinstance(option, Tensor) for option in options):
        are_sizes = all(type(option) in (int, torch.SymInt) for option in options)
        return are_sizes or all(option is None for option in options)
    is_alike = len({(t.ndim, t.dtype, t.device) for t in options}) == 1
    return is_alike and (
        _are_one(options) or all(map(_torch_sizes.is_known_contiguous, options))
    )
