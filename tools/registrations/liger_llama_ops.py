"""Liger's RMSNorm, RoPE and SwiGLU as custom ops, registered without fakegen."""

import torch
from liger_kernel.ops.rms_norm import (
    _str_to_casting_mode,
    rms_norm_backward,
    rms_norm_forward,
)
from liger_kernel.ops.rope import rope_backward, rope_forward
from liger_kernel.ops.swiglu import swiglu_backward, swiglu_forward
from liger_kernel.ops.utils import calculate_settings
from torch import Tensor


@torch.library.custom_op("liger::rms_norm", mutates_args=())
def _rms_norm(
    X: Tensor,
    W: Tensor,
    eps: float,
    offset: float,
    casting_mode: str,
    row_mode: bool | None,
) -> tuple[Tensor, Tensor]:
    Y, _, rstd, *_ = rms_norm_forward(
        X.contiguous(), W.contiguous(), eps, offset, casting_mode, row_mode
    )
    return Y, rstd


@_rms_norm.register_fake
def _(X, W, eps, offset, casting_mode, row_mode):
    dtype = X.dtype if casting_mode == "none" else torch.float32
    return X.new_empty(X.shape), X.new_empty(X.numel() // X.shape[-1], dtype=dtype)


@torch.library.custom_op("liger::rms_norm_backward", mutates_args=())
def _rms_norm_backward(
    dY: Tensor,
    X: Tensor,
    W: Tensor,
    rstd: Tensor,
    offset: float,
    casting_mode: str,
    row_mode: bool | None,
) -> tuple[Tensor, Tensor]:
    dY, X, W = dY.contiguous(), X.contiguous().view(-1, X.shape[-1]), W.contiguous()
    mode, settings = _str_to_casting_mode[casting_mode], calculate_settings(X.shape[-1])
    return rms_norm_backward(dY, X, W, rstd, offset, mode, *settings, False, row_mode)


@_rms_norm_backward.register_fake
def _(dY, X, W, *_):
    return dY.new_empty(dY.shape), W.new_empty(W.shape)


def _rms_norm_setup(ctx, inputs, output):
    X, W, _, *ctx.options = inputs
    ctx.save_for_backward(X, W, output[1])


def _rms_norm_grad(ctx, dY, _):
    dX, dW = _rms_norm_backward(dY, *ctx.saved_tensors, *ctx.options)
    return dX, dW, None, None, None, None


_rms_norm.register_autograd(_rms_norm_grad, setup_context=_rms_norm_setup)


def LigerRMSNormFunction_op(
    X, W, eps, offset=0.0, casting_mode="llama", in_place=True, row_mode=None
):
    return _rms_norm(X, W, eps, offset, casting_mode, row_mode)[0]


def _token_major(x):
    return x.transpose(1, 2).clone(memory_format=torch.contiguous_format).transpose(1, 2)


@torch.library.custom_op("liger::rope", mutates_args=())
def _rope(
    q: Tensor,
    k: Tensor,
    cos: Tensor,
    sin: Tensor,
    unsqueeze_dim: int,
    rotary_dim: int | None,
    backward: bool,
) -> tuple[Tensor, Tensor]:
    rotate = rope_backward if backward else rope_forward
    q, k = _token_major(q), _token_major(k)
    return rotate(q, k, cos, sin, None, unsqueeze_dim, rotary_dim)[:2]


@_rope.register_fake
def _(q, k, *_):
    return _token_major(q), _token_major(k)


def _rope_setup(ctx, inputs, output):
    _, _, cos, sin, *ctx.options, _ = inputs
    ctx.save_for_backward(cos, sin)


def _rope_grad(ctx, dq, dk):
    dq, dk = _rope(dq, dk, *ctx.saved_tensors, *ctx.options, True)
    return dq, dk, None, None, None, None, None


_rope.register_autograd(_rope_grad, setup_context=_rope_setup)


def LigerRopeFunction_op(q, k, cos, sin, position_ids=None, unsqueeze_dim=1, rotary_dim=None):
    results = _rope(q, k, cos, sin, unsqueeze_dim, rotary_dim, False)
    # Liger rotates a token-major argument in place, and an op that writes can have no backward.
    for x, rotated in zip((q, k), results):
        if x.transpose(1, 2).is_contiguous():
            x.detach().copy_(rotated.detach())
    return results


@torch.library.custom_op("liger::swiglu", mutates_args=())
def LigerSiLUMulFunction_op(
    a: Tensor, b: Tensor, gate_multiplier: float = 1.0, down_multiplier: float = 1.0
) -> Tensor:
    c = swiglu_forward(a.contiguous(), b.contiguous(), gate_multiplier)[2]
    return c if down_multiplier == 1.0 else c * down_multiplier


@LigerSiLUMulFunction_op.register_fake
def _(a, *_):
    return a.new_empty(a.shape)


@torch.library.custom_op("liger::swiglu_backward", mutates_args=())
def _swiglu_backward(
    dc: Tensor, a: Tensor, b: Tensor, gate_multiplier: float, down_multiplier: float
) -> tuple[Tensor, Tensor]:
    # The kernel stores the gradients in a and b.
    a, b = (x.clone(memory_format=torch.contiguous_format).view(-1, x.shape[-1]) for x in (a, b))
    return swiglu_backward(a, b, (dc * down_multiplier).contiguous(), gate_multiplier)


@_swiglu_backward.register_fake
def _(dc, a, b, *_):
    return a.new_empty(a.shape), b.new_empty(b.shape)


def _swiglu_setup(ctx, inputs, output):
    a, b, *ctx.options = inputs
    ctx.save_for_backward(a, b)


def _swiglu_grad(ctx, dc):
    return *_swiglu_backward(dc, *ctx.saved_tensors, *ctx.options), None, None


LigerSiLUMulFunction_op.register_autograd(_swiglu_grad, setup_context=_swiglu_setup)
