# mypy: allow-untyped-calls
"""What a standalone module has in the place of a package's helpers: torch's public API only."""

import contextlib
import functools  # noqa: F401
import pkgutil
from collections.abc import Callable, Iterator, Sequence
from inspect import signature
from itertools import compress
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import (  # noqa: F401
    guard_or_false,
    statically_known_true,
)

Refusal = RuntimeError
_OPTIONS = signature(torch.library.register_fake).parameters
REPLACE: dict[str, Any] = {name: True for name in _OPTIONS if name == "allow_override"}


def if_then_else(test: Any, a: Any, b: Any) -> Any:
    """Returns `a if test else b`, with no shape guard where this torch allows that."""
    if torch.__version__ < "2.13":
        return a if test else b  # its export may fail on a symbolic choice
    bit = test.__sym_ite__(1, 0)  # export fails if only one side is symbolic
    return a * bit + b * (1 - bit)


def dynamic(min: int = 0, max: int | None = None) -> Any:
    size = torch.library.get_ctx().new_dynamic_size()
    torch._check(size >= min)
    torch._check(max is None or size <= max)
    return size


def ceil_div(a: int, b: int) -> int:
    return (a + b - 1) // b if b > 0 else -(-a // b)


@contextlib.contextmanager
def naming(op: str) -> Iterator[None]:
    """Puts the op's name before the message of an error."""
    try:
        yield
    except (RuntimeError, IndexError) as error:
        error.args = (f"{op}: {error}",)
        raise


def require(condition: bool, text: str) -> None:
    """Fails with `text` unless the condition holds."""
    torch._check(condition, lambda: text)


def inferred(condition: bool) -> None:
    """Fails outside the calls that the fake was inferred for. The kernel may take more."""
    torch._check(condition, lambda: "its fake was not inferred for such a call")


def call_own(function: str, /, *args: object, **kwargs: object) -> Any:
    """Calls the function that has this dotted name."""
    return pkgutil.resolve_name(function)(*args, **kwargs)


def call(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Calls a function or applies an `autograd.Function`, which is imported only now."""
    function = pkgutil.resolve_name(name)
    return getattr(function, "apply", function)(*args, **kwargs)


def each(change: Callable[[Tensor], Any], value: Any) -> Any:
    """Returns `value`, with `change` applied to each of its tensors."""
    if isinstance(value, (list, tuple)):
        return type(value)(each(change, item) for item in value)
    return change(value) if isinstance(value, Tensor) else value


def owning(function: Callable[..., Any]) -> Callable[..., Any]:
    """Copies each result that is a view, or shares an argument's or a result's memory."""

    def run(*args: Any, **kwargs: Any) -> Any:
        taken: list[Any] = []
        each(lambda t: taken.append(t.untyped_storage()), (*args, *kwargs.values()))

        def own(result: Tensor) -> Tensor:
            taken.append(memory := result.untyped_storage())
            is_shared = any(memory is other for other in taken[:-1])
            is_view = result.storage_offset() != 0 or not memory.resizable()
            return result.clone() if is_shared or is_view else result

        return each(own, function(*args, **kwargs))

    return run


def copying(function: Callable[..., Any]) -> Callable[..., Any]:
    """Copies every result, because the function keeps its memory."""
    return lambda *args, **kwargs: each(torch.clone, function(*args, **kwargs))


def keeping(*indices: int) -> Callable[..., Any]:
    """Keeps only these results. An op may not return an argument that it writes."""

    def pick(results: Any) -> Any:
        kept = tuple(results[index] for index in indices)
        return kept if len(kept) > 1 else kept[0] if kept else None

    return lambda function: lambda *args, **kwargs: pick(function(*args, **kwargs))


def copies(args: Sequence[Any], *positions: int) -> list[Any]:
    """Returns `args`, with copies at these positions."""
    return [each(torch.clone, a) if i in positions else a for i, a in enumerate(args)]


def call_writing(writing: Any, pure: Any, written: Sequence[int], *args: Any) -> Any:
    """Calls an op that writes. It can have no backward, so `pure` gives results that need one."""
    tensors = (arg for arg in args if isinstance(arg, Tensor))
    if not (torch.is_grad_enabled() and any(t.requires_grad for t in tensors)):
        return writing(*args)
    results = pure(*copies(args, *written))
    writing(*each(torch.detach, args))
    return results


class Context(SimpleNamespace):
    """The `ctx` of an `autograd.Function` inside an op, where autograd is off."""

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        self.saved_tensors = tensors

    def ignore(self, *_: Any) -> None:
        pass

    mark_dirty = mark_non_differentiable = ignore
    save_for_forward = set_materialize_grads = ignore


def save_arguments(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    """A `setup_context` that keeps all arguments."""
    ctx.others = [None if isinstance(arg, Tensor) else arg for arg in inputs]
    ctx.save_for_backward(*(a if isinstance(a, Tensor) else None for a in inputs))


def backward_op(name: str, arguments: str, function: str, writes: bool = False) -> Any:
    """Defines an op that runs an `autograd.Function` again, and then its backward.

    With `writes`, they get copies. Returns the backward for `register_autograd`.
    """
    schema = (
        f"(Tensor?[] fakegen_grads, bool[] fakegen_needed, {arguments}) -> Tensor[]"
    )

    @torch.library.custom_op(name, mutates_args=(), schema=schema)
    def op(grads: Any, needed: Any, *args: Any) -> list[Tensor]:
        grads, args = each(torch.clone, (grads, args)) if writes else (grads, args)
        cls, ctx = pkgutil.resolve_name(function), Context(needs_input_grad=(*needed,))
        if not isinstance(cls, type) or not issubclass(cls, torch.autograd.Function):
            raise NotImplementedError(f"{function} is no autograd.Function")
        if cls.setup_context is torch.autograd.Function.setup_context:
            cls.forward(ctx, *args)
        else:
            cls.setup_context(ctx, args, cls.forward(*args))
        found = cls.backward(ctx, *grads)
        found = [*found] if isinstance(found, tuple) else [found]
        pairs = compress(zip(args, found + [None] * len(args)), needed)
        return [
            a.new_zeros(a.shape).copy_(0 if g is None else g.sum_to_size(a.shape))
            for a, g in pairs
        ]

    @op.register_fake
    def _(grads: Any, needed: Any, *args: Any) -> list[Tensor]:
        return [arg.new_empty(arg.shape) for arg in compress(args, needed)]

    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Any, ...]:
        args = [o if t is None else t for t, o in zip(ctx.saved_tensors, ctx.others)]
        needs = ctx.needs_input_grad
        needed = [n is True for n in needs] + [False] * (len(args) - len(needs))
        found = iter(op(list(grads), needed, *args))
        # A list of tensors gets a list. An `autograd.Function` gives it no gradient.
        return tuple(
            next(found) if n is True else [None] * len(n) if n else None for n in needs
        )

    return backward
