"""Puts a model's state back after it has run."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import torch

from codegen.observe import values


class ModelState:
    """A model's attributes as they are now, and with `keeps_values` its tensors' values too."""

    def __init__(self, model: torch.nn.Module, keeps_values: bool = True) -> None:
        self._containers: dict[int, tuple[Any, Any]] = {}
        self._tensors: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        self._keeps_values = keeps_values
        self._note(model)

    def _note(self, value: Any) -> None:
        if isinstance(value, torch.nn.Module):
            value = vars(value)
        if isinstance(value, (dict, list, set)) and id(value) not in self._containers:
            self._containers[id(value)] = (value, copy.copy(value))
            for item in value.values() if isinstance(value, dict) else value:
                self._note(item)
        elif (
            isinstance(value, torch.Tensor)
            and self._keeps_values
            and id(value) not in self._tensors
        ):
            # A subclass or a quantised tensor need not support a copy.
            with contextlib.suppress(RuntimeError, TypeError, ValueError, NotImplementedError):
                self._tensors[id(value)] = (value, value.detach().clone())

    def restore(self) -> None:
        for container, before in self._containers.values():
            container.clear()
            (container.extend if isinstance(container, list) else container.update)(before)
        for tensor, before in self._tensors.values():
            # A needless write would invalidate what autograd has saved.
            with contextlib.suppress(RuntimeError, TypeError, NotImplementedError), torch.no_grad():
                if tensor.shape == before.shape and not values.are_equal(tensor, before):
                    tensor.copy_(before)


@contextlib.contextmanager
def attributes_kept(model: torch.nn.Module) -> Iterator[None]:
    """For a trace, which sets attributes as the model does, but writes to no real tensor."""
    state = ModelState(model, keeps_values=False)
    try:
        yield
    finally:
        state.restore()


def stop_sharing(model: torch.nn.Module) -> None:
    """In a fork: memory from `share_memory()` would still be the parent's too."""
    for tensor in (*model.parameters(), *model.buffers()):
        if tensor.is_cpu and values.is_plain(tensor) and tensor.is_shared():  # type: ignore[no-untyped-call]
            tensor.data = tensor.data.clone()
