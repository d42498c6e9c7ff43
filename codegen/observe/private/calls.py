"""Hooks on the calls of ops, on backward passes and on `torch.cond`."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from codegen.observe.private.lookup import (
    _C,
    BUILT_IN,
    _autograd,
    _CondOp,
    _Library,
    _library,
    _modes,
    _OpOverload,
    _Packet,
    _ScriptOverload,
    patch,
    pytree,
)
from codegen.observe.private.ops import is_composite

Handler = Callable[[Any, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]


@contextlib.contextmanager
def intercepting(handler: Handler) -> Iterator[None]:
    """Sends each Python call of a custom op to `handler(op, call, args, kwargs)`.

    Unlike a torch mode this sees composite ops, every thread, and the arguments before the
    dispatcher has specialised them. It leaves ATen's ops alone.
    """

    def overload_of(packet: Any, args: Any, kwargs: Any) -> Any:
        names = packet.overloads()
        if len(names) > 1:
            args, kwargs = pytree.tree_map_only(torch.SymInt, lambda _: 1, (args, kwargs))
            with contextlib.suppress(RuntimeError):
                return getattr(
                    packet, _C._jit_resolve_packet(packet._qualified_op_name, *args, **kwargs)
                )
            return None
        return getattr(packet, names[0])

    def through(original: Any) -> Any:
        def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            is_packet = isinstance(self, _Packet)
            name = self._qualified_op_name if is_packet else self._name
            if name.partition("::")[0] not in BUILT_IN:
                op = overload_of(self, args, kwargs) if is_packet else self
                if op is not None:
                    return handler(op, original.__get__(self), args, kwargs)
            return original(self, *args, **kwargs)

        return call

    with contextlib.ExitStack() as stack:
        # An op that has a wrapper op has a class of its own.
        kinds = (_Packet, _OpOverload, _ScriptOverload)
        for owner in {
            *kinds,
            *(c for k in kinds for c in k.__subclasses__() if "routes" in vars(c)),
        }:
            stack.enter_context(patch(owner, "__call__", through))
        yield


class _Surfacing(_modes.TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self, handler: Callable[[Any, Any, Any], Any]) -> None:
        super().__init__()
        self.handler = handler

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # Without autograd, as in inference mode, a composite op gets here undecomposed.
        if isinstance(op, _OpOverload) and op.namespace not in BUILT_IN and is_composite(op._name):
            with self:
                return op._op_dk(_C.DispatchKey.CompositeImplicitAutograd, *args, **(kwargs or {}))
        return self.handler(op, args, kwargs or {})


#: A mode that sends each op that C++ or TorchScript calls to `handler(op, args, kwargs)`.
surfacing = _Surfacing


def around_backward(make: Callable[[Any], Any]) -> contextlib.AbstractContextManager[Any]:
    """Returns a context in which autograd's entry point is replaced by `make(the original)`."""
    return patch(_autograd, "_engine_run_backward", make)


def running_node() -> Any:
    """Returns the node of the autograd graph whose backward this thread is in, if any."""
    return _C._current_autograd_node()


def note_makers(results: list[torch.Tensor], names: tuple[str, ...]) -> None:
    """Records on the results' autograd nodes which ops and functions made them, for `makers`."""
    for node in filter(None, (result.grad_fn for result in results)):
        node.metadata.setdefault("fakegen", names)  # type: ignore[attr-defined]


def makers() -> tuple[str, ...]:
    """Returns the ops and functions whose backward this thread is in."""
    node = running_node()
    owner = getattr(node, "_forward_cls", None)
    names = [f"{owner.__module__}.{owner.__name__}"] if owner else []
    return (*node.metadata.get("fakegen", ()), *names) if node else ()


@contextlib.contextmanager
def before_undefining(callback: Callable[[set[str]], None]) -> Iterator[None]:
    """Calls `callback` with a Library's ops just before it is destroyed, within the block."""

    def on_destroy(original: Any) -> Any:
        def destroy(library: Any) -> Any:
            callback({*library._op_defs})
            return original(library)

        return destroy

    def on_collect(original: Any) -> Any:
        def collect(*args: Any) -> Any:
            callback({*args[3]})
            return original(*args)

        return collect

    with patch(_Library, "_destroy", on_destroy), patch(_library, "_del_library", on_collect):
        yield


@contextlib.contextmanager
def eager_control_flow(on_cond: Callable[..., Any]) -> Iterator[None]:
    """Turns `torch.compile` off in the block, and calls `on_cond` in place of `torch.cond`.

    Both would otherwise trace, and stop at an op with no fake.
    """

    def through(original: Any) -> Any:
        return lambda self, *args: on_cond(*args)

    stance: Any = torch.compiler.set_stance
    with stance("force_eager"), patch(_CondOp, "__call__", through):
        yield
