"""Python kernels whose rules can be read. As a program, it calls each of them once."""

import ctypes
import functools
import math

import torch
from torch import Tensor
from torch.library import custom_op

library, libc = torch.library.Library("read", "FRAGMENT"), ctypes.CDLL(None)
MODES = {"pairs": 2, "quads": 4}


@custom_op("read::far_cap", mutates_args=())
def far_cap(x: Tensor) -> Tensor:
    return x.flatten()[: 1 << 30].clone()


@custom_op("read::far_branch", mutates_args=())
def far_branch(x: Tensor) -> Tensor:
    rows, columns = x.shape
    is_huge = rows > 70_000 and columns > 70_000
    return x.new_empty(len(x), 2 if is_huge else 1, dtype=torch.int64 if is_huge else torch.int32)


def tiles(block, x, heads, mode):
    """Its schema says `int`, which the dispatcher would specialise."""
    assert isinstance(heads, int) and x.ndim == 1
    if heads < 1:
        raise ValueError("bad input")
    return x.new_empty(int(math.ceil(len(x) / block)) * heads, MODES[mode])


library.define("tiles(Tensor x, int heads, str mode) -> Tensor")
library.impl("tiles", functools.partial(tiles, 100_000_000), "CPU")


@custom_op("read::through_pointers", mutates_args=())
def through_pointers(x: Tensor) -> Tensor:
    assert x.numel() > 0
    out = torch.empty(1 << (x.numel() - 1).bit_length(), dtype=torch.uint8)
    libc.memset(ctypes.c_void_p(out.data_ptr()), 0, ctypes.c_size_t(out.numel()))
    return out


@custom_op("read::rare_data", mutates_args=())
def rare_data(x: Tensor) -> tuple[Tensor, Tensor]:
    (length,) = x.shape
    kept = length - int((x == 12345).sum())
    return x.new_zeros(kept), x.new_zeros(kept, 2)


@functools.cache
def table():
    return torch.ones(3)


@custom_op("read::cached", mutates_args=())
def cached(x: Tensor) -> Tensor:
    return x.sum(-1, keepdim=True) * table()


@custom_op("read::cap_of_halves", mutates_args=())
def cap_of_halves(x: Tensor) -> Tensor:
    (length,) = x.shape
    return x.new_zeros(min(length, 50_000_000) if x.dtype == torch.float16 else length)


@custom_op("read::cap_in_bytes", mutates_args=())
def cap_in_bytes(x: Tensor) -> Tensor:
    return x.new_zeros(min(x.numel(), (1 << 28) // x.element_size()))


@custom_op("read::by_bytes", mutates_args=())
def by_bytes(x: Tensor) -> Tensor:
    return x.new_zeros(2 if x.nbytes > 1 << 30 else 1)


@custom_op("read::by_storage", mutates_args=())
def by_storage(x: Tensor) -> Tensor:
    return x.new_zeros(2 if x.numel() * x.itemsize > 1 << 30 else 1)


@custom_op("read::by_product", mutates_args=())
def by_product(x: Tensor) -> Tensor:
    return x.new_zeros(2 if math.prod(x.size()) * torch.finfo(x.dtype).bits > 1 << 33 else 1)


@custom_op("read::prefixed", mutates_args=())
def prefixed(x: Tensor, kind: str) -> Tensor:
    return x.new_zeros(x.shape, dtype=torch.uint8 if kind.startswith("int") else torch.float16)


@custom_op("read::range_by_dtype", mutates_args=())
def range_by_dtype(x: Tensor, least: int, dtype: torch.dtype) -> Tensor:
    if least < torch.iinfo(dtype).min:
        raise ValueError("least is out of range")
    return x.new_zeros(x.shape, dtype=dtype)


if __name__ == "__main__":
    range_by_dtype(torch.ones(10), -100, torch.int8)
    cap_of_halves(torch.ones(10))
    cap_in_bytes(torch.ones(10))
    by_bytes(torch.ones(10))
    by_storage(torch.ones(10))
    by_product(torch.ones(10))
    prefixed(torch.ones(3), "int8")
    far_cap(torch.ones(3, 4))
    far_branch(torch.ones(3, 4))
    torch.ops.read.tiles(torch.ones(8), 3, "pairs")
    through_pointers(torch.ones(8))
    rare_data(torch.ones(8))
    cached(torch.ones(2, 5))
