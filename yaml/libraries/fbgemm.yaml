# The CPU kernels that ship no fake. A CUDA kernel of the same name may differ.
version: 1
imports: [fbgemm_gpu]
checked: {fbgemm-gpu-cpu: 1.8.0, torch: 2.13.0}
ops:
  - func: fbgemm::FloatToBfloat16Quantized(Tensor input) -> Tensor
    flagged: [missing-fake-kernel]
    requires: [input.dtype == torch.float32]
    returns: input.new_empty(input.shape, dtype=torch.bfloat16)

  - func: fbgemm::Bfloat16QuantizedToFloat(Tensor input) -> Tensor
    flagged: [missing-fake-kernel]
    requires: [input.dtype == torch.bfloat16]
    returns: input.new_empty(input.shape, dtype=torch.float32)

  # Each row ends with a half-precision scale and bias.
  - func: fbgemm::FloatOrHalfToFusedNBitRowwiseQuantizedSBHalfWithRowwiseMinMax(Tensor input, int bit_rate, Tensor rowwise_min_max) -> Tensor
    flagged: [missing-fake-kernel]
    requires:
      - input.ndim == 2
      - 1 <= bit_rate <= 8
      - rowwise_min_max.shape == (input.shape[0], 2)
    returns: input.new_empty((input.shape[0], ceil_div(input.shape[1], 8 // bit_rate) + 4), dtype=torch.uint8)

  # These three resize an `output` of any other shape, which a traced graph cannot show.
  - func: fbgemm::FloatToFused8BitRowwiseQuantizedOut(Tensor output, Tensor input) -> Tensor
    flagged: [missing-fake-kernel, undeclared-mutation, undeclared-alias]
    wrap:
      schema: (Tensor(a!) output, Tensor input) -> Tensor(a!)
    requires: [input.ndim >= 2]
    domain:
      - output.shape == (*input.shape[:-1], input.shape[-1] + 8)
    returns: output

  - func: fbgemm::Fused8BitRowwiseQuantizedToFloatOut(Tensor output, Tensor input, bool scale_bias_last=True, bool quant_padding_float_type=True) -> Tensor
    flagged: [missing-fake-kernel, undeclared-mutation, undeclared-alias]
    wrap:
      schema: (Tensor(a!) output, Tensor input, bool scale_bias_last=True, bool quant_padding_float_type=True) -> Tensor(a!)
    requires: [input.ndim >= 2]
    domain:
      - scale_bias_last and quant_padding_float_type
      - output.shape == (*input.shape[:-1], input.shape[-1] - 8)
    returns: output

  - func: fbgemm::lengths_range_out(Tensor output, Tensor t_in, SymInt[]? shape=None) -> Tensor
    flagged: [missing-fake-kernel, undeclared-mutation, undeclared-alias]
    wrap:
      schema: (Tensor(a!) output, Tensor t_in, SymInt[]? shape=None) -> Tensor(a!)
    requires: [t_in.ndim == 1]
    domain:
      - shape is not None and output.shape == (prod(shape),)
    returns: output

  - func: fbgemm::bucketize_sparse_features(Tensor lengths, Tensor indices, bool bucketize_pos, SymInt my_size, Tensor? weights=None) -> (Tensor, Tensor, Tensor?, Tensor?)
    flagged: [missing-fake-kernel]
    requires: [lengths.ndim == 1, indices.ndim == 1, weights is None or weights.ndim == 1]
    returns:
      - lengths.new_empty((lengths.shape[0] * my_size,))
      - indices.new_empty(indices.shape)
      - None if weights is None else weights.new_empty(weights.shape)
      - indices.new_empty(indices.shape) if bucketize_pos else None

  - func: fbgemm::index_select_dim0(Tensor input, Tensor indices, SymInt? consecutive_range_start=0, SymInt? consecutive_range_length=0, bool? skip_indices_sorting_fwd=None) -> Tensor
    flagged: [missing-fake-kernel, lost-gradient]
    wrap:
      differentiable: [input]
    requires: [input.ndim >= 1, indices.ndim <= 1]
    returns: input.new_empty((indices.numel(), *input.shape[1:]))

  # Two offsets give one k for all rows; more give a k for each row, and a flat result.
  - func: fbgemm::bottom_k_per_row(Tensor input, Tensor k_offsets, bool requires_unique) -> Tensor
    flagged: [missing-fake-kernel]
    requires: [input.ndim >= 2, k_offsets.ndim == 1]
    cases:
      - when: k_offsets.shape[0] == 2
        returns: input.new_empty((input.shape[0], prod(input.shape[1:-1]), dynamic()))
      - returns: input.new_empty((dynamic(),))

  # Where pruning could not save enough, the kernel returns `weight` itself.
  - func: fbgemm::embedding_bag_rowwise_prune(Tensor weight, Tensor indicator, float threshold, ScalarType compressed_indices_dtype, bool abs=True, SymInt min_num_rows=0, float? min_save_ratio=1.) -> (Tensor, Tensor)
    flagged: [missing-fake-kernel]
    requires:
      - weight.ndim == 2
      - indicator.numel() == weight.shape[0]
    domain:
      # A symbolic size cannot be multiplied by infinity.
      - min_save_ratio is None or min_save_ratio < 1e30
      - min_save_ratio is None or weight.shape[0] + min_num_rows * weight.shape[1] < min_save_ratio * weight.numel()
    returns:
      - weight.new_empty((dynamic(max=weight.shape[0]), weight.shape[1]))
      - weight.new_empty((weight.shape[0],), dtype=compressed_indices_dtype)

  - func: fbgemm::permute102_baddbmm_permute102(Tensor bias, Tensor A, Tensor B) -> Tensor
    flagged: [missing-fake-kernel, lost-gradient]
    wrap:
      differentiable: [bias, A, B]
    requires:
      - A.ndim == 3 and B.ndim == 3
      - A.shape[1:] == B.shape[:2]
      - bias.shape == (B.shape[0], B.shape[2])
    let:
      shape: (A.shape[0], B.shape[0], B.shape[2])
    returns: A.new_empty_strided(shape, dense_strides(shape, (1, 0, 2)))

  - func: fbgemm::recat_embedding_grad_output_mixed_D(Tensor grad_output, int[] dim_sum_per_rank) -> Tensor
    flagged: [missing-fake-kernel]
    requires: [grad_output.ndim == 2, grad_output.is_contiguous()]
    returns: grad_output.new_empty((grad_output.numel(),))

  # `permute` may drop or repeat features, so the lengths decide how many values remain.
  - func: fbgemm::permute_sequence_embeddings(Tensor permute, Tensor lengths, Tensor embeddings) -> (Tensor, Tensor)
    flagged: [missing-fake-kernel]
    requires: [lengths.ndim == 2]
    domain: [embeddings.ndim == 1]
    returns:
      - lengths.new_empty((permute.numel(), lengths.shape[1]))
      - embeddings.new_empty((dynamic(),))

  - func: fbgemm::permute_sparse_data(Tensor permute, Tensor lengths, Tensor values, Tensor? weights=None, SymInt? permuted_lengths_sum=None) -> (Tensor, Tensor, Tensor?)
    flagged: [missing-fake-kernel]
    requires: [lengths.ndim == 2]
    domain: [values.ndim == 1, weights is None or weights.ndim == 1]
    let:
      count: dynamic() if permuted_lengths_sum is None else permuted_lengths_sum
    returns:
      - lengths.new_empty((permute.numel(), lengths.shape[1]))
      - values.new_empty((count,))
      - None if weights is None else weights.new_empty((count,))

  - func: fbgemm::histogram_binning_calibration_by_feature(Tensor logit, Tensor segment_value, Tensor segment_lengths, SymInt num_segments, Tensor bin_num_examples, Tensor bin_num_positives, SymInt num_bins, float positive_weight, float lower_bound, float upper_bound, SymInt bin_ctr_in_use_after, float bin_ctr_weight_value) -> (Tensor, Tensor)
    flagged: [missing-fake-kernel]
    requires: [bin_num_examples.numel() == bin_num_positives.numel()]
    returns:
      - torch.empty_like(logit)
      - logit.new_empty((logit.numel(),), dtype=torch.int64)

  - func: fbgemm::jagged_1d_to_truncated_values(Tensor values, Tensor lengths, int max_truncated_length) -> Tensor
    flagged: [missing-fake-kernel]
    requires: [values.ndim == 1, lengths.ndim == 1]
    returns: values.new_empty((dynamic(),))

  # The second result of these two is `x_offsets` itself.
  - func: fbgemm::jagged_dense_bmm(Tensor x_values, Tensor x_offsets, Tensor y, int max_L) -> (Tensor, Tensor)
    flagged: [missing-fake-kernel, undeclared-alias, size-passed-as-int]
    wrap:
      schema: (Tensor x_values, Tensor x_offsets, Tensor y, SymInt max_L) -> (Tensor, Tensor)
      differentiable: [x_values, y]
    requires: [x_values.ndim == 2, x_offsets.ndim == 1, y.ndim == 3]
    returns:
      - x_values.new_empty((x_values.shape[0], y.shape[2]))
      - torch.empty_like(x_offsets)

  - func: fbgemm::jagged_softmax(Tensor values, Tensor x_offsets, int max_L) -> (Tensor, Tensor)
    flagged: [missing-fake-kernel, undeclared-alias, size-passed-as-int]
    wrap:
      schema: (Tensor values, Tensor x_offsets, SymInt max_L) -> (Tensor, Tensor)
      differentiable: [values]
    requires: [values.ndim == 2, x_offsets.ndim == 1]
    returns:
      - torch.empty_like(values)
      - torch.empty_like(x_offsets)

  - func: fbgemm::jagged_acc_weights_and_counts(Tensor weights, Tensor reverse_indices, int num_unique_indices) -> Tensor
    flagged: [missing-fake-kernel, size-passed-as-int]
    wrap:
      schema: (Tensor weights, Tensor reverse_indices, SymInt num_unique_indices) -> Tensor
    requires: [weights.ndim == 1, reverse_indices.ndim == 1]
    returns: weights.new_empty((num_unique_indices, 2), dtype=torch.float32)

  - func: fbgemm::jagged_index_select_2d_forward(Tensor values, Tensor indices, Tensor input_offsets, Tensor output_offsets, int num_dense_output_rows) -> Tensor
    flagged: [missing-fake-kernel, size-passed-as-int]
    wrap:
      schema: (Tensor values, Tensor indices, Tensor input_offsets, Tensor output_offsets, SymInt num_dense_output_rows) -> Tensor
    requires: [values.ndim == 2]
    returns: values.new_empty((num_dense_output_rows, values.shape[1]))

  - func: fbgemm::jagged_index_add_2d_forward(Tensor values, Tensor indices, Tensor input_offsets, Tensor output_offsets, int num_dense_input_rows, int num_output_rows) -> Tensor
    flagged: [missing-fake-kernel, size-passed-as-int]
    wrap:
      schema: (Tensor values, Tensor indices, Tensor input_offsets, Tensor output_offsets, SymInt num_dense_input_rows, SymInt num_output_rows) -> Tensor
    requires: [values.ndim == 2]
    returns: values.new_empty((num_output_rows, values.shape[1]))

  - func: fbgemm::jagged_slice_forward(Tensor x_values, Tensor x_lengths, Tensor src_start, Tensor output_lengths, Tensor tgt_start, int num_output_rows, int slice_length, bool fill_zeros) -> Tensor
    flagged: [missing-fake-kernel, size-passed-as-int]
    wrap:
      schema: (Tensor x_values, Tensor x_lengths, Tensor src_start, Tensor output_lengths, Tensor tgt_start, SymInt num_output_rows, SymInt slice_length, bool fill_zeros) -> Tensor
    requires: [x_values.ndim == 1, x_lengths.ndim == 1]
    returns: x_values.new_empty((num_output_rows,))

  # There is one result for each row of `lengths`.
  - func: fbgemm::stacked_jagged_1d_to_dense(Tensor values, Tensor lengths, int[] offset_per_key, int[] max_lengths_per_key, int padding_value) -> Tensor[]
    flagged: [missing-fake-kernel, lost-gradient]
    wrap:
      differentiable: [values]
    requires:
      - values.ndim == 1
      - lengths.ndim == 2
      - len(max_lengths_per_key) == lengths.shape[0]
      - len(offset_per_key) == lengths.shape[0] + 1
    returns: "[values.new_empty((lengths.shape[1], n)) for n in max_lengths_per_key]"

  - func: fbgemm::stacked_jagged_2d_to_dense(Tensor values, Tensor lengths, int[] offset_per_key, int[] max_lengths_per_key, int padding_value=0) -> Tensor[]
    flagged: [missing-fake-kernel, lost-gradient]
    wrap:
      differentiable: [values]
    requires:
      - values.ndim == 2
      - lengths.ndim == 2
      - len(max_lengths_per_key) == lengths.shape[0]
      - len(offset_per_key) == lengths.shape[0] + 1
    returns: "[values.new_empty((lengths.shape[1], n, values.shape[1])) for n in max_lengths_per_key]"

  # The width stays only if `permute_list` is a permutation of the features, as it must be.
  # Unwrapped, tracing reaches the fake of permute_pooled_embs_split, whose strides can be wrong.
  - func: fbgemm::permute_pooled_embs_auto_grad_split(Tensor pooled_embs, Tensor offset_dim_list, Tensor permute_list, Tensor inv_offset_dim_list, Tensor inv_permute_list) -> Tensor
    flagged: [missing-fake-kernel]
    wrap:
      differentiable: [pooled_embs]
    probe: [offset_dim_list, permute_list]
    requires: [pooled_embs.ndim == 2]
    returns: pooled_embs.new_empty(pooled_embs.shape)

  # These four may repeat or drop features, so `permute_list` decides the width.
  - func: fbgemm::permute_duplicate_pooled_embs(Tensor pooled_embs, Tensor offset_dim_list, Tensor permute_list, Tensor inv_offset_dim_list, Tensor inv_permute_list) -> Tensor
    flagged: [missing-fake-kernel, lost-gradient]
    wrap:
      differentiable: [pooled_embs]
    requires: [pooled_embs.ndim == 2]
    returns: pooled_embs.new_empty((pooled_embs.shape[0], dynamic()))

  - func: fbgemm::permute_duplicate_pooled_embs_auto_grad(Tensor pooled_embs, Tensor offset_dim_list, Tensor permute_list, Tensor inv_offset_dim_list, Tensor inv_permute_list) -> Tensor
    flagged: [missing-fake-kernel]
    requires: [pooled_embs.ndim == 2]
    returns: pooled_embs.new_empty((pooled_embs.shape[0], dynamic()))

  - func: fbgemm::permute_duplicate_pooled_embs_split(Tensor pooled_embs, Tensor offset_dim_list, Tensor permute_list, Tensor inv_offset_dim_list, Tensor inv_permute_list) -> Tensor
    flagged: [missing-fake-kernel, lost-gradient]
    wrap:
      differentiable: [pooled_embs]
    requires: [pooled_embs.ndim == 2]
    returns: pooled_embs.new_empty((pooled_embs.shape[0], dynamic()))

  - func: fbgemm::permute_duplicate_pooled_embs_auto_grad_split(Tensor pooled_embs, Tensor offset_dim_list, Tensor permute_list, Tensor inv_offset_dim_list, Tensor inv_permute_list) -> Tensor
    flagged: [missing-fake-kernel, lost-gradient]
    wrap:
      differentiable: [pooled_embs]
    requires: [pooled_embs.ndim == 2]
    returns: pooled_embs.new_empty((pooled_embs.shape[0], dynamic()))

  - func: fbgemm::reorder_batched_ad_lengths(Tensor cat_ad_lengths, Tensor batch_offsets, SymInt num_ads_in_batch, bool broadcast_lengths=False, SymInt max_batch_size=0) -> Tensor
    flagged: [missing-fake-kernel]
    cases:
      - when: max_batch_size > 0
        returns: cat_ad_lengths.new_empty((cat_ad_lengths.numel() // num_ads_in_batch * max_batch_size,))
      - when: broadcast_lengths
        returns: cat_ad_lengths.new_empty((cat_ad_lengths.numel() // (batch_offsets.numel() - 1) * num_ads_in_batch,))
      - returns: torch.empty_like(cat_ad_lengths)

  - func: fbgemm::reorder_batched_ad_indices(Tensor cat_ad_offsets, Tensor cat_ad_indices, Tensor reordered_cat_ad_offsets, Tensor batch_offsets, SymInt num_ads_in_batch, bool broadcast_indices=False, SymInt num_indices_after_broadcast=-1) -> Tensor
    flagged: [missing-fake-kernel]
    requires: [not broadcast_indices or num_indices_after_broadcast >= 0]
    cases:
      - when: broadcast_indices
        returns: cat_ad_indices.new_empty((num_indices_after_broadcast,))
      - returns: torch.empty_like(cat_ad_indices)

  - func: fbgemm::cat_reorder_batched_ad_indices(Tensor cat_ad_offsets, Tensor[] cat_ad_indices, Tensor reordered_cat_ad_offsets, Tensor batch_offsets, SymInt num_ads_in_batch, bool broadcast_indices, SymInt total_num_indices, bool pinned_memory=False, SymInt max_batch_size=0) -> Tensor
    flagged: [missing-fake-kernel]
    requires: [len(cat_ad_indices) >= 1, total_num_indices >= 0]
    returns: cat_ad_indices[0].new_empty((total_num_indices,))

  - func: fbgemm::reorder_batched_sequence_embeddings(Tensor cat_sequence_embeddings_offsets, Tensor cat_sequence_embeddings, Tensor reordered_cat_sequence_embeddings_offsets, Tensor batch_offsets, SymInt num_items_in_batch) -> Tensor
    flagged: [missing-fake-kernel]
    requires: [cat_sequence_embeddings.ndim == 2]
    returns: torch.empty_like(cat_sequence_embeddings)

  # If any feature has weights, the others get ones.
  - func: fbgemm::padding_fused_tbe_input_combine(Tensor[] indices_list, Tensor[] offsets_list, Tensor[] per_sample_weights, Tensor include_last_offsets, int batch_size) -> (Tensor, Tensor, Tensor)
    flagged: [missing-fake-kernel, size-passed-as-int]
    wrap:
      schema: (Tensor[] indices_list, Tensor[] offsets_list, Tensor[] per_sample_weights, Tensor include_last_offsets, SymInt batch_size) -> (Tensor, Tensor, Tensor)
    requires:
      - len(indices_list) >= 1
      - len(indices_list) == len(offsets_list) == len(per_sample_weights)
    let:
      count: sum(t.numel() for t in indices_list)
      is_weighted: sum(t.numel() for t in per_sample_weights) > 0
    returns:
      - indices_list[0].new_empty((count,), dtype=torch.int32)
      - indices_list[0].new_empty((batch_size * len(indices_list) + 1,), dtype=torch.int32)
      - indices_list[0].new_empty((count if is_weighted else 0,), dtype=torch.float32)

  - func: fbgemm::padding_fused_tbe_input_combine_with_length(Tensor[] indices_list, Tensor[] lengths_list, Tensor[] per_sample_weights, int batch_size) -> (Tensor, Tensor, Tensor)
    flagged: [missing-fake-kernel, size-passed-as-int]
    wrap:
      schema: (Tensor[] indices_list, Tensor[] lengths_list, Tensor[] per_sample_weights, SymInt batch_size) -> (Tensor, Tensor, Tensor)
    requires:
      - len(indices_list) >= 1
      - len(indices_list) == len(lengths_list) == len(per_sample_weights)
    let:
      count: sum(t.numel() for t in indices_list)
      is_weighted: sum(t.numel() for t in per_sample_weights) > 0
    returns:
      - indices_list[0].new_empty((count,), dtype=torch.int32)
      - indices_list[0].new_empty((batch_size * len(indices_list),), dtype=torch.int32)
      - indices_list[0].new_empty((count if is_weighted else 0,), dtype=torch.float32)

  # The results keep the input's length; the second says how much of them is filled.
  - func: fbgemm::get_unique_indices(Tensor linear_indices, int max_indices, bool compute_count) -> (Tensor, Tensor, Tensor?)
    flagged: [missing-fake-kernel]
    requires: [linear_indices.ndim == 1]
    returns:
      - linear_indices.new_empty(linear_indices.shape)
      - linear_indices.new_empty((1,), dtype=torch.int32)
      - linear_indices.new_empty(linear_indices.shape, dtype=torch.int32) if compute_count else None

  - func: fbgemm::get_unique_indices_with_inverse(Tensor linear_indices, int max_indices, bool compute_count, bool compute_inverse_indices=False) -> (Tensor, Tensor, Tensor?, Tensor?)
    flagged: [missing-fake-kernel]
    requires: [linear_indices.ndim == 1]
    returns:
      - linear_indices.new_empty(linear_indices.shape)
      - linear_indices.new_empty((1,), dtype=torch.int32)
      - linear_indices.new_empty(linear_indices.shape, dtype=torch.int32) if compute_count else None
      - linear_indices.new_empty(linear_indices.shape, dtype=torch.int32) if compute_inverse_indices else None

  - func: fbgemm::direct_mapped_lxu_cache_lookup(Tensor linear_cache_indices, Tensor lxu_cache_state, int invalid_index=-1, bool gather_cache_stats=False, Tensor(a!)? uvm_cache_stats=None) -> Tensor
    flagged: [missing-fake-kernel]
    returns: torch.empty_like(linear_cache_indices, dtype=torch.int32)

  - func: fbgemm::linearize_cache_indices_from_row_idx(Tensor cache_hash_size_cumsum, Tensor update_table_indices, Tensor update_row_indices) -> Tensor
    flagged: [missing-fake-kernel]
    returns: torch.empty_like(update_row_indices)

  - func: fbgemm::pruned_hashmap_lookup(Tensor indices, Tensor offsets, Tensor hash_table, Tensor hash_table_offsets) -> Tensor
    flagged: [missing-fake-kernel]
    requires: [hash_table.ndim == 2, hash_table_offsets.ndim == 1]
    returns: torch.empty_like(indices)
