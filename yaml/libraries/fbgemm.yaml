version: 1
imports: [fbgemm_gpu]
checked: {fbgemm-gpu-cpu: 1.8.0}
ops:
  - func: fbgemm::FloatToBfloat16Quantized(Tensor input) -> Tensor
    flagged: [missing-fake-kernel]
    returns: input.new_empty(input.shape, dtype=torch.bfloat16)

  - func: fbgemm::Bfloat16QuantizedToFloat(Tensor input) -> Tensor
    flagged: [missing-fake-kernel]
    returns: input.new_empty(input.shape, dtype=torch.float32)

  - func: fbgemm::jagged_1d_to_truncated_values(Tensor values, Tensor lengths, int max_truncated_length) -> Tensor
    flagged: [missing-fake-kernel]
    requires: [values.ndim == 1, lengths.ndim == 1]
    returns: values.new_empty((dynamic(),))

  - func: fbgemm::bucketize_sparse_features(Tensor lengths, Tensor indices, bool bucketize_pos, SymInt my_size, Tensor? weights=None) -> (Tensor, Tensor, Tensor?, Tensor?)
    flagged: [missing-fake-kernel]
    requires: [lengths.ndim == 1, indices.ndim == 1]
    returns:
      - lengths.new_empty((lengths.shape[0] * my_size,))
      - indices.new_empty(indices.shape)
      - None if weights is None else weights.new_empty(weights.shape)
      - indices.new_empty(indices.shape) if bucketize_pos else None

  - func: fbgemm::stacked_jagged_2d_to_dense(Tensor values, Tensor lengths, int[] offset_per_key, int[] max_lengths_per_key, int padding_value=0) -> Tensor[]
    flagged: [missing-fake-kernel]
    requires: [values.ndim == 2, lengths.ndim == 2]
    returns: "[values.new_empty((lengths.shape[1], n, values.shape[1])) for n in max_lengths_per_key]"
