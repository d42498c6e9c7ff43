# The ops of model.py, with references. In this folder:
#   fakegen fix model.py --out references.yaml --install-dir gen --onnx model.onnx
version: 1
imports: [fbgemm_gpu]
ops:
  - func: fbgemm::bucketize_sparse_features(Tensor lengths, Tensor indices, bool bucketize_pos, SymInt my_size, Tensor? weights=None) -> (Tensor, Tensor, Tensor?, Tensor?)
    flagged: [missing-fake-kernel]
    requires: [lengths.ndim == 1, indices.ndim == 1, weights is None or weights.ndim == 1]
    returns:
      - lengths.new_empty((lengths.shape[0] * my_size,))
      - indices.new_empty(indices.shape)
      - None if weights is None else weights.new_empty(weights.shape)
      - indices.new_empty(indices.shape) if bucketize_pos else None
    reference: references.bucketize_sparse_features

  - func: fbgemm::FloatToBfloat16Quantized(Tensor input) -> Tensor
    flagged: [missing-fake-kernel]
    requires: [input.dtype == torch.float32]
    returns: input.new_empty(input.shape, dtype=torch.bfloat16)
    reference: references.FloatToBfloat16Quantized

  - func: fbgemm::Bfloat16QuantizedToFloat(Tensor input) -> Tensor
    flagged: [missing-fake-kernel]
    requires: [input.dtype == torch.bfloat16]
    returns: input.new_empty(input.shape, dtype=torch.float32)
    reference: references.Bfloat16QuantizedToFloat
