"""How a rule refuses."""

from collections import defaultdict
from collections.abc import Iterable

import torch

from . import _torch

#: The next step for each kind of error, and the id of its failure rule.
ADVICE: dict[str, str] = defaultdict(str)


def describe(value: object) -> str:
    """Returns a value as an error message shows it, such as `float32[2, 3]`."""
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
    """Returns the error for a refused call, with its arguments and the next step."""
    called = ", ".join(f"{name}={describe(value)}" for name, value in arguments)
    return _torch.refusal(f"{op}: {reason}; called with ({called}). {ADVICE[kind]}")
