"""Twins: opaque ops that call the original, for ops and functions that cannot take a fake.

Only tracing sees a twin. Eager calls and TorchScript go to the original.
"""

import contextlib
import functools
import os
import pkgutil
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from . import _torch
from ._entry import NAMESPACE, Entry, Twin
from ._references import replace_references
from ._state import on_removal, shared
from ._torch import pytree

Function = Callable[..., Any]

_running = shared().running


def fake_of(entry: Entry, run: Function) -> Function:
    has_dynamic = "dynamic" in entry.rule.__code__.co_names
    return _torch.with_bindable_sizes(run) if has_dynamic else run


def find_function(name: str) -> Any:
    module, _, rest = name.partition(".")
    script = getattr(sys.modules.get("__main__"), "__file__", None) or ""
    # Importing the running script by its name would run a second copy of it.
    is_script = module not in sys.modules and os.path.basename(script) == f"{module}.py"
    try:
        found = shared().originals.get(name)
        return found or pkgutil.resolve_name(f"__main__:{rest}" if is_script else name)
    except (ImportError, AttributeError):
        return None


def register(entry: Entry, twin: Twin) -> None:
    name = f"{NAMESPACE}::{entry.identifier}"
    tags = (torch.Tag.nondeterministic_seeded,) if twin.random else ()
    op = _torch.define(name, twin.signature, tags)
    replays = twin.random and bool(twin.differentiable)
    shared().twins[entry.name] = op
    originals, key = shared().originals, twin.function or entry.name
    arguments = enumerate(_torch.schema_of(op).arguments)
    written = [i for i, a in arguments if a.alias_info and a.alias_info.is_write]
    # torch takes a backward only for an op that writes nothing.
    trained = f"{name}__pure" if written and twin.differentiable else name
    if trained != name:
        pure = _torch.define(trained, _without_writes(twin.signature), tags)
        op = _writing_caller(entry.name, twin, op, pure, written)
    if key not in originals:
        route = _route_function if twin.function else _route_op
        originals[key] = route(key, _caller(entry, twin, op, replays))

    def call_original(values: Sequence[Any]) -> list[Any]:
        args, kwargs = entry.split(values)
        outer, _running.inside = getattr(_running, "inside", False), True
        try:
            with _torch.with_autograd():
                return entry.results(originals[key](*args, **kwargs))
        finally:
            _running.inside = outer

    def call_on_copies(values: Sequence[Any]) -> list[Any]:
        return call_original(_with_copies(values, written))

    def real(call: Function, *values: Any) -> Any:
        state = [_generator_state(values)] if replays else []
        with torch.no_grad():
            return _packed(_unaliased(call(values), values) + state)

    def fake(*values: Any) -> Any:
        args, kwargs = entry.split(values)
        results = _unaliased(entry.results(entry.run(*args, **kwargs)), values)
        if replays:
            size = _STATE_BYTES.get(_device(values).type) or 16
            results.append(torch.empty(size, dtype=torch.uint8, device="cpu"))
        return _packed(results)

    for each, call in {trained: call_on_copies, name: call_original}.items():
        kernel = functools.partial(real, call)
        _torch.implement(each, kernel, "CompositeExplicitAutograd")
        _torch.register_fake(each, fake_of(entry, fake))
    if twin.differentiable and not shared().defined.get(name):
        shared().defined[name] = True
        if trained == name or not twin.returned:
            _register_backward(trained, twin, call_on_copies, replays)


def _without_writes(signature: str) -> str:
    return re.sub(r"\([^()]*!\)|!", "", signature)


def _with_copies(values: Sequence[Any], positions: Sequence[int]) -> list[Any]:
    return [
        pytree.tree_map_only(Tensor, torch.clone, value) if i in positions else value
        for i, value in enumerate(values)
    ]


def _detached(value: Any) -> Any:
    return pytree.tree_map_only(Tensor, torch.detach, value)


