"""Wrapper ops: opaque ops that call the original, for what cannot take a fake as it is.

Only a trace makes a call of one. On real tensors it is its original, under autograd,
autocast and `torch.func` too, so a saved program keeps all that the op had.
"""

import contextlib
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import torch
from torch import Tensor

from . import _backward, _comparison, _routing, _torch, _torch_routing, _torch_wrappers
from ._entry import RuntimeEntry, packed, split
from ._names import find_function
from ._state import shared
from ._tensors import (
    device_of,
    generator_state,
    tensors_in,
    unaliased,
    with_copies,
    written_by,
)
from ._torch import pytree

Function = Callable[..., Any]

_LAYOUT_TAGS = (
    "needs_contiguous_strides",
    "needs_fixed_stride_order",
    "flexible_layout",
)
#: The size of a generator's state on a device other than the CPU: CUDA's seed and offset.
_DEVICE_STATE_BYTES = 16
#: This many data-dependent sizes are taken as 0 for an empty result: more than a rule has.
_MAX_DYNAMIC_SIZES = 64


@dataclass(frozen=True)
class Wrapper:
    """The op that stands for an entry's op or function while a program is traced."""

    signature: str
    function: str | None = None
    #: For a method; see `Attributes`.
    attributes: Mapping[str, str] | None = None
    #: The arguments that are live objects, and what is a NumPy array; see `Boundary`.
    live: tuple[str, ...] = ()
    arrays: tuple[str, ...] = ()
    differentiable: tuple[int, ...] = ()
    random: bool = False
    #: It has one more argument: the dtype of the autocast region, or None.
    autocast: bool = False
    uniform: bool = False
    copy: bool = False
    exact_strides: bool = False
    backward_writes: bool = False
    #: Results that are a written argument: the result's position, and the argument's.
    returned: Mapping[int, int] = field(default_factory=dict)

    @property
    def pure_signature(self) -> str:
        """The signature with no write declared."""
        return re.sub(r"\([^()]*!\)|!", "", self.signature)

    def finds_function(self) -> bool:
        """Whether the wrapped function can be imported."""
        return find_function(self.function or "") is not None

    def register(self, entry: RuntimeEntry) -> None:
        """Defines the wrapper op with its kernels, and routes traces of the original to it."""
        op = _torch.define(entry.traced, self.signature, _tags(entry, self))
        written, key = written_by(op), self.function or entry.name
        op.wrapper = self
        shared().twins[entry.name] = op
        _Kernels(entry, self, op, ()).register()
        call = op
        # torch takes a backward only for an op that writes nothing.
        if written and self.differentiable and not _is_ordered(entry):
            name = f"{entry.traced}__pure"
            pure = _torch.define(name, self.pure_signature, tuple(op.tags))
            _Kernels(entry, self, pure, written).register()
            call = _writing_caller(entry.name, self, op, pure, written)
        caller = _caller(entry, self, call)
        if key not in shared().originals:
            if self.function:
                names = [argument.name for argument in entry.parsed.arguments]
                crossing = (names, self.attributes, self.live, self.arrays)
                boundary = _routing.boundary_of(key, *crossing)
                function, _ = _routing.route_function(key, boundary, caller)
                original = boundary.kernel(function)
            else:
                original = _routing.route_op(key, caller)
                _take_over_meta(key, caller)
            shared().originals[key] = original
        if self.function:
            return
        if _torch.has_effects(entry.name):
            _torch.keep_in_order(entry.traced)
        # C++ and `torch.func` bypass the wrapper op, so the op's own fake becomes the rule.
        if not (self.autocast or entry.stub) and _torch.has_own_fake(entry.name):
            _torch.register_fake(entry.name, _traceable(entry, entry.run))


def _traceable(entry: RuntimeEntry, rule: Callable[..., Any]) -> Any:
    """Returns `rule` as a fake that also takes data-dependent sizes."""
    return entry.sizes.traceable(entry.name, rule) if entry.sizes else rule


def _is_ordered(entry: RuntimeEntry) -> bool:
    """Whether no call may run twice."""
    return bool(entry.effect and entry.effect.ordered)


def _tags(entry: RuntimeEntry, wrapper: Wrapper) -> tuple[torch.Tag, ...]:
    source = None if wrapper.function else _torch.find_op(entry.name)
    # The first two promise a schema that a wrapper op need not have.
    dropped = ("out", "inplace", *(_LAYOUT_TAGS if wrapper.exact_strides else ()))
    tags = {tag for tag in getattr(source, "tags", ()) if tag.name not in dropped}
    if wrapper.exact_strides:
        tags.add(torch.Tag.needs_exact_strides)
    if entry.effect:
        # Without this tag, tracing runs a call whose arguments are all constants.
        tags.add(torch.Tag.nondeterministic_seeded)
    return tuple(sorted(tags, key=str))


