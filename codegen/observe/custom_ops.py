"""The private APIs of torch that watching and repeating an op's calls need."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch

from codegen.observe import private

_torch: Any = torch
Definition = _torch.library.CustomOpDef


class Parts(NamedTuple):
    """What was given to `custom_op` and to its `register_` methods."""

    name: str
    schema: str
    kernel: Any
    tags: tuple[str, ...]
    has_other_kernels: bool
    fake: Any
    backward: Any
    setup_context: Any
    autocast: Mapping[str, torch.dtype]


def find(name: str) -> Any:
    """Returns the CustomOpDef of this name, or None."""
    return _torch._library.custom_ops.OPDEFS.get(name)


def parts_of(op: Any) -> Parts:
    """Returns the parts of a CustomOpDef."""
    return Parts(
        op._qualname,
        op._schema,
        op._init_fn,
        tuple(tag.name for tag in op._opoverload.tags),
        len(op._backend_fns) > 1,
        op._abstract_fn,
        op._backward_fn,
        op._setup_context_fn,
        {kind: dtype for kind, dtype in getattr(op, "_autocast_dtype", {}).items() if dtype},
    )


def define(name: str, schema: str, kernel: Callable[..., Any], tags: tuple[str, ...]) -> Any:
    """Defines a `custom_op`, with the written arguments that its schema declares."""
    arguments = _torch._C.parse_schema(name + schema).arguments
    written = [a.name for a in arguments if a.alias_info and a.alias_info.is_write]
    given = [getattr(torch.Tag, tag) for tag in tags]
    return torch.library.custom_op(name, kernel, mutates_args=written, schema=schema, tags=given)


def reference_to(value: Any) -> tuple[Any, ...] | None:
    """Returns a pickle reduction for an op of `torch.ops`, or None for any other value."""
    if isinstance(value, _torch._ops.OpOverload):
        return private.find_op, (value._name,)
    if isinstance(value, _torch._ops.OpOverloadPacket):
        return _packet, tuple(value._qualified_op_name.split("::"))
    if isinstance(value, _torch._ops._OpNamespace):
        return _packet, (value.name, None)
    return (_namespaces, ()) if value is torch.ops else None


def _namespaces() -> Any:
    return torch.ops


def _packet(namespace: str, name: str | None) -> Any:
    found = getattr(torch.ops, namespace)
    return getattr(found, name) if name else found


@contextlib.contextmanager
def filling_empty_tensors() -> Iterator[None]:
    """Makes `torch.empty` fill its result, floats with NaN, in the block.

    The public switch would import Inductor.
    """
    was = torch.are_deterministic_algorithms_enabled()
    warned = torch.is_deterministic_algorithms_warn_only_enabled()
    _torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        _torch._C._set_deterministic_algorithms(was, warn_only=warned)


def inlined(function: Any) -> Callable[..., Any]:
    """Returns an `autograd.Function` as export traces it: its `forward` alone."""
    if function.setup_context is not torch.autograd.Function.setup_context:
        return function.forward  # type: ignore[no-any-return]
    context = torch.autograd.function.FunctionCtx()

    def call(*args: Any) -> Any:
        vars(context)["needs_input_grad"] = tuple(getattr(a, "requires_grad", False) for a in args)
        return function.forward(context, *args)

    return call


def may_be_held(results: list[Any], index: int) -> bool:
    """Returns whether something besides the caller may hold a just-returned result's memory.

    The caller refers to it twice: from `results`, and from what the op returned.
    """
    if not isinstance(results[index], torch.Tensor) or results[index].layout is not torch.strided:
        return False
    if sys.getrefcount(results[index]) > 3:
        return True
    tensor = results[index]
    storage, base = tensor.untyped_storage(), tensor._base
    # The tensor and `storage` use it. So do the base of a view, and a backward that has saved it.
    users = 2 + (base is not None) + (tensor.grad_fn is not None)
    is_lent = not storage.resizable() or (base is not None and sys.getrefcount(base) > 3)
    return bool(
        tensor.numel() and (is_lent or _torch._C._storage_Use_Count(storage._cdata) > users)
    )


def is_custom(op: Any) -> bool:
    """Returns whether what a dispatch mode is given is an op, and not one of torch's own."""
    return isinstance(op, _torch._ops.OpOverload) and op.namespace not in private.BUILT_IN


def run_kernel(op: Any, args: Any, kwargs: Any) -> Any:
    """Runs an op's backend kernel from inside a dispatch mode, as it runs without the mode.

    A mode turns autograd's dispatch keys off for all that is below it. An op that the kernel calls,
    and that has only an autograd kernel, would then not be found.
    """
    leaves = private.pytree.tree_leaves((args, kwargs))
    tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
    is_last_mode = not _torch._C._len_torch_dispatch_stack()
    if not (tensors and is_last_mode and all(map(private.has_data, tensors))):
        return op(*args, **kwargs)
    keys = _torch._C._dispatch_keys(tensors[0])
    for tensor in tensors[1:]:
        keys = keys | _torch._C._dispatch_keys(tensor)
    backend = keys & _torch._C._dispatch_keyset_full_after(_torch._C.DispatchKey.BackendSelect)
    with _torch.overrides.enable_reentrant_dispatch():
        included = _torch._C._dispatch_tls_local_include_set()
        for key in (_torch._C.DispatchKey.Python, _torch._C.DispatchKey.PythonTLSSnapshot):
            included = included.remove(key)
        excluded = _torch._C._dispatch_tls_local_exclude_set()
        with _torch._C._ForceDispatchKeyGuard(included, excluded):
            return op.redispatch(backend, *args, **kwargs)
