"""A wrapper op's backward in a trace. It is an opaque op that asks the original's autograd."""

import contextlib
import functools
import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import torch
from torch import Tensor

from . import _comparison, _effects, _guards, _torch, _torch_effects, _torch_wrappers
from ._entry import RuntimeEntry, listed, packed
from ._tensors import (
    device_of,
    generator_state,
    tensors_in,
    unaliased,
    with_copies,
    with_tensors,
    written_by,
)
from ._torch import pytree

Original = Callable[[Sequence[Any]], list[Any]]


class _Backward:
    """What both kinds of backward share. `values` has one value per argument of the op."""

    def __init__(self, entry: RuntimeEntry, op: Any, original: Original) -> None:
        self.entry, self.name, self.original = entry, op.name(), original
        self.given, _, self.returns = entry.wrapper.pure_signature[1:-1].rpartition(
            ") -> ("
        )

    def candidates(self, values: Sequence[Any]) -> list[Tensor]:
        """Returns the tensors of the arguments that the spec calls differentiable."""
        return tensors_in([values[at] for at in self.entry.wrapper.differentiable])

    def inputs(self, values: Sequence[Any], needed: Sequence[bool]) -> list[Tensor]:
        """Returns the candidates that `needed` selects."""
        return [t for t, is_needed in zip(self.candidates(values), needed) if is_needed]

    def needed(self, values: Sequence[Any]) -> list[bool]:
        """Returns for each candidate whether this call needs its gradient."""
        return [
            torch.is_grad_enabled() and t.requires_grad for t in self.candidates(values)
        ]

    def protected(self, values: Sequence[Any]) -> list[Any]:
        """Returns `values`, copied if the original's backward writes to what it is given."""
        count = len(values) if self.entry.wrapper.backward_writes else 0
        return with_copies(values, range(count))

    def refuse_second_derivative(self) -> None:
        """Raises if this backward pass is itself being differentiated."""
        if torch.is_grad_enabled():
            raise NotImplementedError(
                f"a trace of {self.name} has no second derivative"
            )


def _gradients(
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    grads: Sequence[Tensor | None],
    keep: bool,
) -> list[Tensor]:
    live = [
        (out, g)
        for out, g in zip(outputs, grads)
        if out.requires_grad and g is not None
    ]
    roots, seeds = [out for out, _ in live], [grad for _, grad in live]
    found = torch.autograd.grad(
        roots, inputs, seeds, retain_graph=keep, materialize_grads=True
    )
    return [grad.contiguous() for grad in found]


class Replayed(_Backward):
    """A backward that runs the original again, from the same state of torch's generator."""

    def __init__(self, entry: RuntimeEntry, op: Any, original: Original) -> None:
        super().__init__(entry, op, original)
        more = "Tensor?[] fakegen_grads, bool[] fakegen_needed, Tensor? fakegen_state"
        self.op = _torch.define(
            f"{self.name}__backward", f"({self.given}, {more}) -> Tensor[]"
        )
        real = _torch_wrappers.hidden_from_dynamo(self.real)
        _torch.implement(self.op.name(), real, "CompositeExplicitAutograd")
        _torch.register_fake(self.op.name(), self.fake)

    def real(self, *arguments: Any) -> list[Tensor]:
        """Runs the original and its backward, and returns the needed gradients."""
        *given, grads, needed, state = arguments
        with _torch_wrappers.with_autograd(), torch.enable_grad(), _replaying(
            state, given
        ):
            values = pytree.tree_map_only(Tensor, Tensor.detach, given)
            wanted = [tensor.requires_grad_() for tensor in self.inputs(values, needed)]
            results = tensors_in(self.original(self.protected(values)))
            found = _gradients(results, wanted, self.protected(grads), False)
        return unaliased(found, arguments)

    def fake(self, *arguments: Any) -> list[Tensor]:
        """Returns an empty tensor for each needed gradient."""
        return [
            t.new_empty(t.shape) for t in self.inputs(arguments[:-3], arguments[-2])
        ]

    def attach(self, forward: Callable[[], Any], values: Sequence[Any]) -> Any:
        """Returns the results of `forward()`, with this as their backward."""
        if not any(needed := self.needed(values)):
            return forward()
        leaves, structure = pytree.tree_flatten(list(values))
        made: list[Any] = []

        class Function(torch.autograd.Function):
            @staticmethod
            def forward(ctx: Any, *_: Tensor) -> tuple[Tensor, ...]:
                made.append(forward())
                results = tensors_in(made)
                state = results[-1] if self.entry.wrapper.random else None
                ctx.save_for_backward(*tensors_in(leaves), state)
                return tuple(results)

            @staticmethod
            def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, ...]:
                self.refuse_second_derivative()
                *tensors, state = ctx.saved_tensors
                given = pytree.tree_unflatten(with_tensors(tensors, leaves), structure)
                return tuple(self.op(*given, list(grads), needed, state))

        results = cast(Any, Function).apply(*self.inputs(values, needed))
        return with_tensors(results, made.pop())


