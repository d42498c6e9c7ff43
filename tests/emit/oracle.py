"""What a rule should give: Python's own `eval`, over real tensors and torch's own ops."""

import functools
import math

import torch


def _meta(shape):
    return torch.empty(shape, device="meta")


def _wrap_dim(dim, ndim):
    return range(max(ndim, 1))[dim]


def _replace_dim(shape, dim, size):
    sizes = list(shape)
    sizes[dim] = size
    return tuple(sizes)


def _reduce_dims(shape, dims, keepdim=False):
    dims = list({_wrap_dim(dim, len(shape)) for dim in dims})
    return tuple(_meta(shape).sum(dims, keepdim).shape if dims else shape)


def _windows(size, kernel, stride, padding=0, dilation=1, ceil_mode=False):
    room = size + 2 * padding - dilation * (kernel - 1) - 1
    count = (room + (stride - 1) * ceil_mode) // stride + 1
    return count - (ceil_mode and (count - 1) * stride >= size + padding)


def _dense_strides(shape, order):
    return torch.empty_permuted(shape, list(order), device="meta").stride()


def _column_major(shape):
    dims = list(range(len(shape)))
    return _dense_strides(shape, dims[:-2] + dims[-2:][::-1])


def _channels_last(shape):
    return _dense_strides(shape, sorted(range(len(shape)), key=lambda dim: dim == 1))


def _is_channels_last(x):
    return torch._prims_common.suggest_memory_format(x) != torch.contiguous_format


def _insert_dims(shape, dims, size):
    sizes = list(shape)
    for dim in sorted(_wrap_dim(dim, len(shape) + len(dims)) for dim in dims):
        sizes.insert(dim, size)
    return tuple(sizes)


def _is_row_major(x):
    strides = x.squeeze().stride()
    return not x.numel() or list(strides) == sorted(set(strides) - {0}, reverse=True)


NAMES = {
    "insert_dims": _insert_dims,
    "moved_last": lambda order, dims: tuple(sorted(order, key=lambda d: d == _wrap_dim(*dims, 3))),
    "pad_sizes": lambda shape, pad: tuple(torch.nn.functional.pad(_meta(shape), pad).shape),
    "view_shape": lambda shape, sizes: tuple(_meta(shape).view(sizes).shape),
    "expand_shape": lambda shape, sizes: tuple(_meta(shape).expand(sizes).shape),
    "slice_size": lambda size, *bounds: len(range(size)[slice(*bounds)]),
    "is_row_major": _is_row_major,
    "is_dense": lambda x: x.permute(x.dim_order()).is_contiguous(),
    "shared_order": lambda tensors: functools.reduce(torch.mul, tensors).dim_order(),
    "common_dtype": lambda tensors: torch.cat([t.flatten() for t in tensors]).dtype,
    "torch": torch,
    "math": math,
    "prod": math.prod,
    "ceil_div": lambda a, b: -(-a // b),
    "round_up": lambda a, b: a + -a % b,
    "next_power_of_2": lambda n: next(2**i for i in range(63) if 2**i >= n),
    "windows": _windows,
    "wrap_dim": _wrap_dim,
    "reduce_dims": _reduce_dims,
    "replace_dim": _replace_dim,
    "insert_dim": lambda s, dim, n: _replace_dim(_meta(s).unsqueeze(dim).shape, dim, n),
    "permute_dims": lambda shape, dims: tuple(_meta(shape).permute(dims).shape),
    "swap_dims": lambda shape, a, b: tuple(_meta(shape).transpose(a, b).shape),
    "size_at": lambda shape, dim: torch.atleast_1d(_meta(shape)).size(dim),
    "pad_dims": lambda shape, ndim: tuple(torch.broadcast_shapes(shape, (1,) * ndim)),
    "dense_strides": _dense_strides,
    "column_major": _column_major,
    "channels_last": _channels_last,
    "is_channels_last": _is_channels_last,
    "dtype_class": lambda d: (d != torch.bool) + d.is_floating_point + 2 * d.is_complex,
}
REFUSED = "refused"


def expected(text, arguments):
    try:
        return eval(text, {**NAMES, **arguments})
    except (RuntimeError, IndexError, ArithmeticError, ValueError):
        return REFUSED