def _take_over_meta(name: str, call_wrapper: Function) -> None:
    """Gives meta tensors the rule. A trace that bypasses the wrapper op goes on as before."""
    op = _torch.find_op(name)
    is_composite = _torch.has_kernel(name, "CompositeImplicitAutograd")

    def kernel(*args: Any, **kwargs: Any) -> Any:
        is_trace = any(map(_torch_routing.is_fake, tensors_in((args, kwargs))))
        if is_trace and not is_composite:
            raise NotImplementedError(
                f"only Python's calls of {name} reach its wrapper op"
            )
        try:
            if not is_trace:
                return call_wrapper(*args, **kwargs)
        except RuntimeError:
            if not is_composite:
                raise
        return _torch_wrappers.run_composite(op, args, kwargs)

    if not _torch.has_fake(name):
        # torch allows a composite op no Meta kernel.
        key = "AutogradMeta" if is_composite else "Meta"
        _torch.implement(name, _torch_wrappers.hidden_from_dynamo(kernel), key)


class _Kernels:
    """The kernels of one wrapper op, which writes to copies of the arguments at `copied`."""

    def __init__(
        self, entry: RuntimeEntry, wrapper: Wrapper, op: Any, copied: Sequence[int]
    ) -> None:
        self.entry, self.wrapper, self.op, self.copied = entry, wrapper, op, copied
        self.replays = wrapper.random and bool(wrapper.differentiable)
        self.writes = bool(written_by(op))

    def register(self) -> None:
        """Registers each kernel at its dispatch key, and the fake."""
        entry, name = self.entry, self.op.name()
        self.backward: Any = None
        if self.wrapper.differentiable and _is_ordered(entry):
            self.backward = _backward.Recorded(entry, self.op, self.results)
        elif self.wrapper.differentiable and not self.writes:
            self.backward = _backward.Replayed(entry, self.op, self.original)
        kernels: dict[str, Function] = {
            "CompositeExplicitAutograd": torch.no_grad()(self.real),
            "Autograd": self.autograd,
            "FuncTorchDynamicLayerFrontMode": self.transformed,
        }
        for key in () if self.wrapper.function else ("AutocastCPU", "AutocastCUDA"):
            if _torch.has_kernel(entry.name, key):
                kernels[key] = functools.partial(self.autocast, key)
        for key, kernel in kernels.items():
            _torch.implement(name, _torch_wrappers.hidden_from_dynamo(kernel), key)
        _torch.register_fake(name, _traceable(entry, self.fake))

    def original(self, values: Sequence[Any]) -> list[Any]:
        """Calls the wrapped op or function with autograd on, and returns a list of results."""
        wrapper, region = self.wrapper, cast(Any, contextlib.nullcontext())
        args, kwargs = split(self.entry, with_copies(values, self.copied))
        if wrapper.autocast:
            region = _torch_wrappers.in_autocast(device_of(values).type, values[-1])
        with _torch_wrappers.with_autograd(), region:
            function = shared().originals[wrapper.function or self.entry.name]
            results = self.entry.results(function(*args, **kwargs))
        if wrapper.uniform:
            results = _uniform(self.entry, values, results)
        return with_copies(results, range(len(results) if wrapper.copy else 0))

    def results(self, values: Sequence[Any]) -> list[Any]:
        """Returns the original's results unaliased, then any generator state for backward."""
        state = [generator_state(values)] if self.replays else []
        return unaliased(self.original(values), values) + state

    def real(self, *values: Any) -> Any:
        """Computes the op on real tensors."""
        return packed(self.results(values))

    def fake(self, *values: Any) -> Any:
        """Returns the rule's results, as `real` would pack them."""
        results = self.entry.results(self.entry.apply(values))
        copied = range(len(results) if self.wrapper.copy else 0)
        results = unaliased(with_copies(results, copied), values)
        if self.replays:
            size = _STATE_BYTES.get(device_of(values).type) or _DEVICE_STATE_BYTES
            results.append(torch.empty(size, dtype=torch.uint8, device="cpu"))
        return packed(results)

    def autograd(self, *values: Any) -> Any:
        """Runs the original on real tensors. In a trace, records the op with its backward."""
        tensors = tensors_in(values)
        is_opaque = _torch_routing.is_tracing() or _torch_wrappers.is_checking_aliases()
        lack_data = (t.is_meta or _torch_routing.is_fake(t) for t in tensors)
        if not (is_opaque or any(lack_data)):
            return self.real(*self.detached(values))
        unpack: Any = torch.autograd.forward_ad.unpack_dual
        if any(unpack(tensor).tangent is not None for tensor in tensors):
            raise NotImplementedError(
                f"{self.entry.name} cannot be traced in forward mode"
            )

        def forward() -> Any:
            with _torch_wrappers.below_autograd():
                return self.op(*values)

        return self.backward.attach(forward, values) if self.backward else forward()

    def detached(self, values: Sequence[Any]) -> Sequence[Any]:
        """Returns `values`, with those detached that an inferred function takes no gradient for.

        Decomposing drops the `detach` before a function that takes no gradient.
        """
        if not (
            self.wrapper.function and (self.entry.inferred or self.entry.self_check)
        ):
            return values
        detach = functools.partial(pytree.tree_map_only, Tensor, torch.detach)
        kept = self.wrapper.differentiable
        return [v if at in kept else detach(v) for at, v in enumerate(values)]

    def transformed(self, *values: Any) -> Any:
        """Calls the original under `torch.func`, because only it has rules for `vmap` and such."""
        source = _torch.find_op(self.entry.name) if not self.wrapper.function else None
        if _torch_routing.is_tracing() and (
            not source or written_by(self.op) != written_by(source)
        ):
            raise NotImplementedError(
                f"{self.entry.name} cannot be traced under torch.func"
            )
        state = [generator_state(values)] if self.replays else []
        return packed(self.original(values) + state)

    def autocast(self, key: str, *values: Any) -> Any:
        """Casts the arguments as the original's autocast rule does, and calls the op.

        The casts go into the graph, because a compiled program runs with autocast off.
        """
        if not _torch_routing.is_tracing():
            return self.real(*values)
        args, kwargs = split(self.entry, values)
        dtypes = iter(
            _torch_wrappers.dtypes_after_autocast(self.entry.name, args, kwargs)
        )
        with _torch.excluding(key):
            cast = pytree.tree_map_only(Tensor, lambda t: t.to(next(dtypes)), values)
            return self.op(*cast)