class Recorded(_Backward):
    """Keeps the autograd graph of the one forward call, for an op that may not run again.

    A compiled forward passes its backward only tensors, so the graph stays in a table, and
    lives as long as the tensor that holds its key.
    """

    def __init__(self, entry: RuntimeEntry, op: Any, original: Original) -> None:
        super().__init__(entry, op, original)
        self.op, self.written = op, written_by(op)
        self.graphs: dict[int, tuple[list[Tensor], list[Tensor]]] = {}
        self.keys, self.check = itertools.count(), _comparison.checker(entry)
        tags = tuple({*op.tags, torch.Tag.cudagraph_unsafe})
        returns = ", ".join(filter(None, (self.returns, "Tensor[]", "Tensor")))
        signature = f"({self.given}, bool[] fakegen_needed) -> ({returns})"
        self.record = _torch.define(f"{self.name}__recorded", signature, tags)
        signature = "(Tensor key, Tensor?[] grads, Tensor[] like) -> Tensor[]"
        unsafe = (torch.Tag.cudagraph_unsafe,)
        self.recall = _torch.define(f"{self.name}__recalled", signature, unsafe)
        _guards.implement(self.record, self.real_record, self.fake_record)
        _guards.implement(self.recall, self.real_recall, self.fake_recall)
        _torch.keep_in_order(self.record.name())
        _torch_effects.always_save(self.record)

    def real_record(self, *arguments: Any) -> Any:
        """Runs the original and keeps its autograd graph.

        Returns its results, a list of the written tensors, and the graph's key.
        """
        *given, needed = arguments
        # The graph may save an argument or a result, whose memory a compiler would reuse.
        everything = range(len(given))
        with _torch_wrappers.with_autograd(), torch.enable_grad():
            values = pytree.tree_map_only(Tensor, Tensor.detach, given)
            wanted = [tensor.requires_grad_() for tensor in self.inputs(values, needed)]
            values = with_copies(values, everything)
            results = self.original(values)
        if self.entry.self_check:
            self.check(values, results)
        results.append(tensors_in([values[position] for position in self.written]))
        key = torch.tensor(number := next(self.keys), device="cpu")
        self.graphs[number] = (tensors_in(results), wanted)
        weakref.finalize(key.untyped_storage(), self.graphs.pop, number)
        copies = pytree.tree_map_only(Tensor, lambda t: t.detach().clone(), results)
        return (*copies, key)

    def fake_record(self, *arguments: Any) -> Any:
        """Returns fake tensors for what `real_record` returns."""
        values = with_copies(arguments[:-1], range(len(arguments)))
        results = listed(self.op, self.op(*values))
        results.append(tensors_in([values[position] for position in self.written]))
        key = torch.empty((), dtype=torch.int64, device="cpu")
        return (*with_copies(results, range(len(results))), key)

    def real_recall(self, key: Tensor, grads: list[Tensor], like: list[Tensor]) -> Any:
        """Runs backward through the graph that has this key, and returns the gradients."""
        if int(key) not in self.graphs:
            raise RuntimeError(
                f"{self.entry.name} may not run twice, and the autograd graph of its call is "
                "gone. Do not offload or copy the tensors that are saved for its backward"
            )
        with _torch_wrappers.with_autograd():
            found = _gradients(*self.graphs[int(key)], self.protected(grads), keep=True)
        return [grad.clone() for grad in found]

    def fake_recall(self, key: Tensor, grads: list[Tensor], like: list[Tensor]) -> Any:
        """Returns an empty gradient for each tensor of `like`."""
        return [tensor.new_empty(tensor.shape) for tensor in like]

    def attach(self, forward: Callable[[], Any], values: Sequence[Any]) -> Any:
        """Returns the results of one call, with this as their backward."""
        if not any(needed := self.needed(values)):
            return forward()
        inputs, is_compiling = self.inputs(values, needed), _torch.is_compiling()
        layouts = [(t.shape, t.dtype, t.device) for t in inputs]
        made: list[Any] = []

        class Function(torch.autograd.Function):
            @staticmethod
            def forward(ctx: Any, *_: Tensor) -> tuple[Tensor, ...]:
                if is_compiling:
                    with _torch_effects.saving():
                        *results, key = self.record(*values, needed)
                    ctx.save_for_backward(key)
                else:
                    results = listed(self.op, forward())
                made.append(results)
                return tuple(tensors_in(results))

            @staticmethod
            def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, ...]:
                self.refuse_second_derivative()
                if not is_compiling:
                    raise NotImplementedError(
                        f"{self.entry.name} may not run twice, so only torch.compile can "
                        "trace its backward. An exported program has it when it is run"
                    )
                like = [torch.empty(s, dtype=t, device=d) for s, t, d in layouts]
                return tuple(self.recall(*ctx.saved_tensors, list(grads), like))

        results = with_tensors(cast(Any, Function).apply(*inputs), made.pop())
        if is_compiling:
            _effects.write_back([values[at] for at in self.written], results.pop())
        return packed(results)


@contextlib.contextmanager
def _replaying(state: Tensor | None, values: Any) -> Iterator[None]:
    """Sets torch's generator to `state` for the block, unless that is None."""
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
