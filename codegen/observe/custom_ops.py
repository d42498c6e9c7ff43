"""The private parts of a `torch.library.custom_op`, and of dispatching below a mode."""

from collections.abc import Callable, Mapping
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
    """The CustomOpDef of this name, or None."""
    return _torch._library.custom_ops.OPDEFS.get(name)


def parts_of(op: Any) -> Parts:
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
    arguments = _torch._C.parse_schema(name + schema).arguments
    written = [a.name for a in arguments if a.alias_info and a.alias_info.is_write]
    given = [getattr(torch.Tag, tag) for tag in tags]
    return torch.library.custom_op(name, kernel, mutates_args=written, schema=schema, tags=given)


def reference_to(value: Any) -> tuple[Any, ...] | None:
    """How pickle finds an op of `torch.ops` again, or None for any other value."""
    if isinstance(value, _torch._ops.OpOverload):
        return private.find_op, (value._name,)
    if isinstance(value, _torch._ops.OpOverloadPacket):
        return _packet, tuple(value._qualified_op_name.split("::"))
    if isinstance(value, _torch._ops._OpNamespace):
        return _packet, (value.name, None)
    return None


def _packet(namespace: str, name: str | None) -> Any:
    found = getattr(torch.ops, namespace)
    return getattr(found, name) if name else found


def is_custom(op: Any) -> bool:
    """Whether what a dispatch mode is given is an op, and not one of torch's own."""
    return isinstance(op, _torch._ops.OpOverload) and op.namespace not in private.BUILT_IN


def run_kernel(op: Any, args: Any, kwargs: Any) -> Any:
    """From inside a dispatch mode, runs an op's backend kernel as it runs without the mode.

    A mode turns autograd's dispatch keys off for all that is below it. An op that the kernel
    calls, and that has only an autograd kernel, would then not be found.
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
