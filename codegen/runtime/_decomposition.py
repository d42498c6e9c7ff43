"""Puts plain torch in the place of an exported program's custom ops."""

import pkgutil
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx
from torch.export import ExportedProgram

from . import _torch, _torch_decomposition
from ._guards import insert_guards
from ._names import find_function
from ._registration import ENTRIES
from ._state import shared
from ._torch import pytree
from ._unwrapping import as_wrapper_op, original_body


def decompose(
    program: ExportedProgram, fallback: Callable[[Any], Any] = lambda op: None
) -> ExportedProgram:
    """Returns `program` with each op's reference in its place, and no guard on those.

    An op with no `reference` gets its own Python body if that traces. Any other gets the
    function `fallback(op)`, or stays if that is None.
    """
    done, failed = set[Any](), set[Any]()
    # A reference may call other custom ops, and a body may fail, so this repeats.
    while ops := {node.target for node in _custom_calls(program)} - done:
        bodies = {op: _body(op, failed) for op in ops - failed}
        functions = {op: bodies.get(op) or fallback(op) for op in ops}
        try:
            program = _replaced(program, {op: f for op, f in functions.items() if f})
            done |= ops
        except Exception:
            if not failed & bodies.keys():
                raise
    return program


def export_onnx(program: ExportedProgram, path: Any = None) -> Any:
    """Returns torch's ONNXProgram, saved to `path`. An op that stays is a custom node."""
    try:
        convert = pkgutil.resolve_name("codegen.observe.deploy.conversion:convert")
    except ImportError as error:
        raise ImportError("ONNX needs: pip install 'torch-fakegen[onnx]'") from error
    return convert(program, decompose, path)


def _custom_calls(program: Any) -> list[Any]:
    modules = program.graph_module.modules()
    nodes = (n for m in modules if isinstance(m, fx.GraphModule) for n in m.graph.nodes)
    own = ("aten", "prims", "higher_order")
    return [n for n in nodes if getattr(n.target, "namespace", "aten") not in own]


def _body(op: Any, failed: set[Any]) -> Any:
    """Returns what computes `op`, if anything may. If that raises, `op` joins `failed`."""
    is_opaque = op.namespace == "fakegen" or _torch.has_effects(op.name())
    body = None if is_opaque else _torch_decomposition.python_body(op)

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return _torch_decomposition.trace_safely(body, args, kwargs)
        except Exception:
            failed.add(op)
            raise

    for entry in (e for e in ENTRIES if e.traced == op.name().removesuffix("__pure")):
        if entry.reference:
            return _laid_out(op, _reference(entry, op))
        if entry.wrapper and (body := original_body(entry, op)):
            return _laid_out(op, call)
    return call if body else None


def _reference(entry: Any, op: Any) -> Callable[..., Any]:
    """Returns the entry's reference, as `op` is called. Its errors name the op."""
    name = f"{entry.reference}, the reference of {entry.name},"
    if not callable(function := find_function(entry.reference)):
        raise ValueError(f"{name} is no function that can be imported")
    if entry.wrapper:
        function = as_wrapper_op(entry, op, function)

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return _torch_decomposition.trace_safely(function, args, kwargs)
        except Exception as error:
            raise ValueError(f"{name} does not trace: {error}") from error

    return call


def _laid_out(op: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns `function`, made to give new tensors in the layouts that the op's fake gives.

    The rest of the graph may view a result, or write to it.
    """

    def orders(call: Any) -> list[Any]:
        fakes = pytree.tree_leaves(_torch.unrouted(op)(*call[0], **call[1]))
        return [f.dim_order() if isinstance(f, Tensor) else None for f in fakes]

    def like(value: Any, order: Any) -> Any:
        if order is None:
            return value
        dense = value.permute(order).clone(memory_format=torch.contiguous_format)
        return dense.movedim(tuple(range(len(order))), order)

    def call(*args: Any, **kwargs: Any) -> Any:
        wanted = _torch_decomposition.untraced(orders, (args, kwargs))
        values, structure = pytree.tree_flatten(function(*args, **kwargs))
        return structure.unflatten(map(like, values, wanted))

    returns = _torch.schema_of(op).returns
    return call if returns and not any(r.alias_info for r in returns) else function


def _replaced(program: Any, functions: dict[Any, Any]) -> Any:
    """Returns a copy of `program`, traced again with `functions` in the place of their ops."""
    if not functions:
        return program
    stays = {node.target for node in _custom_calls(program)}
    stays -= {guard for op in functions for guard in shared().guards.get(op, ())[2:]}
    copy = insert_guards(program)
    for node in _custom_calls(copy):
        if node.target not in stays:  # a guard
            node.graph.erase_node(node)
        elif node.target in functions:
            node.target = functions[node.target]
            node.target.__module__ = "fakegen"  # else fx may take it for part of torch
            node.meta.pop("unbacked_bindings", None)  # it makes sizes of its own
        node.graph.owning_module.recompile()
    return _torch_decomposition.traced_again(copy)
