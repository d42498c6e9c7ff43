"""Runs a rule on sizes that the data decides, on which Python cannot branch."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor

from . import _torch
from ._state import shared
from ._torch import pytree

Function = Callable[..., Any]

#: `bit_length` alone has 64.
_MAX_PATHS = 100


def traceable(name: str, rule: Function) -> Function:
    """`rule` as a fake that takes any sizes, and whose new sizes torch can bind."""

    def run(*args: Any, **kwargs: Any) -> Any:
        try:
            return rule(*args, **kwargs)
        except RuntimeError as error:
            if not _torch.is_undecided(error):
                raise
        return _on_every_path(name, functools.partial(rule, *args, **kwargs))

    return _torch.with_bindable_sizes(run)


def _on_every_path(name: str, rule: Callable[[], Any]) -> Any:
    """Where the paths differ only in sizes, those become new data-dependent ones.

    Otherwise the path for large sizes is taken, and the program checks that it holds.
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
            with _torch.deciding(decide):
                results.append(rule())
            conditions.append(taken)
        except (RuntimeError, ValueError, IndexError) as error:
            results.append(error)
    if not pending and (blended := _blended(results)) is not None:
        return blended
    shared().undecided.add(name)
    for condition in conditions[0] if conditions else ():
        _torch.check(condition)
    return rule()


def _blended(results: Sequence[Any]) -> Any:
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
        _are_one(options) or all(map(_torch.is_known_contiguous, options))
    )
