# mypy: allow-untyped-calls
"""What a standalone module has in the place of a package's helpers: torch's public API only."""

import contextlib
import pkgutil
from collections.abc import Iterator
from inspect import signature
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import (  # noqa: F401
    guard_or_false,
    statically_known_true,
)

Refusal = RuntimeError
_OPTIONS = signature(torch.library.register_fake).parameters
REPLACE: dict[str, Any] = {name: True for name in _OPTIONS if name == "allow_override"}


def if_then_else(test: Any, a: Any, b: Any) -> Any:
    if torch.__version__ < "2.13":
        return a if test else b  # its export may fail on a symbolic choice
    return test.__sym_ite__(a, b)


def dynamic(min: int = 0, max: int | None = None) -> Any:
    size = torch.library.get_ctx().new_dynamic_size()
    torch._check(size >= min)
    torch._check(max is None or size <= max)
    return size


def ceil_div(a: int, b: int) -> int:
    return (a + b - 1) // b if b > 0 else -(-a // b)


@contextlib.contextmanager
def naming(op: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, IndexError) as error:
        error.args = (f"{op}: {error}",)
        raise


def require(condition: bool, text: str) -> None:
    torch._check(condition, lambda: text)


def call_own(function: str, /, *args: object, **kwargs: object) -> Any:
    return pkgutil.resolve_name(function)(*args, **kwargs)