def _writing_caller(
    name: str, twin: Twin, op: Any, pure: Any, written: Sequence[int]
) -> Function:
    """Where a gradient is needed, `pure` gives the results and `op` only the writes."""

    def call(*values: Any) -> Any:
        wanted = _tensors([values[position] for position in twin.differentiable])
        if not (torch.is_grad_enabled() and any(t.requires_grad for t in wanted)):
            return op(*values)
        if twin.returned or twin.random:
            raise RuntimeError(
                f"{name} writes to an argument and returns it or is random, so its twin "
                "has no gradient. Trace it under torch.no_grad()"
            )
        results = pure(*_with_copies(values, written))
        op(
            *[
                _detached(v) if i in twin.differentiable else v
                for i, v in enumerate(values)
            ]
        )
        return results

    return call


def _packed(results: list[Any]) -> Any:
    return tuple(results) if len(results) > 1 else results[0] if results else None


def _unaliased(results: list[Any], arguments: Sequence[Any]) -> list[Any]:
    """A custom op may not return its arguments, or one buffer twice."""
    seen = {_torch.storage_of(t) for t in _tensors(arguments)}

    def fresh(result: Tensor) -> Tensor:
        if _torch.storage_of(result) in seen or result.storage_offset() != 0:
            return result.clone()
        seen.add(_torch.storage_of(result))
        return result

    return list(pytree.tree_map_only(Tensor, fresh, results))


def _tensors(values: Any) -> list[Tensor]:
    return [leaf for leaf in pytree.tree_leaves(values) if isinstance(leaf, Tensor)]


def _caller(entry: Entry, twin: Twin, op: Any, replays: bool) -> Function:
    """Calls the twin as the original is called. Dynamo must be able to trace this."""
    arguments = entry.parsed.arguments
    names = [argument.name for argument in arguments]
    defaults = {a.name: a.default_value for a in arguments if a.has_default_value()}
    count = len(entry.parsed.returns)
    kept, returned = count - len(twin.returned) + replays, dict(twin.returned)
    name = entry.name

    def call(*args: Any, **kwargs: Any) -> Any:
        given, rest = {**defaults, **kwargs}, names[len(args) :]
        if any(n not in rest for n in kwargs) or any(n not in given for n in rest):
            raise TypeError(f"{name} takes {names}; this call does not match")
        values = [*args, *[given[n] for n in rest]]
        outputs = op(*values)
        remaining = [outputs] if kept == 1 else list(outputs) if kept else []
        return _packed(
            [
                values[returned[i]] if i in returned else remaining.pop(0)
                for i in range(count)
            ]
        )

    return call


def _wants_twin(args: Any, kwargs: Any) -> bool:
    inside = getattr(_running, "inside", False)
    return not inside and _torch.is_traced((*args, *kwargs.values()))


def _route_op(name: str, call_twin: Function) -> Any:
    qualified, _, overload = name.partition(".")
    op, packet = _torch.find_op(name), _torch.find_packet(name)

    def router(original: Function, is_mine: Function) -> Function:
        @functools.wraps(original)
        def route(*args: Any, **kwargs: Any) -> Any:
            traced = _wants_twin(args, kwargs) and is_mine(*args, **kwargs)
            return (call_twin if traced else original)(*args, **kwargs)

        return route

    def resolves_here(*args: Any, **kwargs: Any) -> bool:
        if len(packet.overloads()) == 1:
            return True
        # Matching a SymInt against `int` would pin it.
        args, kwargs = pytree.tree_map_only(torch.SymInt, lambda _: 1, (args, kwargs))
        found = _torch.resolve_overload(qualified, *args, **kwargs)
        return bool(found == (overload or "default"))

    _torch.reroute(
        op, qualified, lambda original: router(original, lambda *a, **k: True)
    )
    _torch.reroute(packet, qualified, lambda original: router(original, resolves_here))
    return op


