"""The two functions of a gated linear attention layer as custom ops, registered without fakegen."""

import torch
import triton
from fla.modules.norm.fused_norm_gate import layer_norm_gated_bwd, layer_norm_gated_fwd
from fla.ops.gla.chunk import chunk_gla_bwd, chunk_gla_fwd
from torch import Tensor


def _dense(*tensors):
    return [None if t is None else t.contiguous() for t in tensors]


def _chunk_size(q):
    return min(64, max(16, triton.next_power_of_2(q.shape[1])))


@torch.library.custom_op("fla::chunk_gla", mutates_args=())
def _gla(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    h0: Tensor | None,
    scale: float,
    final: bool,
    v_first: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    q, k, v, g, h0 = _dense(q, k, v, g, h0)
    _, A, _, ht, o = chunk_gla_fwd(
        q, k, v, g, None, scale, h0, final, v_first, chunk_size=_chunk_size(q)
    )
    return o, ht if final else q.new_empty(0, dtype=torch.float32), A


@_gla.register_fake
def _(q, k, v, g, h0, scale, final, v_first):
    B, T, H, K = k.shape
    state = (v.shape[3], K) if v_first else (K, v.shape[3])
    ht = q.new_empty((B, H, *state) if final else 0, dtype=torch.float32)
    chunk = 64 if T > 32 else 32 if T > 16 else 16
    return v.new_empty(v.shape), ht, q.new_empty(B, T, H, chunk, dtype=torch.float32)


@torch.library.custom_op("fla::chunk_gla_backward", mutates_args=())
def _gla_backward(
    do: Tensor,
    dht: Tensor | None,
    A: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    h0: Tensor | None,
    scale: float,
    v_first: bool,
) -> list[Tensor]:
    do, dht, q, k, v, g, h0 = _dense(do, dht, q, k, v, g, h0)
    grads = chunk_gla_bwd(
        q, k, v, g, None, scale, h0, None, A, do, dht, v_first, None, _chunk_size(q)
    )
    return [d.to(x) for d, x in zip(grads, (q, k, v, g, h0)) if x is not None]


@_gla_backward.register_fake
def _(do, dht, A, q, k, v, g, h0, *_):
    return [x.new_empty(x.shape) for x in (q, k, v, g, h0) if x is not None]


def _gla_setup(ctx, inputs, output):
    *tensors, ctx.scale, ctx.final, ctx.v_first = inputs
    ctx.save_for_backward(output[2], *tensors)


def _gla_grad(ctx, do, dht, _):
    dht = dht if ctx.final else None
    dq, dk, dv, dg, *dh0 = _gla_backward(do, dht, *ctx.saved_tensors, ctx.scale, ctx.v_first)
    return dq, dk, dv, dg, dh0[0] if dh0 else None, None, None, None


_gla.register_autograd(_gla_grad, setup_context=_gla_setup)


def ChunkGLAFunction_op(
    q, k, v, g, scale, h0, final, v_first, cu_seqlens, cu_seqlens_cpu, intermediate
):
    assert cu_seqlens is None and not intermediate
    o, ht, _ = _gla(q, k, v, g, h0, scale, final, v_first)
    return o, ht if final else None


def _rows(*tensors):
    return [None if t is None else t.contiguous().view(-1, t.shape[-1]) for t in tensors]


@torch.library.custom_op("fla::norm_gated", mutates_args=())
def _norm(
    x: Tensor,
    g: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    activation: str,
    eps: float,
    is_rms: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    y, mean, rstd, _ = layer_norm_gated_fwd(
        *_rows(x, g), *_dense(weight, bias), activation, eps, is_rms_norm=is_rms
    )
    return y.view(x.shape), rstd.new_empty(0) if is_rms else mean, rstd


@_norm.register_fake
def _(x, g, weight, bias, activation, eps, is_rms):
    rstd = x.new_empty(x.numel() // x.shape[-1], dtype=torch.float32)
    return x.new_empty(x.shape), rstd.new_empty(0 if is_rms else rstd.shape), rstd


@torch.library.custom_op("fla::norm_gated_backward", mutates_args=())
def _norm_backward(
    dy: Tensor,
    mean: Tensor,
    rstd: Tensor,
    x: Tensor,
    g: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    activation: str,
    eps: float,
    is_rms: bool,
) -> list[Tensor]:
    tensors, mean = (*_rows(dy, x, g), *_dense(weight, bias)), None if is_rms else mean
    grads = layer_norm_gated_bwd(*tensors, activation, eps, mean, rstd, is_rms_norm=is_rms)
    return [d.view(t.shape) for d, t in zip(grads, (x, g, weight, bias)) if t is not None]


@_norm_backward.register_fake
def _(dy, mean, rstd, x, g, weight, bias, *_):
    return [t.new_empty(t.shape) for t in (x, g, weight, bias) if t is not None]


def _norm_setup(ctx, inputs, output):
    ctx.save_for_backward(*output[1:], *inputs[:4])
    ctx.options = inputs[4:]


def _norm_grad(ctx, dy, *_):
    dx, dg, dw, *db = _norm_backward(dy, *ctx.saved_tensors, *ctx.options)
    return dx, dg, dw, db[0] if db else None, None, None, None


_norm.register_autograd(_norm_grad, setup_context=_norm_setup)


def LayerNormGatedFunction_op(
    x,
    g,
    weight,
    bias,
    activation,
    residual=None,
    eps=1e-6,
    prenorm=False,
    residual_in_fp32=False,
    is_rms_norm=False,
):
    assert not prenorm
    if residual is not None:
        return _norm(x.float() + residual, g, weight, bias, activation, eps, is_rms_norm)[0].to(x)
    return _norm(x, g, weight, bias, activation, eps, is_rms_norm)[0]
