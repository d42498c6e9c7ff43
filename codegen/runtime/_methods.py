"""A method as a function of what it reads from its instance, so that an op can hold it."""

import ast
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from ._names import find_function

Function = Callable[..., Any]


class Attributes:
    """`kinds` has a dotted path for each attribute, a parent before its children.

    An `argument` or an `array` becomes one of the op's first arguments. Any other must be what its
    text says: an instance of a class, a named object, or after `=` a literal.
    """

    def __init__(self, owner: type, kinds: Mapping[str, str]) -> None:
        self.owner, self.kinds = owner, dict(kinds)
        self.fixed = {
            path: (
                ast.literal_eval(kind[1:].strip())
                if kind.startswith("=")
                else find_function(kind)
            )
            for path, kind in kinds.items()
            if kind not in ("argument", "array")
        }
        self.count = len(kinds) - len(self.fixed)

    def read(self, instance: Any) -> list[Any] | None:
        """None for an instance that is not as described. Dynamo must be able to trace this."""
        if type(instance) is not self.owner:
            return None
        objects, values = {"": instance}, []
        for path, kind in self.kinds.items():
            parent, _, name = path.rpartition(".")
            value = objects[path] = getattr(objects[parent], name, None)
            if path not in self.fixed:
                values.append(torch.from_numpy(value) if kind == "array" else value)
            elif type(value) is not self.fixed[path] and value != self.fixed[path]:
                return None
        return values

    def as_function(self, method: Function) -> Function:
        def function(*args: Any, **kwargs: Any) -> Any:
            return method(self.build(args), *args[self.count :], **kwargs)

        return function

    def build(self, values: Sequence[Any]) -> Any:
        objects, given = {"": _blank(self.owner)}, iter(values)
        for path, kind in self.kinds.items():
            parent, _, name = path.rpartition(".")
            value = self.fixed[path] if path in self.fixed else next(given)
            value = _blank(value) if isinstance(value, type) else value
            owner = vars(objects[parent])
            if isinstance(value, torch.nn.Module):
                value.training = owner.get("training", True)
                owner = owner["_modules"]
            objects[path] = owner[name] = value.numpy() if kind == "array" else value
        return objects[""]


def _blank(cls: type) -> Any:
    instance: Any = object.__new__(cls)
    if isinstance(instance, torch.nn.Module):
        torch.nn.Module.__init__(instance)
    return instance
