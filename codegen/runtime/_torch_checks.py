"""The uses of torch's private API that only guards and an inferred rule's checks need."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch

from ._torch import (
    _checked,
    _is_instance,
    _mode,
    _private,
    excluding,
    keep_alive,
)


def is_lowered(op: Any) -> bool:
    """Whether Inductor has code of its own for the op, and will not call its kernel."""
    tables: Any = sys.modules.get("torch._inductor.lowering")
    if not tables:
        return False
    is_own = op in tables.lowerings and op not in tables.fallbacks
    return is_own or op in tables.decompositions


@_checked
def after_export(op: Any, callback: Callable[[Any], None] | None) -> None:
    """Gives `callback` the results of each call that export records; None ends that."""
    vars(op).pop("_get_dispatch", None)
    if callback is None:
        return
    find_handler, recording = op._get_dispatch, _private("_C.DispatchKey").PreDispatch

    def find(key: Any) -> Any:
        handler = find_handler(key)

        def record(*args: Any, **kwargs: Any) -> Any:
            callback(results := handler(*args, **kwargs))
            return results

        is_recording = key == recording and callable(handler)
        return record if is_recording and torch.compiler.is_exporting() else handler

    op._get_dispatch = find


@functools.cache
def _asserts_sizes() -> bool:
    """Whether `_assert_tensor_metadata` takes sizes in a trace. Older fakes refuse any."""
    fakes = _private("_subclasses.fake_impls.op_implementations_dict")
    op = torch.ops.aten._assert_tensor_metadata.default
    with _private("utils._python_dispatch._disable_current_modes")():
        with _private("_C.DisableTorchFunction")(), excluding("PreDispatch"):
            try:
                fakes[op](None, op, torch.empty(2), [2])
            except (AssertionError, RuntimeError):
                return False
    return True


@_checked
def assert_metadata(tensor: torch.Tensor) -> None:
    """Traces torch's own assertions that the real tensor has this one's dtype and sizes."""
    holds, shape = torch.ops.aten._assert_tensor_metadata.default, list(tensor.shape)
    if _asserts_sizes():
        holds(tensor, shape, dtype=tensor.dtype)
    elif _private("fx.experimental.symbolic_shapes.free_unbacked_symbols")(tensor):
        keep_alive(tensor)
    else:
        # A split raises on any other size, and the assertion keeps it in the graph.
        with _mode("FAKE").shape_env.suppress_guards():
            for dim, size in enumerate(shape):
                (tensor,) = torch.ops.aten.split_with_sizes.default(tensor, [size], dim)
            keep_alive(tensor)


def fake_mode() -> Any:
    """Returns a new FakeTensorMode, with no ShapeEnv."""
    return _private("_subclasses.fake_tensor.FakeTensorMode")()


@_checked
def with_graph(program: Any, graph_module: Any) -> Any:
    """Returns a copy of an ExportedProgram that has another graph module."""
    return program._update(graph_module, program.graph_signature)


def functionalized_op(node: Any) -> Any:
    """Returns the op that a node calls, also from inside `auto_functionalized`."""
    module = "_higher_order_ops.auto_functionalize"
    kinds = ("AutoFunctionalized", "AutoFunctionalizedV2")
    is_wrapped = any(_is_instance(node.target, module, kind) for kind in kinds)
    return node.args[0] if is_wrapped else node.target
