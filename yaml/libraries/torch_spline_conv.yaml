version: 1
imports: [torch_spline_conv]
checked: {torch-spline-conv: 1.2.2, torch: 2.13.0}
ops:
  # The arguments are (pseudo, kernel_size, is_open_spline, degree).
  - func: torch_spline_conv::spline_basis(Tensor _0, Tensor _1, Tensor _2, int _3) -> (Tensor _0, Tensor _1)
    flagged: [catch-all-reads-data]
    wrap:
      differentiable: [_0]
    requires:
      - _0.ndim == 2
      - _1.shape == (_0.shape[1],)
      - _2.numel() == _0.shape[1]
      - 1 <= _3 <= 3
    let:
      shape: (_0.shape[0], (_3 + 1) ** _0.shape[1])
    returns:
      - _0.new_empty(shape)
      - _1.new_empty(shape)

  # (x, weight, basis, weight_index)
  - func: torch_spline_conv::spline_weighting(Tensor _0, Tensor _1, Tensor _2, Tensor _3) -> Tensor _0
    flagged: [catch-all-reads-data]
    wrap:
      differentiable: [_0, _1, _2]
    requires:
      - _0.ndim == 2
      - _1.ndim == 3
      - _1.shape[1] == _0.shape[1]
    returns: _0.new_empty((_0.shape[0], _1.shape[2]))
