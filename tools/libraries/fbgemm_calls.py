"""Valid calls of fbgemm's CPU ops that ship no fake, for `fakegen record` and `fakegen verify`."""

import fbgemm_gpu  # noqa: F401
import torch
from torch import rand, tensor

ops = torch.ops.fbgemm
example_args = ()


def randn(*shape):
    """Needs a gradient, so that `record` sees the derivatives that tracing would lose."""
    return torch.randn(shape, requires_grad=True)


def ints(values):
    return tensor(values, dtype=torch.int32)


def offsets_of(lengths):
    return torch.cat([lengths.new_zeros(1), lengths.cumsum(0).to(lengths.dtype)])


def quantising():
    x = torch.randn(5, 16)
    ops.Bfloat16QuantizedToFloat(ops.FloatToBfloat16Quantized(x))
    limits = torch.stack([x.amin(1), x.amax(1)], 1)
    ops.FloatOrHalfToFusedNBitRowwiseQuantizedSBHalfWithRowwiseMinMax(x, 4, limits)
    packed = torch.zeros(5, 24, dtype=torch.uint8)
    ops.FloatToFused8BitRowwiseQuantizedOut(packed, x)
    ops.Fused8BitRowwiseQuantizedToFloatOut(torch.zeros(5, 16), packed)


def sparse():
    lengths, ids = tensor([2, 1, 4]), tensor([4, 9, 2, 7, 7, 1, 12])
    ops.bucketize_sparse_features(lengths, ids, True, 5)
    ops.bucketize_sparse_features(lengths, ids, False, 5, rand(7))
    ops.index_select_dim0(randn(6, 4), tensor([5, 0, 2]))
    ops.lengths_range_out(torch.zeros(7, dtype=torch.int64), lengths, [7])
    ops.bottom_k_per_row(torch.randint(50, (5, 6)), tensor([0, 3]), False)
    ops.bottom_k_per_row(torch.randint(50, (3, 6)), tensor([0, 2, 3, 7]), False)
    ops.embedding_bag_rowwise_prune(randn(6, 4), rand(6), 0.4, torch.int32)
    ops.permute102_baddbmm_permute102(randn(2, 6), randn(5, 2, 3), randn(2, 3, 6))
    ops.recat_embedding_grad_output_mixed_D(randn(4, 7), [2, 5])
    permute, by_feature = ints([2, 0, 1]), tensor([[2, 1], [0, 3], [1, 1]])
    ops.permute_sequence_embeddings(permute, by_feature, randn(8))
    ops.permute_sparse_data(permute, by_feature, torch.arange(8) * 3)
    ops.permute_sparse_data(permute, by_feature, torch.arange(8) * 3, rand(8), 8)
    ops.permute_sparse_data(permute, by_feature, torch.arange(8) * 3, rand(8))
    counts = torch.ones(15, dtype=torch.float64)
    ops.histogram_binning_calibration_by_feature(
        randn(4, 1), tensor([1, 0, 1]), tensor([1, 0, 1, 1]), 2, counts, counts / 2, 5,
        0.4, 0.0, 1.0, 0, 0.9,
    )  # fmt: skip


def jagged():
    values, lengths = randn(9, 4), tensor([2, 0, 7])
    offsets = offsets_of(lengths)
    ops.jagged_1d_to_truncated_values(randn(9), lengths, 5)
    ops.jagged_dense_bmm(values, offsets, randn(3, 4, 6), 7)
    ops.jagged_softmax(values, offsets, 7)
    ops.jagged_acc_weights_and_counts(rand(7), tensor([0, 2, 1, 1, 0, 3, 2]), 4)
    chosen, ends, chosen_ends = tensor([2, 0, 0, 1]), lengths.cumsum(0), tensor([7, 9, 11, 11])
    ops.jagged_index_select_2d_forward(values, chosen, ends, chosen_ends, 11)
    ops.jagged_index_add_2d_forward(randn(11, 4), chosen, chosen_ends, ends, 11, 9)
    starts, kept = tensor([1, 0, 2]), tensor([1, 0, 4])
    ops.jagged_slice_forward(randn(9), lengths, starts, kept, kept * 0, 5, 4, False)
    by_key = tensor([[2, 0, 3], [1, 4, 2]])
    ops.stacked_jagged_1d_to_dense(torch.arange(12) * 2, by_key, [0, 5, 12], [7, 4], 0)
    ops.stacked_jagged_2d_to_dense(randn(12, 6), by_key, [0, 5, 12], [7, 4])


def pooled():
    embeddings, widths = randn(5, 9), tensor([2, 3, 4])
    offsets, order, inverse = offsets_of(widths), tensor([2, 0, 1]), tensor([1, 2, 0])
    arguments = (offsets, order, offsets_of(widths[order]), inverse)
    ops.permute_pooled_embs_auto_grad_split(embeddings, *arguments)
    repeats = tensor([2, 0, 1, 2])
    for op in (
        ops.permute_duplicate_pooled_embs,
        ops.permute_duplicate_pooled_embs_auto_grad,
        ops.permute_duplicate_pooled_embs_split,
        ops.permute_duplicate_pooled_embs_auto_grad_split,
    ):
        op(embeddings, offsets, repeats, offsets_of(widths[repeats]), tensor([1, 2, 3]))


def reordering():
    """Two batches, of two ads and of one, with two features an ad."""
    lengths, batches = ints([1, 2, 0, 3, 2, 1]), ints([0, 2, 3])
    reordered = ops.reorder_batched_ad_lengths(lengths, batches, 3)
    ops.reorder_batched_ad_lengths(ints([1, 2, 0, 3]), batches, 3, True)
    before, after, ids = offsets_of(lengths), offsets_of(reordered), torch.arange(9) * 2
    ops.reorder_batched_ad_indices(before, ids, after, batches, 3)
    ops.cat_reorder_batched_ad_indices(before, [ids[:6], ids[6:]], after, batches, 3, False, 9)
    ops.reorder_batched_sequence_embeddings(before, randn(9, 4), after, batches, 3)


def combining():
    ids, weights = [ints([4, 1, 7]), ints([2, 9, 3, 3, 8])], [rand(3), rand(5)]
    offsets, lengths = [ints([0, 1]), ints([0, 2, 3])], [ints([1, 2]), ints([2, 1, 2])]
    for each in (weights, [rand(0), rand(5)], [rand(0), rand(0)]):
        ops.padding_fused_tbe_input_combine(ids, offsets, each, tensor([False, False]), 6)
        ops.padding_fused_tbe_input_combine_with_length(ids, lengths, each, 6)


def caching():
    ids = tensor([4, 9, 2, 7, 7, 1, 4])
    ops.get_unique_indices(ids, 12, True)
    ops.get_unique_indices_with_inverse(ids, 12, True, True)
    ops.direct_mapped_lxu_cache_lookup(ids, torch.zeros(5, 1, dtype=torch.int64))
    ops.linearize_cache_indices_from_row_idx(tensor([0, 10, 20]), ids % 2, ids)
    table = torch.full((16, 2), -1, dtype=torch.int32)
    ops.pruned_hashmap_lookup(ids.int(), ints([0, 3, 7]), table, tensor([0, 16]))


def model():
    torch.manual_seed(0)
    for calls in (quantising, sparse, jagged, pooled, reordering, combining, caching):
        calls()


if __name__ == "__main__":
    model()
