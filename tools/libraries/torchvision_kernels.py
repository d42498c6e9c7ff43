"""Twenty CPU kernels of torchvision, in the form of tests/infer/kernels.py. Inference is not tuned on them."""

import io

import torch
import torchvision  # noqa: F401
from PIL import Image
from torch import rand

SUBJECTS = {}
F64 = torch.float64
vision, image = torch.ops.torchvision, torch.ops.image


def add(packet, make, rows, data_dependent=False):
    """The first three rows are shown, and the others judged."""
    torch.manual_seed(0)
    op, calls = packet.default, [(tuple(make(*row)), {}) for row in rows]
    signature = "(" + str(op._schema).partition("(")[2]
    SUBJECTS[packet.__name__.lstrip("_")] = (signature, op, calls[:3], calls[3:], data_dependent)


def boxes(count, dtype=torch.float32):
    corner = rand(count, 2) * 4
    return torch.cat([corner, corner + 1 + rand(count, 2) * 3], 1).to(dtype)


def pooled(batch, groups, side, count, height, width, dtype=torch.float32):
    rois = torch.cat([torch.randint(batch, (count, 1)).to(dtype), boxes(count, dtype)], 1)
    x = rand(batch, groups * height * width, side, side + 2, dtype=dtype)
    return x, rois, 1.0, height, width


def backward(forward, before=(), after=(), given=()):
    def make(*row):
        x, rois, *options = pooled(*row)
        results = forward(x, rois, *options, *given)
        grad, *kept = results if isinstance(results, tuple) else (results,)
        return grad, rois, *kept, *options, *before, *x.shape, *after

    return make


def quantised(*row):
    x, rois, *options = pooled(1, *row[1:6])
    return (x * 200).byte(), rois.byte(), 0.1, 0, 1.0, 0, *options, 2, False


def deformed(batch, channels, filters, side, kernel, stride, pad, masked=True, dtype=torch.float32):
    height, width = ((n + 2 * pad - kernel) // stride + 1 for n in (side, side + 3))
    mask = rand(batch, kernel**2, height, width) if masked else torch.zeros(batch, 1)
    x, weight = rand(batch, channels, side, side + 3), rand(filters, channels, kernel, kernel)
    tensors = (x, weight, rand(batch, 2 * kernel**2, height, width), mask, rand(filters))
    return *(t.to(dtype) for t in tensors), stride, stride, pad, pad, 1, 1, 1, 1, masked


def pixels(channels, height, width):
    return torch.randint(255, (channels, height, width), dtype=torch.uint8)


def encoded(format, *size):
    Image.fromarray(pixels(3, *size[1:]).permute(1, 2, 0).numpy()).save(
        file := io.BytesIO(), format
    )
    return torch.frombuffer(bytearray(file.getvalue()), dtype=torch.uint8)


COUNTS = [(8,), (16,), (32,), (5,), (300,), (1,), (0,), (11, F64)]
POOLS = [(2, 2, 10, n, 3, 3) for n in (4, 8, 16)]
POOLS += [
    (1, 3, 14, 5, 2, 2),
    (3, 1, 9, 40, 7, 7),
    (2, 4, 12, 1, 2, 3),
    (2, 2, 8, 0, 3, 3),
    (2, 1, 9, 6, 1, 1, F64),
]
CONVOLUTIONS = [(n, 4, 6, 8, 3, 1, 1) for n in (2, 4, 8)]
CONVOLUTIONS += [
    (1, 3, 5, 11, 3, 1, 1),
    (3, 2, 7, 9, 3, 2, 0),
    (2, 6, 2, 7, 1, 1, 0),
    (2, 4, 6, 10, 5, 1, 2, False),
    (2, 3, 3, 6, 2, 2, 1, True, F64),
]
PICTURES = [(3, 16, 16), (3, 32, 32), (3, 24, 48), (3, 9, 14), (1, 40, 7), (3, 100, 120), (3, 1, 1)]

add(
    vision.nms,
    lambda n, *dtype: (boxes(n, *dtype), rand(n).to(*dtype or [torch.float32]), 0.5),
    COUNTS,
    True,
)
add(vision.qnms, lambda n, *_: ((boxes(n) * 20).byte(), (rand(n) * 200).byte(), 0.5), COUNTS, True)
add(
    vision.box_iou_rotated,
    lambda n, *dtype: [(rand(k, 5) + 1).to(*dtype or [torch.float32]) for k in (n, n // 2 + 3)],
    COUNTS,
)
add(vision.roi_align, lambda *row: (*pooled(*row), 2, True), POOLS)
add(vision.qroi_align, quantised, POOLS)
add(vision.roi_pool, pooled, POOLS)
add(vision.ps_roi_align, lambda *row: (*pooled(*row), 2), POOLS)
add(vision.ps_roi_pool, pooled, POOLS)
add(vision._roi_align_backward, backward(vision.roi_align, after=(2, True), given=(2, True)), POOLS)
add(vision._roi_pool_backward, backward(vision.roi_pool), POOLS)
add(vision._ps_roi_align_backward, backward(vision.ps_roi_align, before=(2,), given=(2,)), POOLS)
add(vision._ps_roi_pool_backward, backward(vision.ps_roi_pool), POOLS)
add(vision.deform_conv2d, deformed, CONVOLUTIONS)
add(
    vision._deform_conv2d_backward,
    lambda *row: (vision.deform_conv2d(*(given := deformed(*row))), *given),
    CONVOLUTIONS,
)
add(image.encode_png, lambda *size: (pixels(*size), 6), PICTURES, True)
add(image.encode_jpeg, lambda *size: (pixels(*size), 75), PICTURES, True)
add(image.decode_png, lambda *size: (encoded("PNG", *size), 0), PICTURES, True)
add(image.decode_jpeg, lambda *size: (encoded("JPEG", *size), 0), PICTURES, True)
add(image.decode_image, lambda *size: (encoded("PNG", *size), 3), PICTURES, True)
add(image.decode_gif, lambda *size: (encoded("GIF", *size),), PICTURES, True)
