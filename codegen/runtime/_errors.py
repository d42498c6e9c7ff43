"""How a rule refuses."""

import contextvars
from collections.abc import Iterable
from typing import Any

import torch

from . import _torch
from ._messages import ADVICE

#: Set while a guard tries out values for data-dependent sizes.
TRIAL = contextvars.ContextVar("trial", default=False)
#: Set while a guard runs an inferred rule, whose conditions may ask more than the kernel.
LENIENT = contextvars.ContextVar("lenient", default=False)
#: What answers `dynamic()` in a guard. torch's own context is one for all threads.
SIZES = contextvars.ContextVar[Any]("sizes", default=None)


class Refusal(RuntimeError):
    """A rule has no answer. The caller adds the op's name and its arguments."""

    def __init__(self, reason: str, kind: str = "requires") -> None:
        super().__init__(reason)
        self.kind = kind


def _check(condition: bool, reason: str, kind: str) -> None:
    try:
        # Unlike `if`, this turns a condition on an unbacked size into a run-time check.
        _torch.check(condition)
    except RuntimeError:
        raise Refusal(reason, kind) from None


def require(condition: bool, text: str) -> None:
    if condition is not True and not LENIENT.get():
        _check(condition, f"requires `{text}`", "requires")


def in_domain(condition: bool, text: str) -> None:
    if condition is not True and not LENIENT.get():
        _check(condition, f"the rule has evidence only where `{text}`", "domain")


def assume(condition: bool, text: str) -> None:
    if not TRIAL.get():
        _check(condition, f"the spec assumes `{text}`", "assume")


def no_case() -> Refusal:
    return Refusal("no case of the rule matches", "domain")


def no_rule() -> Refusal:
    return Refusal("its entry in the spec has no rule", "no_rule")


def describe(value: object) -> str:
    if isinstance(value, torch.Tensor):
        dtype = str(value.dtype).removeprefix("torch.")
        return f"{dtype}[{', '.join(map(describe, value.shape))}]"
    if isinstance(value, (list, tuple)):
        return f"[{', '.join(map(describe, value))}]"
    if isinstance(value, torch.SymInt) and value.node.hint is not None:
        return str(value.node.hint)
    return repr(value)


def failure(
    op: str, reason: object, kind: str, arguments: Iterable[tuple[str, object]]
) -> RuntimeError:
    called = ", ".join(f"{name}={describe(value)}" for name, value in arguments)
    return _torch.refusal(f"{op}: {reason}; called with ({called}). {ADVICE[kind]}")
