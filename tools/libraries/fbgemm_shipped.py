"""Valid calls of fbgemm CPU ops that ship a fake, for `fakegen verify` with no spec."""

import fbgemm_gpu  # noqa: F401
import torch
from torch import rand, randn, tensor

ops = torch.ops.fbgemm
example_args = ()


def model():
    torch.manual_seed(0)
    x = randn(5, 16)
    ops.Fused8BitRowwiseQuantizedToFloat(ops.FloatToFused8BitRowwiseQuantized(x))
    packed = ops.FloatToFusedNBitRowwiseQuantizedSBHalf(x, 4)
    ops.FusedNBitRowwiseQuantizedSBHalfToFloat(packed, 4)
    ops.HFP8QuantizedToFloat(ops.FloatToHFP8Quantized(x, 4, 7, 240.0), 4, 7)

    values, lengths, offsets = randn(9, 4), tensor([2, 0, 7]), tensor([0, 2, 2, 9])
    ops.asynchronous_complete_cumsum(lengths)
    ops.asynchronous_exclusive_cumsum(lengths)
    ops.asynchronous_inclusive_cumsum(lengths)
    ops.lengths_range(lengths)
    ops.offsets_range(offsets[:-1], 9)
    ops.segment_sum_csr(1, offsets.int(), randn(9))
    ops.pack_segments(values, lengths, 7)
    ops.jagged_2d_to_dense(values, offsets, 5)
    ops.jagged_softmax_forward(values, offsets, 7)
    ops.masked_select_jagged_1d(randn(9), lengths, rand(9) > 0.5)

    permute = tensor([2, 0, 1], dtype=torch.int32)
    ops.invert_permute(permute)
    ops.permute_1D_sparse_data(permute, lengths, torch.arange(9) * 2)
    ops.permute_2D_sparse_data(permute, tensor([[2, 1], [0, 3], [1, 1]]), torch.arange(8) * 3)
    counts = torch.ones(5, dtype=torch.float64)
    ops.histogram_binning_calibration(randn(4, 1), counts, counts / 2, 0.4, 0.0, 1.0, 0, 0.9)
