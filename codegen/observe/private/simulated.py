"""Replaces ATen's CUDA kernels, and reaches the memory of the simulated device."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import torch

from codegen.observe.private.lookup import _C, _has_kernel, _Library
from codegen.observe.private.ops import devices_of, op_names
from codegen.runtime._torch import replacing
from codegen.runtime._torch_wrappers import hidden_from_dynamo


def cuda_ops_with_cpu_kernels() -> list[str]:
    """Returns the ATen ops that run on both CUDA and the CPU, without their namespace."""
    names = (name for name in op_names() if name.startswith("aten::") and _has_kernel(name, "CUDA"))
    return [name.removeprefix("aten::") for name in names if "cpu" in devices_of(name)]


@functools.cache
def _aten() -> Any:
    return _Library("aten", "IMPL")


def replace_cuda_kernel(name: str, kernel: Callable[..., Any]) -> None:
    """Replaces an ATen op's CUDA kernel by `kernel(original, *args, **kwargs)`."""
    original: Any = torch.library.get_kernel(f"aten::{name}", "CUDA")

    def call(keys: Any, *args: Any, **kwargs: Any) -> Any:
        return kernel(functools.partial(original.call_boxed, keys), *args, **kwargs)

    with replacing():
        _aten().impl(name, hidden_from_dynamo(call), "CUDA", with_keyset=True, allow_override=True)


@functools.cache
def tensor_positions(op: Any) -> list[int]:
    """Returns the positions of the op's positional arguments of type `Tensor`."""
    arguments = enumerate(op._schema.arguments)
    return [at for at, a in arguments if str(a.type) == "Tensor" and not a.kwarg_only]


def on_cpu(tensor: torch.Tensor) -> torch.Tensor:
    """Returns a CPU tensor on the same memory as a tensor of the simulated device."""
    alias, storage = torch.empty(0, dtype=tensor.dtype, device="cpu"), tensor.untyped_storage()
    memory = _C._construct_storage_from_data_pointer(
        storage.data_ptr(), alias.device, storage.nbytes()
    )
    alias.set_(memory, tensor.storage_offset(), tensor.shape, tensor.stride())
    _C._set_conj(alias, tensor.is_conj())
    _C._set_neg(alias, tensor.is_neg())
    return alias


def free_pinned_cache() -> None:
    """Empties torch's cache of pinned host memory."""
    _C._host_emptyCache()


def cuda_properties_address() -> int:
    """Returns the address of torch's cached `cudaDeviceProp` for device 0."""
    find = ctypes.CDLL("libtorch_cuda.so")._ZN2at4cuda19getDevicePropertiesEa
    find.restype = ctypes.c_void_p
    return int(find(0))
