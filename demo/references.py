"""The three fbgemm ops of `model.py` in plain torch, for the key `reference`."""

import torch


def bucketize_sparse_features(lengths, indices, bucketize_pos, my_size, weights=None):
    """Sends each id to the bucket `id % my_size`, and keeps the order within a bucket."""
    rows, places = lengths.shape[0], torch.arange(indices.shape[0])
    ends = lengths.cumsum(0)
    row = (places[:, None] >= ends).sum(1)
    slot = indices % my_size * rows + row
    counts = (slot == torch.arange(my_size * rows)[:, None]).sum(1).to(lengths.dtype)
    order = (slot * indices.shape[0] + places).argsort()
    positions = (places - (ends - lengths)[row]).to(indices.dtype)
    return (
        counts,
        (indices // my_size)[order],
        None if weights is None else weights[order],
        positions[order] if bucketize_pos else None,
    )


def FloatToBfloat16Quantized(input):
    """Rounds to bfloat16. The kernel rounds an exact tie away from zero, and this to even."""
    return input.to(torch.bfloat16)


def Bfloat16QuantizedToFloat(input):
    """Widens to float32."""
    return input.to(torch.float32)
