"""Python's built-ins, in forms that keep a size symbolic. They go in the globals of a kernel's modules."""

import builtins
import functools
from collections.abc import Callable
from typing import Any

import torch

from codegen.observe.reading.symbols import is_symbolic

_torch: Any = torch


def _number_type(plain: type, symbolic: type, convert: Callable[[Any], Any]) -> type:
    class Shadow(type):
        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(value, (plain, symbolic))

        def __call__(cls, value: Any = 0, *rest: Any, **options: Any) -> Any:
            value = value.item() if isinstance(value, torch.Tensor) else value
            is_kept = isinstance(value, (torch.SymInt, torch.SymFloat))
            return convert(value) if is_kept else plain(value, *rest, **options)

    return Shadow(plain.__name__, (plain,), {})


def _extreme(plain: Callable[..., Any], symbolic: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def extreme(*given: Any, **options: Any) -> Any:
        items = list(given if given[1:] else given[0])
        are_numbers = all(is_symbolic(item) or type(item) in (int, float) for item in items)
        if items and are_numbers and "key" not in options:
            return functools.reduce(symbolic, items)
        return plain(items, **options)

    return extreme


def _length(value: Any) -> Any:
    return value.shape[0] if isinstance(value, torch.Tensor) and value.ndim else len(value)


_SHADOWS = {
    "int": _number_type(int, torch.SymInt, _torch.sym_int),
    "float": _number_type(float, torch.SymFloat, _torch.sym_float),
    "min": _extreme(min, _torch.sym_min),
    "max": _extreme(max, _torch.sym_max),
    "len": _length,
}


def shadow(namespace: dict[str, Any]) -> bool:
    """Puts the shadows in a module's globals. Returns whether any was new there."""
    missing = [n for n in _SHADOWS if namespace.get(n, vars(builtins)[n]) is vars(builtins)[n]]
    namespace.update((name, _SHADOWS[name]) for name in missing)
    return bool(missing)
