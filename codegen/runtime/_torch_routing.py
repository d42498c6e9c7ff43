"""The uses of torch's private API that only routing and shims need."""

from collections.abc import Callable
from typing import Any, cast

import torch

from ._torch import _checked, _mode, _private, skip_frames

#: Dynamo skips a function that has one of these attributes, and traces what it wraps.
UNWRAP_ATTRIBUTES = ("_torchdynamo_inline", "__script_if_tracing_wrapper")


@_checked
def reroute(
    op: Any, applies: Callable[[Any, Any], bool], wrapper: Callable[..., Any]
) -> None:
    """Gives an op or a packet a subclass, whose calls in a trace go to `wrapper`.

    Its hash, its attributes and its dispatch tables stay as they were.
    """
    if "routes" not in vars(base := type(op)):
        routes: list[Any] = []
        count_modes = _private("_C._len_torch_dispatch_stack")
        is_plain = base in map(_private, ("_ops.OpOverload", "_ops.OpOverloadPacket"))
        is_plain &= getattr(base.__call__, "__module__", "") == base.__module__
        is_plain &= not vars(op).get("_has_torchbind_op_overload")

        def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            if is_plain and not count_modes():
                return self._op(*args, **kwargs)
            for is_wanted, route in routes if is_tracing() else ():
                if is_wanted(args, kwargs):
                    return route(*args, **kwargs)
            return base.__call__(self, *args, **kwargs)

        skip_frames(call, callees="DEFAULT")
        op.__class__ = type(
            base.__name__, (base,), {"__call__": call, "routes": routes}
        )
    type(op).routes.append((applies, wrapper))


def resolve_overload(packet: str, args: Any, kwargs: Any) -> str:
    """Returns the name of the packet's overload that these arguments match."""
    return str(_private("_C._jit_resolve_packet")(packet, *args, **kwargs))


def fake_tensor_maker() -> Any:
    """Returns `FakeTensorMode.from_tensor`, for a shim to intercept."""
    return _private("_subclasses.fake_tensor.FakeTensorMode.from_tensor")


class _NoState:
    """An `__obj_flatten__` that only objects of one torchbind class have, if they lack one."""

    def __init__(self, qualified: str) -> None:
        self.qualified = qualified
        self.earlier = vars(torch.ScriptObject).get("__obj_flatten__")

    def __get__(self, instance: Any, owner: type) -> Any:
        if instance is not None and instance._type().qualified_name() == self.qualified:
            if not instance._has_method("__obj_flatten__"):
                return tuple
        if self.earlier is None:
            raise AttributeError("__obj_flatten__")  # Python goes on to `__getattr__`
        return self.earlier.__get__(instance, owner)


@_checked
def register_opaque_class(name: str) -> None:
    """Gives a torchbind class a fake with no state, unless it has a fake.

    torch keeps the calls of its ops in order by itself.
    """
    registry = _private("_library.fake_class_registry")
    qualified = f"__torch__.torch.classes.{name}"
    if registry.has_fake_class(qualified):
        return
    fake = type("Opaque", (), {"__obj_unflatten__": classmethod(lambda cls, _: cls())})
    registry.register_fake_class(name.replace(".", "::"), fake)
    # torch asks every object for its state, also on each call of a compiled function.
    cast(Any, torch.ScriptObject).__obj_flatten__ = _NoState(qualified)


def traced_array() -> Any:
    """Returns torch's class for a traced NumPy array. Its `tensor` holds the data."""
    return _private("_numpy.ndarray")


def fill_dynamo_tables() -> None:
    """Makes Dynamo list torch's functions now, before one of them is patched."""
    _private("_dynamo.trace_rules.get_torch_obj_rule_map")()
    _private("_dynamo.variables.torch.TorchInGraphFunctionVariable._get_handlers")()


def allow_in_graph(function: Any) -> None:
    """Makes Dynamo put a call of `function` in its graph, and not trace into it."""
    compiler: Any = torch.compiler
    compiler.allow_in_graph(function)


def find_packet(name: str) -> Any:
    """Returns the OpOverloadPacket of the op `name`, or None if it is not defined."""
    namespace, _, rest = name.partition("::")
    return getattr(getattr(torch.ops, namespace), rest.partition(".")[0], None)


def is_tracing() -> bool:
    """Whether this thread is in a fake or proxy mode. Any other mode counts as eager."""
    if not _private("_C._len_torch_dispatch_stack")():
        return False
    return bool(_mode("FAKE") or _mode("PROXY"))


def is_fake(tensor: torch.Tensor) -> bool:
    """Whether it is a FakeTensor."""
    return isinstance(tensor, _private("_subclasses.fake_tensor.FakeTensor"))
