"""Triton kernels, and launchers of them that are no ops."""

import torch
import triton
import triton.language as tl

BLOCK = 32


@triton.jit
def _moved(pointer, step):
    return pointer + step


@triton.jit
def _scale(x, out, n, factor, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(_moved(out, at), tl.load(_moved(x, at), mask=at < n) * factor, mask=at < n)


@triton.jit
def _put(pointer, value, MODE: tl.constexpr):
    if MODE == 7:
        tl.atomic_add(pointer, value)


@triton.jit
def scatter(x, ids, out, total, n, KIND: tl.constexpr):
    for step in range(n):
        if tl.load(ids) < 0:
            out += step.to(tl.int64)
        tl.store(out + tl.load(ids), tl.load(x + tl.arange(0, 1)).sum())
        x, ids = x + 1, ids + 1
    _put(total, 1.0, KIND)


@triton.jit
def described(source, target):
    target.store([0, 0], source.load([0, 0]))


def scale(x, factor):
    out = x.new_empty(x.shape)
    _scale[(triton.cdiv(x.numel(), BLOCK),)](x.contiguous(), out, x.numel(), factor, BLOCK)
    return out


class Double(torch.autograd.Function):
    """It works in place, both ways, on what is contiguous."""

    @staticmethod
    def forward(ctx, x):
        x = x.contiguous()
        _scale[(triton.cdiv(x.numel(), BLOCK),)](x, x, x.numel(), 2.0, BLOCK)
        return x.view(x.shape)

    @staticmethod
    def backward(ctx, grad):
        return Double.forward(ctx, grad)
