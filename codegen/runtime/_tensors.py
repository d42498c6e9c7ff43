"""The tensors among a call's values."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import _torch
from ._torch import pytree


def tensors_in(values: Any) -> list[Tensor]:
    """Returns the tensors in a nested value, in order."""
    return [leaf for leaf in pytree.tree_leaves(values) if isinstance(leaf, Tensor)]


def device_of(values: Any) -> torch.device:
    """Returns the first device in `values` that is not the CPU, or else the CPU."""
    devices = [t.device for t in tensors_in(values) if t.device.type != "cpu"]
    return devices[0] if devices else torch.device("cpu")


def generator_state(values: Any) -> Tensor:
    """Returns the state of torch's generator for the device of `values`."""
    device = device_of(values)
    if device.type == "cpu":
        return torch.get_rng_state()
    state: Tensor = torch.get_device_module(device).get_rng_state(device)
    return state


def unaliased(results: list[Any], arguments: Sequence[Any]) -> list[Any]:
    """Returns `results`, with a copy of each that has an offset or shares its storage.

    A custom op may not return its arguments, or one buffer twice.
    """
    seen = {_torch.storage_of(t) for t in tensors_in(arguments)}
    lenders = tensors_in([arguments, results])

    def fresh(result: Tensor) -> Tensor:
        storage = _torch.storage_of(result, lenders)
        if storage in seen or result.storage_offset() != 0:
            return result.clone()
        seen.add(storage)
        return result

    return list(pytree.tree_map_only(Tensor, fresh, results))


def written_by(op: Any) -> list[int]:
    """Returns the positions of the arguments that the op declares to write."""
    arguments = enumerate(_torch.schema_of(op).arguments)
    return [i for i, a in arguments if a.alias_info and a.alias_info.is_write]


def with_copies(values: Sequence[Any], positions: Sequence[int]) -> list[Any]:
    """Returns `values`, with the tensors at these positions cloned."""
    return [
        pytree.tree_map_only(Tensor, torch.clone, value) if i in positions else value
        for i, value in enumerate(values)
    ]


def with_tensors(tensors: Sequence[Tensor], values: Any) -> Any:
    """Returns `values`, with `tensors` in the places of its own."""
    remaining = iter(tensors)
    return pytree.tree_map_only(Tensor, lambda _: next(remaining), values)
