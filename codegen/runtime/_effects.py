"""Keeps every call of an op whose results or effects depend on more than its arguments.

torch's effect tokens do that for an op that writes no argument. For any other op,
functionalisation traces one in its place that writes to copies and returns them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from . import _comparison, _guards, _torch, _torch_effects
from ._entry import NAMESPACE, RuntimeEntry, listed, packed, split
from ._tensors import tensors_in, with_copies, written_by


@dataclass(frozen=True)
class Effect:
    """The feature of an op whose every call must be kept.

    `signature` is that of the op that is traced in the place of the entry's.
    """

    signature: str
    #: False for an op that only draws from torch's generator, which torch can replay.
    ordered: bool = True

    def register(self, entry: RuntimeEntry) -> None:
        """Tells torch not to drop, merge or recompute calls of the entry's op."""
        op = _torch.find_op(entry.traced)
        if self.ordered:
            _torch.keep_in_order(entry.traced)
        _torch_effects.always_save(op)
        returns = _torch.schema_of(op).returns
        if not (returns or _torch.has_fake(entry.traced)):
            _torch.register_fake(entry.traced, lambda *args, **kwargs: None)
        if not any(r.alias_info and not r.alias_info.is_write for r in returns):
            _torch.substitute(op, "call once", _Once(entry, self, op).replacement)


class _Once:
    """An op that a compiler cannot merge, drop or recompute with another result."""

    def __init__(self, entry: RuntimeEntry, effect: Effect, op: Any) -> None:
        self.entry, self.op, self.written = entry, op, written_by(op)
        self.ordered, self.returned = effect.ordered, _returned(op)
        self.check = _comparison.checker(entry)
        name = f"{NAMESPACE}::{entry.identifier}__once"
        tags = tuple(tag for tag in op.tags if tag.name not in ("out", "inplace"))
        self.once = _torch.define(name, effect.signature, tags)
        _guards.implement(self.once, self.real, self.run)
        if self.ordered:
            _torch.keep_in_order(name)

    def run(self, *values: Any) -> Any:
        """Calls the op on copies of its written arguments. Returns its results, then those."""
        copies = with_copies(values if self.ordered else values[:-1], self.written)
        args, kwargs = (copies, {}) if self.entry.wrapper else split(self.entry, copies)
        results = listed(self.op, _torch.unrouted(self.op)(*args, **kwargs))
        kept = [result for at, result in enumerate(results) if at not in self.returned]
        kept += [copies[position] for position in self.written]
        return packed(kept or [torch.empty(0, device="cpu")])

    def real(self, *values: Any) -> Any:
        """Does `run` on real tensors, and checks the results of an inferred rule."""
        returned = self.run(*values)
        if self.entry.self_check and not self.returned:
            self.check(
                values[: len(self.entry.parameters)], listed(self.once, returned)
            )
        return returned

    def replacement(self, *args: Any, **kwargs: Any) -> Any:
        """Traces one call of the op. Returns NotImplemented if the op itself will do."""
        is_void = not _torch.schema_of(self.op).returns
        # Export merges and moves no call, and a token would be one more input of its graph.
        name = (self.once if self.written else self.op).name()
        is_plain = self.ordered and (self.written or not is_void)
        if is_plain and torch.compiler.is_exporting() and _torch.has_effects(name):
            with _torch_effects.without_token(name):
                return self.op(*args, **kwargs)
        is_needed = self.written or (
            is_void and not _torch_effects.loads_void_effects()
        )
        if not (is_needed or _torch.is_compiling()):
            return NotImplemented
        values = self.entry.bind(args, kwargs)
        # A compiler merges no two calls of `empty`, and so none that take its results.
        token = [] if self.ordered else [torch.empty(0, device="cpu")]
        with _torch_effects.saving():
            results = listed(self.once, self.once(*values, *token))
        copies = tensors_in([results.pop() for _ in self.written][::-1])
        write_back([values[position] for position in self.written], copies)
        # Older releases cannot save a program that leaves a list of these unused.
        for copy in () if _torch.is_compiling() else copies:
            _torch.keep_alive(copy)
        for at, position in self.returned.items():
            results.insert(at, values[position])
        return None if is_void else packed(results)


def write_back(arguments: Sequence[Any], copies: Sequence[Tensor]) -> None:
    """Copies each of `copies` into the matching tensor of `arguments`."""
    for tensor, copy in zip(tensors_in(arguments), copies, strict=True):
        is_buffer = copy.requires_grad and not tensor.requires_grad
        tensor.copy_(copy.detach() if is_buffer else copy)


def _returned(op: Any) -> dict[int, int]:
    """Maps the position of each result that is a written argument to that argument's."""
    schema = _torch.schema_of(op)
    return {
        at: position
        for at, result in enumerate(schema.returns)
        for position in written_by(op)
        if result.alias_info
        and result.alias_info.before_set
        == schema.arguments[position].alias_info.before_set
    }
