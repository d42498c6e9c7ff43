"""A twin's backward in a trace: an opaque op that runs the original again with autograd."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import torch
from torch import Tensor

from . import _torch
from ._entry import Twin
from ._tensors import device_of, generator_state, tensors_in, unaliased
from ._torch import pytree


class Backward:
    def __init__(
        self, name: str, twin: Twin, original: Callable[[Sequence[Any]], list[Any]]
    ) -> None:
        self.name, self.twin, self.original = name, twin, original
        given = twin.pure_signature[1:].rpartition(") -> (")[0]
        more = "Tensor?[] fakegen_grads, bool[] fakegen_needed, Tensor? fakegen_state"
        self.op = _torch.define(f"{name}__backward", f"({given}, {more}) -> Tensor[]")
        real = _torch.hidden_from_dynamo(self.real)
        _torch.implement(self.op.name(), real, "CompositeExplicitAutograd")
        _torch.register_fake(self.op.name(), self.fake)

    def candidates(self, values: Sequence[Any]) -> list[Tensor]:
        return tensors_in([values[position] for position in self.twin.differentiable])

    def inputs(self, values: Sequence[Any], needed: Sequence[bool]) -> list[Tensor]:
        return [t for t, is_needed in zip(self.candidates(values), needed) if is_needed]

    def real(self, *arguments: Any) -> list[Tensor]:
        *given, grads, needed, state = arguments
        with _torch.with_autograd(), torch.enable_grad(), _replaying(state, given):
            values = pytree.tree_map_only(Tensor, Tensor.detach, given)
            wanted = [tensor.requires_grad_() for tensor in self.inputs(values, needed)]
            pairs = zip(tensors_in(self.original(values)), grads)
            live = [(out, g) for out, g in pairs if out.requires_grad and g is not None]
            outputs, seeds = [out for out, _ in live], [grad for _, grad in live]
            found = torch.autograd.grad(outputs, wanted, seeds, materialize_grads=True)
        return unaliased([grad.contiguous() for grad in found], arguments)

    def fake(self, *arguments: Any) -> list[Tensor]:
        return [
            t.new_empty(t.shape) for t in self.inputs(arguments[:-3], arguments[-2])
        ]

    def attach(self, forward: Callable[[], Any], values: Sequence[Any]) -> Any:
        """The results of `forward()`, with this as their backward."""
        needed = [tensor.requires_grad for tensor in self.candidates(values)]
        if not (torch.is_grad_enabled() and any(needed)):
            return forward()
        leaves, structure = pytree.tree_flatten(list(values))
        made: list[Any] = []

        class Function(torch.autograd.Function):
            @staticmethod
            def forward(ctx: Any, *_: Tensor) -> tuple[Tensor, ...]:
                made.append(forward())
                results = tensors_in(made)
                state = results[-1] if self.twin.random else None
                ctx.save_for_backward(*tensors_in(leaves), state)
                return tuple(results)

            @staticmethod
            def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, ...]:
                if torch.is_grad_enabled():
                    raise NotImplementedError(
                        f"a trace of {self.name} has no second derivative"
                    )
                *tensors, state = ctx.saved_tensors
                given = pytree.tree_unflatten(_with(tensors, leaves), structure)
                return tuple(self.op(*given, list(grads), needed, state))

        results = cast(Any, Function).apply(*self.inputs(values, needed))
        return _with(results, made.pop())


def _with(tensors: Sequence[Tensor], values: Any) -> Any:
    """`values`, with `tensors` in the places of its own."""
    remaining = iter(tensors)
    return pytree.tree_map_only(Tensor, lambda _: next(remaining), values)


@contextlib.contextmanager
def _replaying(state: Tensor | None, values: Any) -> Iterator[None]:
    if state is None:
        yield
        return
    device, current = device_of(values), generator_state(values)
    restore: Callable[..., Any] = torch.set_rng_state
    if device.type != "cpu":
        restore = functools.partial(
            torch.get_device_module(device).set_rng_state, device=device
        )
    restore(state)
    try:
        yield
    finally:
        restore(current)
