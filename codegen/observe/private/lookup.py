"""Finds torch's private names at import, and reports a missing one as a version mismatch."""

import contextlib
import pkgutil
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch

from codegen.process.versions import mismatch


def _find(name: str, *attributes: str) -> Any:
    """Returns `module` or `module:object`. Raises FakegenError if it or an attribute is missing."""
    try:
        found = pkgutil.resolve_name(name if ":" in name else f"{name}:")
    except (ImportError, AttributeError):
        raise mismatch(f"has no {name.replace(':', '.')}") from None
    _require(found, name.replace(":", "."), *attributes)
    return found


def _require(owner: Any, name: str, *attributes: str) -> None:
    for attribute in attributes:
        if not hasattr(owner, attribute):
            raise mismatch(f"has no {name}.{attribute}")


# All are looked up now: later, an error could be taken for a fault of the user's model.
_C = _find(
    "torch._C",
    *("_dispatch_has_kernel_for_dispatch_key", "_dispatch_dump", "_jit_resolve_packet"),
    *("_functorch", "DisableTorchFunction", "_dispatch_keys", "_current_autograd_node"),
)
_CondOp = _find("torch._higher_order_ops.cond:CondOp")
_OpOverload = _find("torch._ops:OpOverload")
_ScriptOverload = _find("torch._ops:TorchBindOpOverload")
_autograd = _find("torch.autograd", "_engine_run_backward")
_Packet = _find("torch._ops:OpOverloadPacket")
_Library = _find("torch.library:Library", "_destroy")
_SymNode = _find("torch.fx.experimental.sym_node:SymNode", "guard_int")
_FakeTensor = _find("torch._subclasses.fake_tensor:FakeTensor")
_FunctionalTensor = _find("torch._subclasses.functional_tensor:FunctionalTensor")
_FakeMode = _find(
    "torch._subclasses.fake_tensor:FakeTensorMode", "_maybe_infer_fake_kernel_from_pytree_out"
)
_ShapeEnv = _find(
    "torch.fx.experimental.symbolic_shapes:ShapeEnv",
    *("_log_create_unbacked_symbol", "_log_real_tensor_propagation", "_log_guard"),
)
_NoKernel = _find("torch._subclasses.fake_tensor:UnsupportedOperatorException")
_NEEDS_DATA = (
    _find("torch.fx.experimental.symbolic_shapes:GuardOnDataDependentSymNode"),
    _find("torch._subclasses.fake_tensor:DataDependentOutputException"),
)
_config = _find("torch._functorch.config", "fake_tensor_propagate_real_tensors")
_custom_ops = _find("torch._library.custom_ops:OPDEFS")
_dims = _find("torch.export.dynamic_shapes", "_combine_args", "_tree_map_with_path")
_interned = _find("torch._logging.structured:INTERN_TABLE")
_library = _find("torch.library", "_del_library")
_modes = _find("torch.utils._python_dispatch", "TorchDispatchMode", "_disable_current_modes")
_python_dispatcher = _find("torch._dispatch.python:enable_python_dispatcher")
_registry = _find("torch._library.simple_registry:singleton")
_utils = _find(
    "torch._library.utils", "check_aliasing_constraint", "has_fake_kernel", "MutationChecker"
)
_has_kernel = _C._dispatch_has_kernel_for_dispatch_key
PythonPrinter = _find("torch.utils._sympy.printers:PythonPrinter")
allow_in_graph = _find("torch._dynamo:allow_in_graph")
dynamo_config = _find("torch._dynamo:config")
pytree = _find("torch.utils._pytree")

#: The example's value of each symbol, under a table's present name and its earlier one.
_BACKED = ("backed_var_to_val", "var_to_val")
_UNBACKED = ("real_tensor_prop_unbacked_vals", "unbacked_var_to_val")
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
BUILT_IN = {
    *("aten", "prim", "prims", "profiler", "higher_order", "export", "inductor", "rngprims"),
    *("mkldnn", "mkl", "onednn", "quantized", "_quantized", "debugprims", "fakegen"),
}


def _table(env: Any, *names: str) -> Any:
    """Returns the first of these attributes that a ShapeEnv has."""
    for name in names:
        if hasattr(env, name):
            return getattr(env, name)
    raise mismatch(f"has no ShapeEnv.{names[0]}")


def patch(
    owner: Any, name: str, make: Callable[[Any], Any]
) -> contextlib.AbstractContextManager[Any]:
    """Returns a context in which `owner.name` is replaced by `make(the original)`."""
    return mock.patch.object(owner, name, make(getattr(owner, name)))
