version: 1
ops:
  - func: liger_kernel::LigerRMSNormFunction.ops_rms_norm(Tensor X, Tensor W, float eps, float offset=0., str casting_mode="llama", bool in_place=True, Tensor? row_mode=None) -> Tensor
    flagged: [not-an-op, backward-writes]
    inferred: {probes: 399, device: simulated sm_90, digest: hfa18fe7}
    wrap:
      function: liger_kernel.ops.rms_norm.LigerRMSNormFunction
      differentiable: [X, W]
      backward_writes: true
    requires: [X.ndim >= 1]
    domain:
      - row_mode is None or row_mode.dtype in (torch.float32, torch.float16, torch.int64, torch.complex128)
      - casting_mode in ("llama", "none", "gemma")
      - W.numel() > 0
    returns: X.new_empty(X.shape)

  - func: liger_kernel::LigerRopeFunction.ops_rope(Tensor q, Tensor k, Tensor cos, Tensor sin, Tensor? position_ids=None, SymInt unsqueeze_dim=1, Tensor? rotary_dim=None) -> (Tensor, Tensor)
    flagged: [not-an-op, backward-writes]
    inferred: {probes: 403, device: simulated sm_90, source: read, digest: ha16e31b}
    wrap:
      function: liger_kernel.ops.rope.LigerRopeFunction
      schema: (Tensor(a!) q, Tensor(b!) k, Tensor cos, Tensor sin, Tensor? position_ids=None, SymInt unsqueeze_dim=1, Tensor? rotary_dim=None) -> (Tensor, Tensor)
      differentiable: [q, k]
      backward_writes: true
    domain:
      - rotary_dim is None
      - q.ndim == 4
      - k.ndim >= 3
      - cos.ndim in (3, 4)
      - sin.ndim in (3, 4)
      - position_ids is None or position_ids.dtype in (torch.float32, torch.float64, torch.int64, torch.int32)
      - is_row_major(sin)
    cases:
      - when: k.ndim != 4
        returns:
          - q.new_empty_strided(q.shape, dense_strides(q.shape, (0, 2, 1, 3)))
          - k.new_empty_strided(k.shape, dense_strides(k.shape, (0, 2, 1, 3, 4)))
      - returns:
          - q.new_empty_strided(q.shape, dense_strides(q.shape, (0, 2, 1, 3)))
          - k.new_empty_strided(k.shape, dense_strides(k.shape, (0, 2, 1, 3)))

  - func: liger_kernel::LigerSiLUMulFunction.ops_swiglu(Tensor a, Tensor b, float gate_multiplier=1., float down_multiplier=1.) -> Tensor
    flagged: [not-an-op, backward-writes]
    inferred: {probes: 386, device: simulated sm_90, source: read, digest: ha5d9e29}
    wrap:
      function: liger_kernel.ops.swiglu.LigerSiLUMulFunction
      differentiable: [a, b]
      backward_writes: true
    domain:
      - a.ndim >= 3
      - b.ndim >= 1
      - next_power_of_2(a.shape[2]) <= 65536
      - next_power_of_2(a.shape[-1]) <= 65536
      - next_power_of_2(a.shape[2]) < 32768
    returns: a.new_empty(a.shape)
