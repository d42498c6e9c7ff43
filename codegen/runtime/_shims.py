"""What a trace needs of a library besides fakes. Each takes one name from its key of the spec."""

import builtins
import types
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from . import _routing, _torch_routing
from ._names import find_function


class _Symbolic(type):
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, int)

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        value = args[0] if args else None
        if isinstance(value, torch.Tensor) and _torch_routing.is_fake(value):
            return value.long().item()
        return (
            args[0] if args and type(args[0]) is torch.SymInt else int(*args, **kwargs)
        )


def _length(value: Any) -> Any:
    return (
        value.shape[0] if isinstance(value, torch.Tensor) and value.ndim else len(value)
    )


class _KeepingSymbols(TorchFunctionMode):
    """`torch.as_tensor` would make a symbolic integer concrete again."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is torch.as_tensor and len(args) == 1 and type(args[0]) is torch.SymInt:
            dtype = (kwargs or {}).get("dtype") or torch.int64
            func, kwargs = torch.scalar_tensor, {**(kwargs or {}), "dtype": dtype}
        return func(*args, **(kwargs or {}))


def symbolic_ints(name: str) -> None:
    """Keeps `int(tensor)` and `len(tensor)` symbolic in a trace of this function."""
    shadows = {"int": _Symbolic("int", (int,), {}), "len": _length}
    names = {"__builtins__": vars(builtins) | shadows}

    def make(original: Any) -> Callable[..., Any]:
        def route(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_dynamo_compiling() or not _torch_routing.is_tracing():
                return original(*args, **kwargs)
            parts = (None, original.__defaults__, original.__closure__)
            copy = types.FunctionType(
                original.__code__, original.__globals__ | names, *parts
            )
            copy.__kwdefaults__ = original.__kwdefaults__
            with _KeepingSymbols():
                return copy(*args, **kwargs)

        return route

    if (target := find_function(name)) is not None:
        while hasattr(target, "__wrapped__"):
            target = target.__wrapped__
        _routing.intercept(target, make)


def keep_attributes(name: str) -> None:
    """Gives export's fake tensor the attributes of a real tensor of this class."""

    def make(original: Any) -> Callable[..., Any]:
        def from_tensor(mode: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
            fake = original(mode, tensor, *args, **kwargs)
            if isinstance(tensor, kind):
                vars(fake).update(vars(tensor) | vars(fake))
            return fake

        return from_tensor

    if (kind := find_function(name)) is not None:
        _routing.intercept(_torch_routing.fake_tensor_maker(), make)


def script_classes(name: str) -> None:
    """Gives the torchbind class a fake with no state."""
    _torch_routing.register_opaque_class(name)
