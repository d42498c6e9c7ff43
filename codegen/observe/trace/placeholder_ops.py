"""Puts a placeholder op in the place of each op with no usable fake, so that a trace goes on."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from codegen.evidence.capture import Capture
from codegen.observe import private, values
from codegen.observe.kernels import fakes


class PlaceholderOps:
    """Traces calls as a placeholder op, whose sizes are unbacked and taken from real results."""

    def __init__(self) -> None:
        self.used = self.is_making = False
        self._results: list[tuple[list[torch.Tensor], bool]] = []

    @functools.cached_property
    def _op(self) -> Any:
        def real(tensors: Sequence[torch.Tensor], ticket: int) -> list[torch.Tensor]:
            return [tensor.contiguous().clone() for tensor in self._results[ticket][0]]

        def fake(tensors: Sequence[torch.Tensor], ticket: int) -> list[torch.Tensor]:
            results, is_drafting = self._results[ticket]

            def size(n: int) -> Any:
                is_open = n > 1 and is_drafting
                return torch.library.get_ctx().new_dynamic_size(min=2) if is_open else n

            self.is_making = True
            try:
                return [
                    torch.empty([*map(size, r.shape)], dtype=r.dtype, device=r.device)
                    for r in results
                ]
            finally:
                self.is_making = False

        schema = "(Tensor[] tensors, int ticket) -> Tensor[]"
        op = torch.library.custom_op("fakegen::placeholder", real, mutates_args=(), schema=schema)
        op.register_fake(fake)
        return op

    def call(self, capture: Capture, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Traces one call as the placeholder op.

        Its results are like those of `function` on the real values, or else like the observed ones.
        """
        self.used = True
        leaves, structure = private.pytree.tree_flatten((args, kwargs))
        real = [private.real_value(leaf) for leaf in leaves]
        is_drafting = private.is_drafting() and all(
            a is None or b is not None for a, b in zip(leaves, real)
        )
        with private.outside_modes(), torch.no_grad():
            if is_drafting:
                real_args, real_kwargs = private.pytree.tree_unflatten(real, structure)
                returned = function(*real_args, **real_kwargs)
            else:
                returned = fakes.as_observed(capture, *leaves)
        outputs, structure = private.pytree.tree_flatten(returned)
        self._results.append((values.tensors_in(outputs), is_drafting))
        if not self._results[-1][0]:
            return returned
        made = iter(self._op(values.tensors_in(leaves), len(self._results) - 1))
        traced = [next(made) if isinstance(leaf, torch.Tensor) else leaf for leaf in outputs]
        return private.pytree.tree_unflatten(traced, structure)
