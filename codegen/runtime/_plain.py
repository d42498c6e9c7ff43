# mypy: allow-untyped-calls
"""What a standalone module has in the place of a package's helpers: torch's public API only."""

import contextlib
import pkgutil
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from inspect import signature
from itertools import compress
from operator import and_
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


def equal(a: Any, b: Any) -> Any:
    """Returns `a == b`, where a list equals a tuple, with no shape guard."""
    if isinstance(a, (list, tuple)) and isinstance(b, (list, tuple)):
        return len(a) == len(b) and reduce(and_, map(equal, a, b), True)
    if a is None or b is None:
        return a is b
    if isinstance(a, torch.SymBool) or isinstance(b, torch.SymBool):
        return (a & b) | (torch.sym_not(a) & torch.sym_not(b))
    return a == b


def dense_strides(shape: Sequence[int], order: Sequence[int]) -> Sequence[int]:
    """Returns the strides with no gaps for dims in `order`, outermost first."""
    dims = [dim + len(shape) if dim < 0 else dim for dim in order]
    return torch.empty_permuted(shape, dims, device="meta").stride()


def is_row_major(x: Tensor) -> bool:
    """Whether the dims lie in memory in their own order, with or without gaps."""
    steps = [step for step, size in zip(x.stride(), x.shape) if size != 1]
    return x.numel() == 0 or all(a > b for a, b in zip(steps, [*steps[1:], 0]))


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


def _inferred(condition: bool) -> None:
    """Fails outside the calls that a fake was inferred for. A kernel may take more."""
    torch._check(condition, lambda: "outside the fake's domain: widen it if you can")


def call_own(function: str, /, *args: object, **kwargs: object) -> Any:
    """Calls the function that has this dotted name."""
    return pkgutil.resolve_name(function)(*args, **kwargs)


def _call(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Calls a function or applies an `autograd.Function`, importing it only now."""
    function = pkgutil.resolve_name(name)
    return getattr(function, "apply", function)(*args, **kwargs)


def _each(change: Callable[[Tensor], Any], value: Any) -> Any:
    """Returns `value`, with `change` applied to each of its tensors."""
    if isinstance(value, (list, tuple)):
        items = [_each(change, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return change(value) if isinstance(value, Tensor) else value


def _unaliased(results: Any, args: Any) -> Any:
    """Copies each result that is a view, or that shares memory with another tensor."""
    taken: list[Any] = []
    _each(lambda tensor: taken.append(tensor.untyped_storage()), args)

    def own(result: Tensor) -> Tensor:
        taken.append(memory := result.untyped_storage())
        is_view = result.storage_offset() != 0 or not memory.resizable()
        return result.clone() if is_view or memory in taken[:-1] else result

    return _each(own, results)


def _gradients(name: str, grads: Any, needs: Any, *args: Any, copy: bool = True) -> Any:
    """Applies an `autograd.Function` again for its gradients, by default on copies."""
    if not hasattr(pkgutil.resolve_name(name), "apply"):
        raise NotImplementedError(f"{name} is no autograd.Function")
    args = _each(torch.detach, args)
    inputs = [arg.requires_grad_() for arg in compress(args, needs)]
    with torch.inference_mode(False):  # autograd is otherwise off inside an op
        grads, args = _each(torch.clone, (grads, args)) if copy else (grads, args)
    with torch.enable_grad():
        results = _call(name, *args)
    results = results if isinstance(results, tuple) else [results]
    used = [g is not None and r.requires_grad for r, g in zip(results, grads)]
    outputs, seeds = list(compress(results, used)), list(compress(grads, used))
    found = torch.autograd.grad(outputs, inputs, seeds, materialize_grads=True)
    return _unaliased([grad.contiguous() for grad in found], (grads, args))


def _backward_of(op: Any) -> Callable[[Any], Any]:
    """Makes the decorated op, which returns `_gradients`, the backward of `op`."""

    def fake(grads: Any, needed: Any, *args: Any) -> list[Tensor]:
        return [arg.new_empty(arg.shape) for arg in compress(args, needed)]

    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.set_materialize_grads(False)
        ctx.others = [None if isinstance(arg, Tensor) else arg for arg in inputs]
        ctx.save_for_backward(*(a if isinstance(a, Tensor) else None for a in inputs))

    def register(backward_op: Any) -> Any:
        def backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
            saved, needs = ctx.saved_tensors, ctx.needs_input_grad
            args = [other if t is None else t for t, other in zip(saved, ctx.others)]
            found = iter(backward_op(list(grads), [n is True for n in needs], *args))
            nones = [[None] * len(n) if isinstance(n, list) else None for n in needs]
            return tuple(next(found) if n is True else z for n, z in zip(needs, nones))

        backward_op.register_fake(fake)
        op.register_autograd(backward, setup_context=setup_context)
        return backward_op

    return register
