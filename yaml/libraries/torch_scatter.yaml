# A kernel writes to `out` only if it is contiguous, and to a copy otherwise.
version: 1
imports: [torch_scatter]
checked: {torch-scatter: 2.1.2, torch: 2.13.0}
ops:
  # The arguments are (src, index, dim, out, dim_size).
  - func: torch_scatter::scatter_sum(Tensor _0, Tensor _1, int _2, Tensor? _3, int? _4) -> Tensor _0
    flagged: [catch-all-reads-data, undeclared-mutation, undeclared-alias]
    wrap:
      schema: (Tensor _0, Tensor _1, int _2, Tensor(a!)? _3, SymInt? _4) -> Tensor _0
      differentiable: [_0]
    requires: [-_0.ndim <= _2 < _0.ndim, _1.dtype == torch.int64]
    domain:
      - _3 is None or _3.is_contiguous() and _3.dtype == _0.dtype
    let:
      shape: _3.shape if _3 is not None else replace_dim(_0.shape, _2, dynamic() if _4 is None else _4)
    returns: _0.new_empty(shape)

  - func: torch_scatter::scatter_mul(Tensor _0, Tensor _1, int _2, Tensor? _3, int? _4) -> Tensor _0
    flagged: [catch-all-reads-data, undeclared-mutation, undeclared-alias]
    wrap:
      schema: (Tensor _0, Tensor _1, int _2, Tensor(a!)? _3, SymInt? _4) -> Tensor _0
      differentiable: [_0]
    requires: [-_0.ndim <= _2 < _0.ndim, _1.dtype == torch.int64]
    domain:
      - _3 is None or _3.is_contiguous() and _3.dtype == _0.dtype
    let:
      shape: _3.shape if _3 is not None else replace_dim(_0.shape, _2, dynamic() if _4 is None else _4)
    returns: _0.new_empty(shape)

  - func: torch_scatter::scatter_mean(Tensor _0, Tensor _1, int _2, Tensor? _3, int? _4) -> Tensor _0
    flagged: [catch-all-reads-data, undeclared-mutation, undeclared-alias]
    wrap:
      schema: (Tensor _0, Tensor _1, int _2, Tensor(a!)? _3, SymInt? _4) -> Tensor _0
      differentiable: [_0]
    requires: [-_0.ndim <= _2 < _0.ndim, _1.dtype == torch.int64]
    domain:
      - _3 is None or _3.is_contiguous() and _3.dtype == _0.dtype
    let:
      shape: _3.shape if _3 is not None else replace_dim(_0.shape, _2, dynamic() if _4 is None else _4)
    returns: _0.new_empty(shape)

  - func: torch_scatter::scatter_min(Tensor _0, Tensor _1, int _2, Tensor? _3, int? _4) -> (Tensor _0, Tensor _1)
    flagged: [catch-all-reads-data, undeclared-mutation, undeclared-alias]
    wrap:
      schema: (Tensor _0, Tensor _1, int _2, Tensor(a!)? _3, SymInt? _4) -> (Tensor _0, Tensor _1)
      differentiable: [_0]
    requires: [-_0.ndim <= _2 < _0.ndim, _1.dtype == torch.int64]
    domain:
      - _3 is None or _3.is_contiguous() and _3.dtype == _0.dtype
    let:
      shape: _3.shape if _3 is not None else replace_dim(_0.shape, _2, dynamic() if _4 is None else _4)
    returns:
      - _0.new_empty(shape)
      - _0.new_empty(shape, dtype=torch.int64)

  - func: torch_scatter::scatter_max(Tensor _0, Tensor _1, int _2, Tensor? _3, int? _4) -> (Tensor _0, Tensor _1)
    flagged: [catch-all-reads-data, undeclared-mutation, undeclared-alias]
    wrap:
      schema: (Tensor _0, Tensor _1, int _2, Tensor(a!)? _3, SymInt? _4) -> (Tensor _0, Tensor _1)
      differentiable: [_0]
    requires: [-_0.ndim <= _2 < _0.ndim, _1.dtype == torch.int64]
    domain:
      - _3 is None or _3.is_contiguous() and _3.dtype == _0.dtype
    let:
      shape: _3.shape if _3 is not None else replace_dim(_0.shape, _2, dynamic() if _4 is None else _4)
    returns:
      - _0.new_empty(shape)
      - _0.new_empty(shape, dtype=torch.int64)

  # (src, index, out, dim_size). The segments lie along the last dim of `index`.
  - func: torch_scatter::segment_sum_coo(Tensor _0, Tensor _1, Tensor? _2, int? _3) -> Tensor _0
    flagged: [catch-all-reads-data, undeclared-mutation, undeclared-alias]
    wrap:
      schema: (Tensor _0, Tensor _1, Tensor(a!)? _2, SymInt? _3) -> Tensor _0
      differentiable: [_0]
    requires: [1 <= _1.ndim <= _0.ndim, _1.dtype == torch.int64]
    domain:
      - _2 is None or _2.is_contiguous() and _2.dtype == _0.dtype
    let:
      shape: _2.shape if _2 is not None else replace_dim(_0.shape, _1.ndim - 1, dynamic() if _3 is None else _3)
    returns: _0.new_empty(shape)

  - func: torch_scatter::segment_mean_coo(Tensor _0, Tensor _1, Tensor? _2, int? _3) -> Tensor _0
    flagged: [catch-all-reads-data, undeclared-mutation, undeclared-alias]
    wrap:
      schema: (Tensor _0, Tensor _1, Tensor(a!)? _2, SymInt? _3) -> Tensor _0
      differentiable: [_0]
    requires: [1 <= _1.ndim <= _0.ndim, _1.dtype == torch.int64]
    domain:
      - _2 is None or _2.is_contiguous() and _2.dtype == _0.dtype
    let:
      shape: _2.shape if _2 is not None else replace_dim(_0.shape, _1.ndim - 1, dynamic() if _3 is None else _3)
    returns: _0.new_empty(shape)

  - func: torch_scatter::segment_min_coo(Tensor _0, Tensor _1, Tensor? _2, int? _3) -> (Tensor _0, Tensor _1)
    flagged: [catch-all-reads-data, undeclared-mutation, undeclared-alias]
    wrap:
      schema: (Tensor _0, Tensor _1, Tensor(a!)? _2, SymInt? _3) -> (Tensor _0, Tensor _1)
      differentiable: [_0]
    requires: [1 <= _1.ndim <= _0.ndim, _1.dtype == torch.int64]
    domain:
      - _2 is None or _2.is_contiguous() and _2.dtype == _0.dtype
    let:
      shape: _2.shape if _2 is not None else replace_dim(_0.shape, _1.ndim - 1, dynamic() if _3 is None else _3)
    returns:
      - _0.new_empty(shape)
      - _0.new_empty(shape, dtype=torch.int64)

  - func: torch_scatter::segment_max_coo(Tensor _0, Tensor _1, Tensor? _2, int? _3) -> (Tensor _0, Tensor _1)
    flagged: [catch-all-reads-data, undeclared-mutation, undeclared-alias]
    wrap:
      schema: (Tensor _0, Tensor _1, Tensor(a!)? _2, SymInt? _3) -> (Tensor _0, Tensor _1)
      differentiable: [_0]
    requires: [1 <= _1.ndim <= _0.ndim, _1.dtype == torch.int64]
    domain:
      - _2 is None or _2.is_contiguous() and _2.dtype == _0.dtype
    let:
      shape: _2.shape if _2 is not None else replace_dim(_0.shape, _1.ndim - 1, dynamic() if _3 is None else _3)
    returns:
      - _0.new_empty(shape)
      - _0.new_empty(shape, dtype=torch.int64)

  # (src, indptr, out)
  - func: torch_scatter::segment_sum_csr(Tensor _0, Tensor _1, Tensor? _2) -> Tensor _0
    flagged: [catch-all-reads-data, undeclared-mutation, undeclared-alias]
    wrap:
      schema: (Tensor _0, Tensor _1, Tensor(a!)? _2) -> Tensor _0
      differentiable: [_0]
    requires: [1 <= _1.ndim <= _0.ndim, _1.dtype == torch.int64]
    domain:
      - _2 is None or _2.is_contiguous() and _2.dtype == _0.dtype
    let:
      shape: _2.shape if _2 is not None else replace_dim(_0.shape, _1.ndim - 1, max(_1.shape[-1] - 1, 0))
    returns: _0.new_empty(shape)

  - func: torch_scatter::segment_mean_csr(Tensor _0, Tensor _1, Tensor? _2) -> Tensor _0
    flagged: [catch-all-reads-data, undeclared-mutation, undeclared-alias]
    wrap:
      schema: (Tensor _0, Tensor _1, Tensor(a!)? _2) -> Tensor _0
      differentiable: [_0]
    requires: [1 <= _1.ndim <= _0.ndim, _1.dtype == torch.int64]
    domain:
      - _2 is None or _2.is_contiguous() and _2.dtype == _0.dtype
    let:
      shape: _2.shape if _2 is not None else replace_dim(_0.shape, _1.ndim - 1, max(_1.shape[-1] - 1, 0))
    returns: _0.new_empty(shape)

  - func: torch_scatter::segment_min_csr(Tensor _0, Tensor _1, Tensor? _2) -> (Tensor _0, Tensor _1)
    flagged: [catch-all-reads-data, undeclared-mutation, undeclared-alias]
    wrap:
      schema: (Tensor _0, Tensor _1, Tensor(a!)? _2) -> (Tensor _0, Tensor _1)
      differentiable: [_0]
    requires: [1 <= _1.ndim <= _0.ndim, _1.dtype == torch.int64]
    domain:
      - _2 is None or _2.is_contiguous() and _2.dtype == _0.dtype
    let:
      shape: _2.shape if _2 is not None else replace_dim(_0.shape, _1.ndim - 1, max(_1.shape[-1] - 1, 0))
    returns:
      - _0.new_empty(shape)
      - _0.new_empty(shape, dtype=torch.int64)

  - func: torch_scatter::segment_max_csr(Tensor _0, Tensor _1, Tensor? _2) -> (Tensor _0, Tensor _1)
    flagged: [catch-all-reads-data, undeclared-mutation, undeclared-alias]
    wrap:
      schema: (Tensor _0, Tensor _1, Tensor(a!)? _2) -> (Tensor _0, Tensor _1)
      differentiable: [_0]
    requires: [1 <= _1.ndim <= _0.ndim, _1.dtype == torch.int64]
    domain:
      - _2 is None or _2.is_contiguous() and _2.dtype == _0.dtype
    let:
      shape: _2.shape if _2 is not None else replace_dim(_0.shape, _1.ndim - 1, max(_1.shape[-1] - 1, 0))
    returns:
      - _0.new_empty(shape)
      - _0.new_empty(shape, dtype=torch.int64)

  # (src, index, out)
  - func: torch_scatter::gather_coo(Tensor _0, Tensor _1, Tensor? _2) -> Tensor _0
    flagged: [catch-all-reads-data, undeclared-mutation, undeclared-alias]
    wrap:
      schema: (Tensor _0, Tensor _1, Tensor(a!)? _2) -> Tensor _0
      differentiable: [_0]
    requires: [1 <= _1.ndim <= _0.ndim, _1.dtype == torch.int64]
    domain:
      - _2 is None or _2.is_contiguous() and _2.dtype == _0.dtype
    let:
      shape: _2.shape if _2 is not None else replace_dim(_0.shape, _1.ndim - 1, _1.shape[-1])
    returns: _0.new_empty(shape)

  # (src, indptr, out). The size is the last value of `indptr`.
  - func: torch_scatter::gather_csr(Tensor _0, Tensor _1, Tensor? _2) -> Tensor _0
    flagged: [catch-all-reads-data, undeclared-mutation, undeclared-alias]
    wrap:
      schema: (Tensor _0, Tensor _1, Tensor(a!)? _2) -> Tensor _0
      differentiable: [_0]
    requires: [1 <= _1.ndim <= _0.ndim, _1.dtype == torch.int64]
    domain:
      - _2 is None or _2.is_contiguous() and _2.dtype == _0.dtype
    let:
      shape: _2.shape if _2 is not None else replace_dim(_0.shape, _1.ndim - 1, dynamic())
    returns: _0.new_empty(shape)
