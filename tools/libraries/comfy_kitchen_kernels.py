"""Twenty Python kernels of comfy-kitchen 0.2.40, in the form of tests/infer/kernels.py.

The calls were written from the signatures alone, and inference is not tuned on them.
"""

import comfy_kitchen  # noqa: F401
import torch
from comfy_kitchen.backends.eager.quantization import DTYPE_TO_CODE

SUBJECTS = {}
F32, F16, BF16, FP8 = torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn


def add(name, make, rows):
    """The first three rows are shown, and the others judged."""
    torch.manual_seed(0)
    definition = torch._library.custom_ops.OPDEFS[f"comfy_kitchen::{name}"]
    signature = "(" + str(definition._opoverload._schema).partition("(")[2]
    calls = [(tuple(make(*row)), {}) for row in rows]
    SUBJECTS[name] = (signature, definition._init_fn, calls[:3], calls[3:], False)


def rand(*shape, dtype=F32):
    return torch.rand(shape).to(dtype)


def int8(*shape):
    return torch.randint(-100, 100, shape, dtype=torch.int8)


def round_up(size, block):
    return -(-size // block) * block


ONE = torch.tensor(1.0)
SHAPES = [((32, 64),), ((64, 64),), ((32, 128),), ((5, 7),), ((300, 1000),), ((2, 9, 48),)]
SHAPES += [((1, 256), F16), ((17, 96), BF16)]
BLOCKED = [(32, 64), (64, 64), (32, 128), (160, 96), (256, 1024), (96, 32, F16), (64, 160, BF16)]


def fp8(shape, dtype=F32):
    return rand(*shape, dtype=dtype), ONE, DTYPE_TO_CODE[FP8]


def from_fp8(shape, dtype=F32):
    return rand(*shape, dtype=FP8), ONE, DTYPE_TO_CODE[dtype]


def nvfp4(m, n, dtype=F32, pad=False):
    return rand(m, n, dtype=dtype), ONE, 0.0, pad, True


def from_nvfp4(m, n, dtype=F32):
    scales = rand(round_up(m, 128), round_up(n // 16, 4), dtype=FP8)
    return int8(m, n // 2).view(torch.uint8), ONE, scales, DTYPE_TO_CODE[dtype], True


def mxfp8(m, n, dtype=F32, pad=False):
    return rand(m, n, dtype=dtype), pad


def plain(shape, dtype=F32):
    return (rand(*shape, dtype=dtype),)


def scaled_rows(shape, dtype=F32):
    return int8(*shape), rand(*shape[:-1], 1), DTYPE_TO_CODE[dtype]


add("quantize_fp8", fp8, SHAPES)
add("dequantize_fp8", from_fp8, SHAPES)
add("quantize_nvfp4", nvfp4, [*BLOCKED, (5, 40, F32, True), (130, 100, BF16, True)])
add("dequantize_nvfp4", from_nvfp4, BLOCKED)
add("quantize_mxfp8", mxfp8, [*BLOCKED, (5, 40, F32, True), (130, 100, BF16, True)])
add("quantize_int8_tensorwise", plain, SHAPES)
add("quantize_int8_rowwise", plain, SHAPES)
add("dequantize_int8_simple_dtype", scaled_rows, SHAPES)
add(
    "quantize_int8_convrot_weight",
    lambda n, k, group, dtype=F32: (rand(n, k, dtype=dtype), group),
    [(8, 64, 16), (16, 64, 16), (8, 128, 16), (5, 48, 16), (100, 512, 256), (7, 192, 64, BF16)],
)


def rope(batch, heads, length, size, dtype=F32):
    return rand(batch, heads, length, size, dtype=dtype), rand(1, 1, length, size // 2, 2, 2)


HEADS = [(2, 4, 8, 16), (2, 4, 16, 16), (1, 4, 8, 32), (3, 5, 7, 6), (1, 24, 300, 128)]
HEADS += [(2, 2, 1, 64, F16), (4, 3, 33, 8, BF16)]
add("apply_rope1", rope, HEADS)
add("apply_rope_split_half", lambda *row: (rope(*row)[0], *rope(*row)), HEADS)
add("rms_rope1", lambda *row: (*rope(*row), rand(row[3]), 1e-6), HEADS)


def modulated(batch, length, size, dtype=F32):
    return *(rand(batch, n, size, dtype=dtype) for n in (length, 1, 1)), 1e-6


add(
    "adaln",
    modulated,
    [
        (2, 8, 16),
        (2, 16, 16),
        (4, 8, 32),
        (3, 7, 5),
        (1, 500, 768),
        (2, 1, 64, F16),
        (5, 9, 24, BF16),
    ],
)
add(
    "group_norm_stats3d",
    lambda shape, groups, dtype=F32: (rand(*shape, dtype=dtype), groups, 1e-6),
    [
        *[((2, 8, 4, 4, 4), 4), ((1, 8, 2, 8, 8), 4), ((2, 16, 4, 4, 4), 4)],
        *[((3, 6, 1, 5, 7), 3), ((1, 64, 5, 20, 20), 32), ((2, 10, 3, 3, 3), 1, F16)],
    ],
)


def convolved(batch, channels, side, filters, kernel=3, stride=1, has_bias=True):
    x = rand(batch, channels, side, side + 1, side + 2, dtype=F16)
    weight = rand(filters, channels, kernel, kernel, kernel, dtype=F16)
    return x, weight, rand(filters, dtype=F16) if has_bias else None, None, [stride] * 3


add(
    "fp16_conv3d",
    convolved,
    [
        *[(1, 8, 6, 8), (2, 8, 4, 8), (1, 16, 6, 8), (3, 5, 7, 6), (1, 4, 11, 12, 3, 2)],
        *[(2, 6, 5, 3, 1), (1, 8, 9, 4, 5, 1, False)],
    ],
)


def embedding(rows, width, shape, group=16, dtype=F32):
    indices = torch.randint(0, rows, shape)
    return int8(rows, width), rand(rows, 1), indices, group, DTYPE_TO_CODE[dtype]


add(
    "dequantize_int8_embedding",
    embedding,
    [
        *[(32, 64, (2, 8)), (64, 64, (2, 16)), (32, 128, (4, 8)), (11, 48, (7,))],
        *[(500, 256, (3, 1, 9), 64), (9, 32, (1, 300), 16, BF16)],
    ],
)
add(
    "dequantize_int8_convrot_weight",
    lambda n, k, group: (int8(n, k), rand(n, 1), group),
    [(8, 64, 16), (16, 64, 16), (8, 128, 16), (5, 48, 16), (100, 512, 256), (7, 192, 64)],
)


def linear(lead, inner, outer, has_bias=True, dtype=F32):
    bias = rand(outer, dtype=dtype) if has_bias else None
    x = rand(*lead, inner, dtype=dtype)
    rest = (False, 256, None, None, 0.0, None, None)
    return x, int8(outer, inner), ONE, bias, DTYPE_TO_CODE[dtype], *rest


add(
    "int8_linear",
    linear,
    [
        *[((2, 32), 16, 32), ((2, 64), 16, 32), ((4, 32), 32, 32), ((3, 5), 24, 40)],
        *[((300,), 128, 64, False), ((1, 2, 6), 24, 8, True, BF16)],
    ],
)
add(
    "na3d",
    lambda shape, window, dtype=F32: (
        *(rand(*shape, dtype=dtype) for _ in "qkv"),
        [window] * 3,
        [False] * 3,
        None,
    ),
    [
        *[((1, 4, 4, 4, 2, 8), 3), ((2, 4, 4, 4, 2, 8), 3), ((1, 4, 8, 8, 2, 16), 3)],
        *[((3, 5, 7, 6, 1, 4), 5), ((1, 3, 9, 5, 3, 12), 1), ((2, 3, 3, 4, 2, 8), 3, BF16)],
    ],
)
add(
    "group_norm_silu_pad3d",
    lambda shape, groups, pad, dtype=F32: (
        *(rand(*each, dtype=dtype) for each in (shape, shape[1:2], shape[1:2])),
        *(groups, 1e-6, pad, True, False, None),
    ),
    [
        *[(shape, 4, [1, 1, 1, 1, 2]) for shape in ((2, 8, 4, 4, 4), (1, 8, 2, 8, 8))],
        *[((2, 16, 4, 4, 4), 4, [1, 1, 1, 1, 2]), ((3, 6, 1, 5, 7), 3, [0, 1, 0, 1, 0])],
        *[((1, 64, 5, 20, 20), 32, [2, 2, 1, 1, 1]), ((2, 10, 3, 3, 3), 1, [0] * 5, F16)],
    ],
)
