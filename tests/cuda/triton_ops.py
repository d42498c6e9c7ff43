"""Custom ops that launch Triton kernels, and have no fakes."""

import torch
import triton
import triton.language as tl


@triton.autotune([triton.Config({"BLOCK": size}) for size in (64, 256)], key=["n"])
@triton.jit
def _interleave(x, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at // 2, mask=at < n), mask=at < n)


@triton.jit
def _count(x, total, n, BLOCK: tl.constexpr = 128):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(total, tl.sum((tl.load(x + at, mask=at < n, other=0) > 0).to(tl.int32)))


@torch.library.custom_op("kernels::interleave", mutates_args=(), device_types="cuda")
def interleave(x: torch.Tensor) -> torch.Tensor:
    out = x.new_empty(*x.shape[:-1], 2 * x.shape[-1])
    n = out.numel()
    _interleave[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x.contiguous(), out, n)
    return out


@torch.library.custom_op("kernels::slots", mutates_args=(), device_types="cuda")
def slots(x: torch.Tensor) -> torch.Tensor:
    total = x.new_zeros(1, dtype=torch.int32)
    _count[(triton.cdiv(x.numel(), 128),)](x.contiguous(), total, x.numel(), num_warps=2)
    return x.new_empty(int(total), 2)


@torch.library.custom_op("kernels::tally", mutates_args=(), device_types="cuda")
def tally(x: torch.Tensor, total: torch.Tensor) -> None:
    _count[(triton.cdiv(x.numel(), 128),)](x.contiguous(), total, x.numel())


@torch.library.custom_op("kernels::tuned", mutates_args=(), device_types="cuda")
def tuned(x: torch.Tensor) -> torch.Tensor:
    interleave(x)
    return x.new_empty(_interleave.best_config.kwargs["BLOCK"])