def _route_function(name: str, call_twin: Function) -> Any:
    target = find_function(name)
    is_class = isinstance(target, type) and issubclass(target, torch.autograd.Function)
    original = target.apply if is_class else target

    def route(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling() or _wants_twin(args, kwargs):
            return call_twin(*args, **kwargs)
        return original(*args, **kwargs)

    functools.update_wrapper(route, original)
    vars(route)["__prepare_scriptable__"] = lambda: original  # shares `route`'s cell
    if is_class and "apply" not in vars(target):
        on_removal(delattr, target, "apply")
    on_removal(replace_references, [(route, original)])
    replace_references([(original, route)])
    if is_class:
        target.apply = staticmethod(route)
        # Dynamo would otherwise trace `forward` and never look at `apply`.
        _torch.allow_in_graph(target)
    return original


_STATE_BYTES = {"cpu": torch.get_rng_state().numel()}


def _device(values: Any) -> torch.device:
    devices = (t.device for t in _tensors(values) if t.device.type != "cpu")
    return next(devices, torch.device("cpu"))


def _generator_state(values: Any) -> Tensor:
    device = _device(values)
    if device.type == "cpu":
        return torch.get_rng_state()
    state: Tensor = torch.get_device_module(device).get_rng_state(device)
    return state


@contextlib.contextmanager
def _replaying(state: Tensor | None, values: Any) -> Iterator[None]:
    if state is None:
        yield
        return
    device, current = _device(values), _generator_state(values)
    restore: Function = torch.set_rng_state
    if device.type != "cpu":
        restore = functools.partial(
            torch.get_device_module(device).set_rng_state, device=device
        )
    restore(state)
    try:
        yield
    finally:
        restore(current)


def _register_backward(
    name: str, twin: Twin, call_original: Function, replays: bool
) -> None:
    """The backward is a second opaque op, which runs the original again with autograd on."""
    arguments = _without_writes(twin.signature[1:].rpartition(") -> (")[0])
    extra = "Tensor?[] fakegen_grads, bool[] fakegen_needed, Tensor? fakegen_state"
    backward_op = _torch.define(
        f"{name}__backward", f"({arguments}, {extra}) -> Tensor[]"
    )

    def inputs(values: Sequence[Any], needed: Sequence[bool]) -> list[Tensor]:
        candidates = _tensors([values[position] for position in twin.differentiable])
        return [tensor for tensor, is_needed in zip(candidates, needed) if is_needed]

    def real(*arguments: Any) -> list[Tensor]:
        *given, grads, needed, state = arguments
        with _torch.with_autograd(), torch.enable_grad(), _replaying(state, given):
            values = pytree.tree_map_only(Tensor, Tensor.detach, given)
            wanted = [tensor.requires_grad_() for tensor in inputs(values, needed)]
            pairs = zip(_tensors(call_original(values)), grads)
            live = [
                (out, grad)
                for out, grad in pairs
                if out.requires_grad and grad is not None
            ]
            outputs, seeds = [out for out, _ in live], [grad for _, grad in live]
            found = torch.autograd.grad(outputs, wanted, seeds, materialize_grads=True)
        return _unaliased([grad.contiguous() for grad in found], arguments)

    def fake(*arguments: Any) -> list[Tensor]:
        return [t.new_empty(t.shape) for t in inputs(arguments[:-3], arguments[-2])]

    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        leaves, ctx.structure = pytree.tree_flatten(list(inputs))
        ctx.others = [None if isinstance(leaf, Tensor) else (leaf,) for leaf in leaves]
        candidates = _tensors([inputs[position] for position in twin.differentiable])
        ctx.needed = [tensor.requires_grad for tensor in candidates]
        ctx.is_tensor = [
            isinstance(leaf, Tensor) for leaf in pytree.tree_leaves(output)
        ]
        ctx.save_for_backward(*_tensors(leaves), *_tensors(output)[-1:] * replays)

    def backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        saved = iter(ctx.saved_tensors)
        leaves = [next(saved) if other is None else other[0] for other in ctx.others]
        values = pytree.tree_unflatten(leaves, ctx.structure)
        seeds = [
            g
            for g, is_tensor in zip(pytree.tree_leaves(grads), ctx.is_tensor)
            if is_tensor
        ]
        found = iter(backward_op(*values, seeds, ctx.needed, next(saved, None)))
        needed = iter(ctx.needed)

        def gradient(position: int, value: Any) -> Any:
            if isinstance(value, (list, tuple)) and _tensors(value):
                return [gradient(position, item) for item in value]
            wanted = position in twin.differentiable and isinstance(value, Tensor)
            return next(found) if wanted and next(needed) else None

        return tuple(gradient(position, value) for position, value in enumerate(values))

    _torch.implement(f"{name}__backward", real, "CompositeExplicitAutograd")
    _torch.register_fake(f"{name}__backward", fake)
    torch.library.register_autograd(
        name, backward, setup_context=setup_context, lib=_torch.library(NAMESPACE)
    )
