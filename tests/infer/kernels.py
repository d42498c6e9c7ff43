"""Kernels that size their results as op libraries do, and whose shown calls mislead.

Each is (signature, kernel, shown calls, judged calls, whether the data decides a size).
"""

import math

import torch
from torch import rand, zeros

SUBJECTS = {}


def kernel(signature, make, shown, judged, data_dependent=False):
    def add(function):
        calls = ([(make(*row), {}) for row in rows] for rows in (shown, judged))
        SUBJECTS[function.__name__] = (signature, function, *calls, data_dependent)

    return add


def check(*conditions):
    if not all(conditions):
        raise ValueError("bad input")


def blocks(size, block):
    return math.ceil(size / block)


def matrix(rows, columns, *rest):
    return rand(rows, columns), *rest


@kernel(
    "(Tensor w) -> (Tensor, Tensor)",
    matrix,
    [(128, 128), (256, 128), (128, 256)],
    [(5, 7), (129, 300), (700, 128), (64, 1000)],
)
def block_quantise(w):
    n, k = w.shape
    return zeros(n, k, dtype=torch.float8_e4m3fn), zeros(blocks(n, 128), blocks(k, 128))


@kernel(
    "(Tensor x, int group) -> Tensor",
    matrix,
    [(8, 128, 128), (16, 256, 128), (4, 128, 128)],
    [(3, 512, 128), (10, 256, 64), (33, 384, 128), (7, 64, 32)],
)
def aligned_scales(x, group):
    m, k = x.shape
    check(group > 0, k % group == 0)
    return zeros(k // group, blocks(m, 4) * 4).t()[:m]


@kernel(
    "(Tensor x) -> Tensor",
    lambda *shape: (rand(shape),),
    [(4, 32), (8, 64), (2, 32)],
    [(3, 5, 18), (10,), (2, 3, 4, 6), (0, 8)],
)
def gated(x):
    check(x.shape[-1] % 2 == 0)
    return x.new_zeros(*x.shape[:-1], x.shape[-1] // 2)


@kernel(
    "(Tensor q, int longest) -> Tensor",
    lambda b, h, d, n: (rand(b, h, d), n),
    [(2, 4, 16, 128), (4, 4, 16, 256), (2, 4, 16, 512)],
    [(1, 3, 8, 513), (5, 2, 32, 4000), (3, 8, 16, 1), (2, 2, 8, 1024)],
)
def partitioned_attention(q, longest):
    b, h, d = q.shape
    check(longest > 0)
    return q.new_zeros(b, h, blocks(longest, 512), d)


@kernel(
    "(Tensor logits, int k) -> (Tensor, Tensor, Tensor)",
    matrix,
    [(8, 8, 2), (16, 8, 2), (4, 8, 2)],
    [(3, 64, 6), (100, 16, 1), (1, 5, 5), (7, 256, 8)],
)
def route(logits, k):
    tokens, experts = logits.shape
    check(0 < k <= experts)
    return (
        zeros(tokens, k),
        zeros(tokens * k, dtype=torch.int32),
        zeros(experts + 1, dtype=torch.int64),
    )


@kernel(
    "(Tensor w, int group) -> (Tensor, Tensor)",
    matrix,
    [(128, 64, 128), (256, 64, 128), (128, 128, 128)],
    [(512, 24, 64), (96, 8, 32), (64, 40, -1), (256, 16, -1)],
)
def pack_nibbles(w, group):
    k, n = w.shape
    check(n % 8 == 0, group == -1 or (group > 0 and k % group == 0))
    return zeros(k, n // 8, dtype=torch.int32), w.new_zeros(1 if group == -1 else k // group, n)


@kernel(
    "(Tensor x) -> Tensor",
    lambda n: (rand(n),),
    [(64,), (128,), (256,)],
    [(1,), (65,), (1000,), (4097,)],
)
def bitmask(x):
    return zeros(blocks(x.numel(), 32), dtype=torch.int32)


@kernel(
    "(Tensor x, int up, int down, int pad, Tensor taps) -> Tensor",
    lambda n, up, down, pad, taps: (rand(2, n), up, down, pad, rand(taps)),
    [(32, 2, 1, 2, 4), (64, 2, 1, 2, 4), (16, 2, 1, 2, 4)],
    [(17, 1, 2, 1, 4), (50, 3, 2, 0, 5), (9, 2, 3, 4, 3), (100, 1, 1, 1, 3)],
)
def resample(x, up, down, pad, taps):
    rows, n = x.shape
    check(up > 0, down > 0, pad >= 0, taps.ndim == 1, n * up + 2 * pad >= len(taps))
    return x.new_zeros(rows, (n * up + 2 * pad - len(taps)) // down + 1)


@kernel(
    "(Tensor a, Tensor b, int reach) -> Tensor",
    lambda n, c, h, w, r: (rand(n, c, h, w), rand(n, c, h, w), r),
    [(2, 9, 8, 8, 1), (1, 9, 8, 8, 1), (2, 9, 4, 4, 1)],
    [(3, 4, 5, 7, 4), (1, 2, 6, 3, 2), (2, 3, 3, 3, 0), (1, 5, 9, 2, 3)],
)
def correlation(a, b, reach):
    check(a.ndim == 4, a.shape == b.shape, 0 <= reach < 50)
    return a.new_zeros(len(a), (2 * reach + 1) ** 2, *a.shape[2:])


@kernel(
    "(Tensor points, int most) -> Tensor",
    lambda n, spread, most: (rand(n, 3) * spread, most),
    [(6, 1000, 20), (9, 1000, 20), (12, 1000, 20)],
    [(40, 1, 20), (30, 2, 5), (8, 1000, 10), (50, 3, 100)],
    True,
)
def voxelise(points, most):
    check(points.ndim == 2, most > 0)
    return points.floor().unique(dim=0)[:most].int().contiguous()


@kernel(
    "(Tensor tokens) -> Tensor",
    lambda n, padding: (torch.cat([torch.arange(1, n + 1), torch.full((padding,), -1)]),),
    [(8, 0), (16, 0), (5, 0)],
    [(7, 3), (20, 0), (1, 9), (12, 1)],
    True,
)
def strip_padding(tokens):
    check(tokens.ndim == 1)
    return tokens[tokens >= 0]


@kernel(
    "(Tensor x, int[] heads, int width) -> Tensor[]",
    lambda t, heads, width: (rand(t, sum(heads) * width), heads, width),
    [(4, [4, 4, 4], 8), (8, [4, 4, 4], 8), (2, [4, 4, 4], 8)],
    [(3, [8, 2, 2], 16), (5, [6, 1, 1], 4), (1, [2, 3], 8), (9, [3, 3, 3], 2)],
)
def split_heads(x, heads, width):
    check(x.ndim == 2, width > 0, min(heads, default=0) > 0, x.shape[1] == sum(heads) * width)
    return [x.new_zeros(len(x), count, width) for count in heads]


@kernel(
    "(Tensor a, Tensor b, ScalarType? out=None) -> Tensor",
    lambda m, k, n, *out: (zeros(m, k, dtype=torch.int8), zeros(n, k, dtype=torch.int8), *out),
    [(16, 32, 16), (32, 32, 16), (16, 64, 16)],
    [(3, 16, 40), (5, 48, 7, torch.float32), (1, 32, 9, torch.float16), (70, 16, 2)],
)
def scaled_matmul(a, b, out=None):
    check(
        a.ndim == b.ndim == 2,
        a.dtype == b.dtype == torch.int8,
        a.shape[1] == b.shape[1],
        a.shape[1] % 16 == 0,
    )
    return zeros(len(a), len(b), dtype=out or torch.bfloat16)


@kernel(
    "(Tensor x) -> (Tensor, Tensor)",
    lambda dtype, *shape: (rand(shape).to(dtype),),
    [(torch.float32, 4, 16), (torch.float32, 8, 16), (torch.float32, 2, 32)],
    [(torch.float16, 3, 5, 8), (torch.bfloat16, 7, 9), (torch.float64, 2, 6), (torch.float32, 11)],
)
def norm_with_statistics(x):
    check(x.ndim > 0, x.is_floating_point())
    return x.new_zeros(x.shape), zeros(
        math.prod(x.shape[:-1]), dtype=torch.promote_types(x.dtype, torch.float32)
    )


@kernel(
    "(Tensor x) -> Tensor",
    matrix,
    [(64, 64), (128, 64), (96, 128)],
    [(3, 8), (20, 100), (1, 1), (5000, 4)],
)
def workspace(x):
    return zeros(max(x.shape[0] * 4, 256), dtype=torch.uint8)


@kernel(
    '(Tensor x, str layout="bshd") -> Tensor',
    lambda b, s, h, d, *layout: (rand(b, s, h, d), *layout),
    [(2, 4, 4, 8), (1, 4, 4, 8), (4, 4, 4, 8)],
    [(2, 7, 3, 8), (3, 5, 2, 16, "bhsd"), (2, 9, 6, 4, "bhsd"), (1, 1, 5, 8)],
)
def head_sums(x, layout="bshd"):
    if layout not in ("bshd", "bhsd"):
        raise ValueError(f"layout must be 'bshd' or 'bhsd', not {layout!r}")
    b, s, h, _ = x.shape
    return zeros(b, h, s) if layout == "bshd" else zeros(b, s, h)


@kernel(
    "(Tensor wave, int old, int new) -> Tensor",
    matrix,
    [(2, 1600, 16000, 8000), (1, 3200, 16000, 8000), (2, 800, 16000, 8000)],
    [(1, 1000, 44100, 16000), (3, 77, 8000, 24000), (2, 501, 3, 2), (1, 16000, 48000, 16000)],
)
def change_rate(wave, old, new):
    check(wave.ndim == 2, old > 0, new > 0)
    return wave.new_zeros(len(wave), -(-wave.shape[1] * new // old))


@kernel(
    "(Tensor x, Tensor weight, bool keep_state) -> (Tensor, Tensor?)",
    lambda b, d, n, w, keep: (rand(b, d, n), rand(d, w), keep),
    [(2, 8, 16, 4, False), (4, 8, 32, 4, False), (2, 8, 8, 4, False)],
    [(3, 5, 7, 2, True), (1, 16, 100, 3, True), (2, 4, 9, 4, False), (5, 3, 1, 4, True)],
)
def causal_convolution(x, weight, keep_state):
    b, d, n = x.shape
    check(weight.ndim == 2, len(weight) == d, 2 <= weight.shape[1] <= 4)
    state = x.new_zeros(b, weight.shape[1] - 1, d).transpose(1, 2)
    return x.new_zeros(b, d, n), state if keep_state else None


@kernel(
    "(Tensor values, Tensor lengths) -> (Tensor, Tensor)",
    lambda lengths, d: (rand(sum(lengths), d), torch.tensor(lengths)),
    [([3, 3], 4), ([3, 3, 3], 4), ([3] * 4, 4)],
    [([1, 5, 2], 6), ([4], 2), ([0, 7, 7, 1], 3), ([2, 2], 8)],
    True,
)
def pad_to_longest(values, lengths):
    check(values.ndim == 2, lengths.ndim == 1, len(lengths) > 0, not lengths.is_floating_point())
    check(lengths.min() >= 0, lengths.sum() == len(values))
    shape = (len(lengths), int(lengths.max()))
    return values.new_zeros(*shape, values.shape[1]), zeros(shape, dtype=torch.bool)


@kernel(
    "(Tensor features) -> Tensor",
    lambda b, n, d: (rand(b, n, d),),
    [(2, 27, 16), (4, 27, 16), (8, 27, 16)],
    [(3, 5, 8), (1, 10, 32), (7, 2, 4), (2, 40, 6)],
)
def interactions(features):
    b, n, d = features.shape
    return features.new_zeros(b, blocks(n * (n - 1) // 2 + d, 8) * 8)
