"""The uses of torch's private API that only `decompose` and `export_onnx` need."""

import pickle
import random
import re
import sys
from collections.abc import Callable
from typing import Any

from ._torch import _checked, _mode, _private, has_kernel, pytree


def python_body(op: Any, composite: bool = True) -> Any:
    """Returns a function that runs the op's Python or `composite` kernel, if it has one."""
    dump = _private("_C._dispatch_dump")(op.name())
    line = r"^(CPU|CUDA|Composite\w+)\S*: registered at (?:.*\.py|/dev/null|<.*>):"
    keys = re.findall(line, dump, re.MULTILINE)
    if composite and has_kernel(op.name(), "CompositeImplicitAutograd"):
        keys.append("CompositeImplicitAutograd")  # export has already traced through it

    def body(*args: Any, **kwargs: Any) -> Any:
        values = pytree.tree_leaves((args, kwargs))
        other = "CPU" if any(getattr(v, "is_cuda", False) for v in values) else "CUDA"
        key = getattr(_private("_C.DispatchKey"), [k for k in keys if k != other][0])
        with _private("_C.DisableTorchFunction")():
            return op._op_dk(key, *args, **kwargs)

    return body if keys else None


def trace_safely(function: Any, args: Any, kwargs: Any) -> Any:
    """Calls `function` in a trace. Raises where that would not hold for every call."""
    # A reason is kept, because `function` may catch the error.
    reasons: list[str] = []

    def refuse(reason: str) -> None:
        reasons.append(reason)
        raise RuntimeError(reason)

    def watch(frame: Any, event: str, called: Any) -> None:
        home = event == "c_call" and (called.__module__ or "").partition(".")[0]
        if home and home not in ("torch", "numpy", "optree", *sys.stdlib_module_names):
            refuse(f"it calls native code, {home}.{called.__name__}")

    def decide(node: Any, *_: Any, fallback_value: Any = None, **__: Any) -> Any:
        known = node.shape_env._maybe_evaluate_static(node.expr)
        if known is None and fallback_value is None:
            refuse(f"it needs the value of {node.expr}, which is dynamic")
        return fallback_value if known is None else known

    def generators() -> bytes:
        numpy = sys.modules.get("numpy.random")
        return pickle.dumps((random.getstate(), numpy and numpy.get_state()))

    env, states, profile = _mode("FAKE").shape_env, generators(), sys.getprofile()
    env.evaluate_sym_node = decide
    sys.setprofile(watch)
    try:
        results = function(*args, **kwargs)
    finally:
        sys.setprofile(profile)
        del env.evaluate_sym_node
    if generators() != states:
        reasons.append("it draws from the generator of NumPy or Python")
    if reasons:
        raise RuntimeError(reasons[0])
    return results


def traced_again(program: Any) -> Any:
    """Runs `run_decompositions({})`, which by itself loses the new constants that it finds."""
    module = _private("export._trace")
    trace = module._export_to_aten_ir

    def trace_and_keep(*args: Any, **kwargs: Any) -> Any:
        traced = trace(*args, **kwargs)
        program._constants = traced.constants | program.constants
        return traced

    module._export_to_aten_ir = trace_and_keep
    try:
        return program.run_decompositions({})
    finally:
        module._export_to_aten_ir = trace


@_checked
def untraced(function: Callable[[Any], Any], values: Any) -> Any:
    """Returns `function(values)` on plain fake tensors, and leaves no mark on the trace."""
    fakes = pytree.tree_map(
        _private("_functorch._aot_autograd.functional_utils.from_fun"), values
    )
    with (
        _private("fx.experimental.proxy_tensor.disable_proxy_modes_tracing")(),
        _private("_subclasses.functional_tensor.disable_functional_mode")(),
        _mode("FAKE").shape_env.ignore_fresh_unbacked_symbols(),
    ):
        return function(fakes)


@_checked
def record_onnx_node(node: Any) -> None:
    """Adds a node to the graph that torch's ONNX exporter is building."""
    _private("onnx._internal.exporter._core").current_tracer.nodes.append(node)
