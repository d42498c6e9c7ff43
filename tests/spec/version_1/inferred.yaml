version: 1
ops:
  - func: saved::store(Tensor cache, Tensor x) -> ()
    flagged: [missing-fake-kernel, undeclared-mutation]
    inferred: {probes: 1, device: cpu}
    wrap:
      schema: (Tensor(a!) cache, Tensor x) -> ()
    returns: []

  - func: saved::spread(Tensor x, int n) -> Tensor
    flagged: [catch-all-reads-data, size-passed-as-int]
    inferred: {probes: 2005, device: cpu}
    wrap:
      schema: (Tensor x, SymInt n) -> Tensor
      differentiable: [x]
    requires: [n >= 0]
    let:
      out_dtype: torch.int64 if dtype_class(x.dtype) <= 1 else x.dtype
    returns: x.new_empty((n,), dtype=out_dtype)

  - func: saved::positive(Tensor x) -> Tensor
    flagged: [missing-fake-kernel]
    inferred: {probes: 2012, device: cpu}
    requires: [not x.dtype.is_complex]
    let:
      count: dynamic(max=x.numel())
    returns: x.new_empty((count,))

  - func: saved_model::padded(Tensor x, SymInt width=1) -> Tensor
    flagged: [not-an-op]
    inferred: {probes: 433, device: cpu}
    wrap:
      function: saved_model.padded
    domain:
      - x.ndim == 1
      - x.dtype in (torch.float32, torch.float64, torch.float16)
      - width > 0
      - x.numel() > 0
      - is_row_major(x)
    returns: x.new_empty((x.shape[0] + width * 2,))
