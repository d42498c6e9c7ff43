"""Puts a model's state back after it has run."""

import collections
import contextlib
import logging
import operator
import types
from collections.abc import Iterator
from typing import Any

import torch

from codegen.observe import stacks, values
from codegen.observe.cases.loading import Subject

#: How many plain objects deep, such as a cache of keys and values, state is looked for.
_DEPTH = 3
#: Each before its base. A subclass may forbid changes, so the base's own methods are used.
_CONTAINERS: tuple[Any, ...] = (collections.OrderedDict, dict, list, set)
_NOT_STATE = (type, types.ModuleType, types.FunctionType, logging.Logger, torch.Tensor)


class ModelState:
    """A snapshot of a model's attributes.

    If `is_deep`, it also has the attributes of the objects that the model holds, and the values of
    its tensors.
    """

    def __init__(self, model: torch.nn.Module, is_deep: bool = True) -> None:
        self._containers: dict[int, tuple[Any, list[Any]]] = {}
        self._tensors: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        self._note(model, _DEPTH if is_deep else -1)

    def _note(self, value: Any, depth: int) -> None:
        if isinstance(value, torch.nn.Module):
            self._note(vars(value), depth)
        elif isinstance(value, (*_CONTAINERS, tuple)) and id(value) not in self._containers:
            self._containers[id(value)] = (value, items := _items(value))
            for item in items:
                self._note(item, depth)
        elif isinstance(value, torch.Tensor) and depth >= 0 and id(value) not in self._tensors:
            # A subclass or a quantised tensor need not support a copy.
            with contextlib.suppress(RuntimeError, TypeError, ValueError, NotImplementedError):
                self._tensors[id(value)] = (value, value.detach().clone())
        elif depth > 0 and not isinstance(value, (*_NOT_STATE, *_CONTAINERS, tuple)):
            with contextlib.suppress(AttributeError):  # it has no attributes of its own
                self._note(object.__getattribute__(value, "__dict__"), depth - 1)

    def restore(self) -> None:
        """Puts back the attributes, the items of containers and the values of tensors."""
        for container, before in self._containers.values():
            now = _items(container)
            if len(now) != len(before) or any(map(operator.is_not, now, before)):
                _refill(container, before)
        self.restore_values()

    def restore_values(self) -> None:
        """Puts back only the values of tensors."""
        for tensor, saved in self._tensors.values():
            # A needless write would invalidate what autograd has saved.
            with contextlib.suppress(RuntimeError, TypeError, NotImplementedError), torch.no_grad():
                if tensor.shape == saved.shape and not values.are_equal(tensor, saved):
                    tensor.copy_(saved)


def _items(container: Any) -> list[Any]:
    """Returns a container's items. For a dict, keys and values alternate."""
    if isinstance(container, dict):
        return [each for pair in dict.items(container) for each in pair]
    return list(container)


def _refill(container: Any, items: list[Any]) -> None:
    base = next(kind for kind in _CONTAINERS if isinstance(container, kind))
    base.clear(container)
    if isinstance(container, dict):
        for key, value in zip(items[::2], items[1::2]):
            base.__setitem__(container, key, value)
    else:
        (base.extend if base is list else base.update)(container, items)


def make_lazy_modules(subject: Subject) -> None:
    """Runs the model once if it has lazy modules, which cannot be traced before their first call."""
    model = subject.model
    if any(map(torch.nn.parameter.is_lazy, (*model.parameters(), *model.buffers()))):
        state, (args, kwargs) = ModelState(model), subject.inputs()
        stacks.run_users_code(model, *args, **kwargs)
        state.restore_values()


@contextlib.contextmanager
def attributes_kept(model: torch.nn.Module) -> Iterator[None]:
    """Restores the model's attributes after the block, but not the values of its tensors.

    A trace sets attributes as the model does, but writes to no real tensor.
    """
    state = ModelState(model, is_deep=False)
    try:
        yield
    finally:
        state.restore()