_STATE_BYTES = {"cpu": torch.get_rng_state().numel()}


def _writing_caller(
    name: str, wrapper: Wrapper, op: Any, pure: Any, written: Sequence[int]
) -> Function:
    """Returns a function that calls a wrapper op which writes and is differentiable.

    Where a gradient is needed, `pure` gives the results and `op` only the writes.
    """

    def call(*values: Any) -> Any:
        wanted = tensors_in([values[position] for position in wrapper.differentiable])
        if not (torch.is_grad_enabled() and any(t.requires_grad for t in wanted)):
            return op(*values)
        if wrapper.returned:
            raise RuntimeError(
                f"{name} writes to an argument and returns it, so its wrapper op "
                "has no gradient. Trace it under torch.no_grad()"
            )
        results = pure(*with_copies(values, written))
        detach = functools.partial(pytree.tree_map_only, Tensor, torch.detach)
        op(
            *[
                detach(v) if i in wrapper.differentiable else v
                for i, v in enumerate(values)
            ]
        )
        return results

    return call


def _caller(entry: RuntimeEntry, wrapper: Wrapper, op: Any) -> Function:
    """Returns a function that takes the original's arguments, and calls the wrapper op.

    Dynamo must be able to trace it.
    """
    arguments = entry.parsed.arguments
    names = [argument.name for argument in arguments]
    defaults = {a.name: a.default_value for a in arguments if a.has_default_value()}
    count = len(entry.parsed.returns)
    returned, name = dict(wrapper.returned), entry.name
    kept = count - len(returned) + (wrapper.random and bool(wrapper.differentiable))
    takes_autocast = wrapper.autocast

    def call(*args: Any, **kwargs: Any) -> Any:
        given, rest = {**defaults, **kwargs}, names[len(args) :]
        if any(n not in rest for n in kwargs) or any(n not in given for n in rest):
            raise TypeError(f"{name} takes {names}; this call does not match")
        values = [*args, *[given[n] for n in rest]]
        if takes_autocast:
            values.append(_torch_wrappers.autocast_dtype(device_of(values).type))
        outputs = op(*values)
        left = [outputs] if kept == 1 else list(outputs) if kept else []
        return packed(
            [
                values[returned[i]] if i in returned else left.pop(0)
                for i in range(count)
            ]
        )

    return call


def _uniform(
    entry: RuntimeEntry, arguments: Sequence[Any], results: list[Any]
) -> list[Any]:
    """Returns `results` made contiguous. An empty one of another rank gets the rule's shape."""

    def conform(real: Any, wanted: Any) -> Any:
        if isinstance(real, (list, tuple)):
            return list(map(conform, real, wanted))
        if isinstance(real, Tensor) and isinstance(wanted, Tensor):
            is_void = real.ndim != wanted.ndim and not real.numel() + wanted.numel()
            return real.reshape(wanted.shape) if is_void else real.contiguous()
        return real

    if all(tensor.numel() for tensor in tensors_in(results)):
        rule = results
    else:
        run = _comparison.runner(entry, arguments)
        rule = run(_comparison.Sizes([0] * _MAX_DYNAMIC_SIZES))
    return list(map(conform, results, rule))
