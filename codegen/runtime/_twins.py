"""Twins: opaque ops that call the original, for ops and functions that cannot take a fake.

Only a trace makes a call of a twin. On real tensors a twin is its original, under
autograd, autocast and `torch.func` too, so a saved program keeps all that the op had.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor

from . import _backward, _comparison, _routing, _torch
from ._entry import Entry, Twin
from ._state import on_removal, shared
from ._symbolic import traceable
from ._tensors import device_of, generator_state, tensors_in, unaliased
from ._torch import pytree

Function = Callable[..., Any]


def register(entry: Entry, twin: Twin) -> None:
    source = None if twin.function else _torch.find_op(entry.name)
    # These two promise a schema that a twin need not have.
    tags = {t for t in getattr(source, "tags", ()) if t.name not in ("out", "inplace")}
    tags |= {torch.Tag.nondeterministic_seeded} if twin.random else set()
    op = _torch.define(entry.traced, twin.signature, tuple(sorted(tags, key=str)))
    written, key = _written(op), twin.function or entry.name
    shared().twins[entry.name] = op
    shared().uniform[entry.name] = twin.uniform
    _Kernels(entry, twin, op, ()).register()
    call = op
    # torch takes a backward only for an op that writes nothing.
    if written and twin.differentiable:
        pure = _torch.define(
            f"{entry.traced}__pure", twin.pure_signature, tuple(op.tags)
        )
        _Kernels(entry, twin, pure, written).register()
        call = _writing_caller(entry.name, twin, op, pure, written)
    caller = _caller(entry, twin, call)
    if key not in shared().originals:
        if twin.function:
            original, undo = _routing.route_function(key, twin.attributes, caller)
            on_removal(undo)
        else:
            original = _routing.route_op(key, caller)
            _take_over_meta(key, caller)
        shared().originals[key] = original
    if source and _torch.has_effects(entry.name):
        _torch.keep_in_order(entry.traced)


def _written(op: Any) -> list[int]:
    arguments = enumerate(_torch.schema_of(op).arguments)
    return [i for i, a in arguments if a.alias_info and a.alias_info.is_write]


def _take_over_meta(name: str, call_twin: Function) -> None:
    """Meta tensors get the rule. A trace that passes the twin by must still stop."""

    def kernel(*args: Any, **kwargs: Any) -> Any:
        if any(map(_torch.is_fake, tensors_in((args, kwargs)))):
            raise NotImplementedError(f"only Python's calls of {name} reach its twin")
        return call_twin(*args, **kwargs)

    keys = ("Meta", "CompositeImplicitAutograd")
    if not any(_torch.has_kernel(name, key) for key in keys):
        _torch.implement(name, kernel, "Meta")


class _Kernels:
    """Those of one twin op, which writes to copies of the arguments at `copied`."""

    def __init__(
        self, entry: Entry, twin: Twin, op: Any, copied: Sequence[int]
    ) -> None:
        self.entry, self.twin, self.op, self.copied = entry, twin, op, copied
        self.replays = twin.random and bool(twin.differentiable)
        self.writes = bool(_written(op))

    def register(self) -> None:
        entry, name = self.entry, self.op.name()
        trains = self.twin.differentiable and not self.writes
        self.backward = (
            _backward.Backward(name, self.twin, self.original) if trains else None
        )
        kernels: dict[str, Function] = {
            "CompositeExplicitAutograd": torch.no_grad()(self.real),
            "Autograd": self.autograd,
            "FuncTorchDynamicLayerFrontMode": self.transformed,
        }
        for key in () if self.twin.function else ("AutocastCPU", "AutocastCUDA"):
            if _torch.has_kernel(entry.name, key):
                kernels[key] = functools.partial(self.autocast, key)
        for key, kernel in kernels.items():
            _torch.implement(name, _torch.hidden_from_dynamo(kernel), key)
        _torch.register_fake(name, traceable(entry.name, self.fake))

    def original(self, values: Sequence[Any]) -> list[Any]:
        twin, region = self.twin, cast(Any, contextlib.nullcontext())
        args, kwargs = self.entry.split(_with_copies(values, self.copied))
        if twin.autocast:
            region = _torch.in_autocast(device_of(values).type, values[-1])
        with _torch.with_autograd(), region:
            function = shared().originals[twin.function or self.entry.name]
            results = self.entry.results(function(*args, **kwargs))
        return (
            _comparison.uniform(self.entry, values, results)
            if twin.uniform
            else results
        )

    def real(self, *values: Any) -> Any:
        state = [generator_state(values)] if self.replays else []
        return _packed(unaliased(self.original(values), values) + state)

    def fake(self, *values: Any) -> Any:
        results = unaliased(self.entry.results(self.entry.apply(values)), values)
        if self.replays:
            size = _STATE_BYTES.get(device_of(values).type) or 16
            results.append(torch.empty(size, dtype=torch.uint8, device="cpu"))
        return _packed(results)

    def autograd(self, *values: Any) -> Any:
        tensors = tensors_in(values)
        is_opaque = _torch.is_tracing() or _torch.is_checking_aliases()
        if not (is_opaque or any(t.is_meta or _torch.is_fake(t) for t in tensors)):
            return self.real(*values)
        unpack: Any = torch.autograd.forward_ad.unpack_dual
        if any(unpack(tensor).tangent is not None for tensor in tensors):
            raise NotImplementedError(
                f"{self.entry.name} cannot be traced in forward mode"
            )

        def forward() -> Any:
            with _torch.below_autograd():
                return self.op(*values)

        return self.backward.attach(forward, values) if self.backward else forward()

    def transformed(self, *values: Any) -> Any:
        """Only the original has rules for `vmap` and the rest of `torch.func`."""
        source = _torch.find_op(self.entry.name) if not self.twin.function else None
        if _torch.is_tracing() and (
            not source or _written(self.op) != _written(source)
        ):
            raise NotImplementedError(
                f"{self.entry.name} cannot be traced under torch.func"
            )
        state = [generator_state(values)] if self.replays else []
        return _packed(self.original(values) + state)

    def autocast(self, key: str, *values: Any) -> Any:
        """The casts go into the graph, because a compiled program runs with autocast off."""
        if not _torch.is_tracing():
            return self.real(*values)
        args, kwargs = self.entry.split(values)
        dtypes = iter(_torch.dtypes_after_autocast(self.entry.name, args, kwargs))
        with _torch.excluding(key):
            cast = pytree.tree_map_only(Tensor, lambda t: t.to(next(dtypes)), values)
            return self.op(*cast)


_STATE_BYTES = {"cpu": torch.get_rng_state().numel()}


def _packed(results: list[Any]) -> Any:
    return tuple(results) if len(results) > 1 else results[0] if results else None


def _with_copies(values: Sequence[Any], positions: Sequence[int]) -> list[Any]:
    return [
        pytree.tree_map_only(Tensor, torch.clone, value) if i in positions else value
        for i, value in enumerate(values)
    ]


def _writing_caller(
    name: str, twin: Twin, op: Any, pure: Any, written: Sequence[int]
) -> Function:
    """Where a gradient is needed, `pure` gives the results and `op` only the writes."""

    def call(*values: Any) -> Any:
        wanted = tensors_in([values[position] for position in twin.differentiable])
        if not (torch.is_grad_enabled() and any(t.requires_grad for t in wanted)):
            return op(*values)
        if twin.returned or twin.random:
            raise RuntimeError(
                f"{name} writes to an argument and returns it or is random, so its twin "
                "has no gradient. Trace it under torch.no_grad()"
            )
        results = pure(*_with_copies(values, written))
        detach = functools.partial(pytree.tree_map_only, Tensor, torch.detach)
        op(
            *[
                detach(v) if i in twin.differentiable else v
                for i, v in enumerate(values)
            ]
        )
        return results

    return call


def _caller(entry: Entry, twin: Twin, op: Any) -> Function:
    """Calls the twin as the original is called. Dynamo must be able to trace this."""
    arguments = entry.parsed.arguments
    names = [argument.name for argument in arguments]
    defaults = {a.name: a.default_value for a in arguments if a.has_default_value()}
    count, returned, name = len(entry.parsed.returns), dict(twin.returned), entry.name
    kept = count - len(returned) + (twin.random and bool(twin.differentiable))
    takes_autocast = twin.autocast

    def call(*args: Any, **kwargs: Any) -> Any:
        given, rest = {**defaults, **kwargs}, names[len(args) :]
        if any(n not in rest for n in kwargs) or any(n not in given for n in rest):
            raise TypeError(f"{name} takes {names}; this call does not match")
        values = [*args, *[given[n] for n in rest]]
        if takes_autocast:
            values.append(_torch.autocast_dtype(device_of(values).type))
        outputs = op(*values)
        left = [outputs] if kept == 1 else list(outputs) if kept else []
        return _packed(
            [
                values[returned[i]] if i in returned else left.pop(0)
                for i in range(count)
            ]
        )

    return call
