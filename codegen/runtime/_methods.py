"""A function, a method or a closure as a function of values that a schema can hold."""

import ast
import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from ._arrays import as_array, as_tensor
from ._names import find_function
from ._objects import in_traced_modes, key_of, object_of

Function = Callable[..., Any]

#: The path of the instance itself, among its attributes.
SELF = "self"
_SWAPPING = threading.RLock()


class Variables:
    """A closure's free variables. The closure counts as a method of this."""


class Attributes:
    """What a method reads from its instance. `kinds` has a dotted path for each attribute.

    An `argument` or an `array` becomes one of the op's first arguments. Any other must be what its
    text says: an instance of a class, a named object, or after `=` a literal. If `self` is an
    argument, the method runs on that very instance, and otherwise on one that is built from these.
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
        """Returns the op's first arguments, or None for an instance that is not as described.

        Dynamo must be able to trace this.
        """
        if type(instance) is not self.owner:
            return None
        values = []
        for path, kind in self.kinds.items():
            value = instance if path == SELF else _at(instance, path.split("."))
            if path not in self.fixed:
                values.append(torch.from_numpy(value) if kind == "array" else value)
            elif type(value) is not self.fixed[path] and value != self.fixed[path]:
                return None
        return values

    def call(self, method: Function, /, *args: Any, **kwargs: Any) -> Any:
        """Calls the method, given the op's arguments."""
        if SELF not in self.kinds:
            return method(self._built(args), *args[self.count :], **kwargs)
        given = dict(zip((path for path in self.kinds if path not in self.fixed), args))
        instance = given.pop(SELF)
        with _swapped(instance, given):
            return method(instance, *args[self.count :], **kwargs)

    def _built(self, values: Sequence[Any]) -> Any:
        objects, given = {"": _blank(self.owner)}, iter(values)
        for path, kind in self.kinds.items():
            parent, _, name = path.rpartition(".")
            value = self.fixed[path] if path in self.fixed else next(given)
            value = (
                _blank(value)
                if path in self.fixed and isinstance(value, type)
                else value
            )
            owner = vars(objects[parent])
            if path in self.fixed and isinstance(value, torch.nn.Module):
                value.training = owner.get("training", True)
                owner = owner["_modules"]
            objects[path] = owner[name] = value.numpy() if kind == "array" else value
        return objects[""]


def _at(value: Any, names: Sequence[str]) -> Any:
    for name in names:
        value = getattr(value, name, None)
    return value


def _blank(cls: type) -> Any:
    """Returns an instance of `cls`, made without calling its `__init__`."""
    instance: Any = object.__new__(cls)
    if isinstance(instance, torch.nn.Module):
        torch.nn.Module.__init__(instance)
    return instance


@contextlib.contextmanager
def _swapped(instance: Any, values: Mapping[str, Any]) -> Iterator[None]:
    """Gives a live instance the op's arguments for one call, so that gradients reach those."""
    with _SWAPPING, contextlib.ExitStack() as undo:
        for path, value in values.items():
            *parents, name = path.split(".")
            own = vars(_at(instance, parents))
            tables = (own, own.get("_parameters", ()), own.get("_buffers", ()))
            table = next(each for each in tables if name in each)
            undo.callback(table.__setitem__, name, table[name])
            table[name] = value
        yield


class Boundary:
    """Turns the calls of a function into those of its op, and back.

    `names` are the op's arguments. Those in `live` are objects, for which the op takes a key.
    Those in `arrays` are NumPy's, and so is each result that it has as `result0`, `result1`.
    """

    def __init__(
        self,
        names: Sequence[str],
        attributes: Attributes | None,
        live: Sequence[str],
        arrays: Sequence[str],
    ) -> None:
        self.names, self.attributes = list(names), attributes
        self.live, self.arrays = list(live), list(arrays)

    def call_op(self, op: Function, args: Any, kwargs: Any) -> Any:
        """Calls `op` for a call of the function. Returns NotImplemented for another instance.

        Dynamo must be able to trace this.
        """
        if self.attributes is not None:
            if (values := self.attributes.read(args[0])) is None:
                return NotImplemented
            args = (*values, *args[1:])
        return self._across(op, args, kwargs, key_of, as_tensor, as_array)

    def kernel(self, original: Function, find: Function = object_of) -> Function:
        """Returns `original` with the op's arguments and results. `find` looks up a key."""
        if self.attributes is not None:
            original = functools.partial(self.attributes.call, original)

        def call(*args: Any, **kwargs: Any) -> Any:
            with in_traced_modes((*args, *kwargs.values())):
                return self._across(original, args, kwargs, find, as_array, as_tensor)

        return call if self.live or self.arrays else original

    def _across(
        self, target: Function, args: Any, kwargs: Any, *conversions: Function
    ) -> Any:
        for_live, for_array, for_result = conversions

        def passed(name: str, value: Any) -> Any:
            if name in self.live:
                return for_live(value)
            return for_array(value) if name in self.arrays else value

        given = [passed(name, value) for name, value in zip(self.names, args)]
        named = {name: passed(name, value) for name, value in kwargs.items()}
        returned = target(*given, *args[len(given) :], **named)
        results = list(returned) if isinstance(returned, tuple) else [returned]
        converted = [at for at in range(len(results)) if f"result{at}" in self.arrays]
        for at in converted:
            results[at] = for_result(results[at])
        if not converted:
            return returned
        return tuple(results) if isinstance(returned, tuple) else results[0]
