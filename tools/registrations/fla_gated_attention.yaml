version: 1
ops:
  - func: fla::ChunkGLAFunction.ops_gla_chunk(Tensor q, Tensor k, Tensor v, Tensor g, float scale, Tensor? initial_state, bool output_final_state, bool state_v_first, Tensor? cu_seqlens, Tensor? cu_seqlens_cpu, bool return_intermediate_states) -> (Tensor, Tensor?)
    flagged: [not-an-op]
    inferred: {probes: 552, device: simulated sm_90, library: fla 0.6.2, digest: hb17a1ba}
    wrap:
      function: fla.ops.gla.chunk.ChunkGLAFunction
      differentiable: [q, k, v, g]
    domain:
      - cu_seqlens is None
      - k.ndim == 4
      - v.ndim in (4, 5)
      - initial_state is None or initial_state.dtype in (torch.float32, torch.int64)
      - cu_seqlens_cpu is None or cu_seqlens_cpu.dtype == torch.float32
      - not return_intermediate_states
      - initial_state is None or initial_state.numel() > 0
      - cu_seqlens_cpu is None or cu_seqlens_cpu.numel() > 0
      - cu_seqlens_cpu is None or cu_seqlens_cpu.is_contiguous()
    let:
      size: v.shape[3] if state_v_first else k.shape[3]
      size2: k.shape[3] if state_v_first else v.shape[3]
      shape: (k.shape[0], k.shape[2], size, size2)
    returns:
      - v.new_empty(v.shape)
      - q.new_empty(shape, dtype=torch.float32) if output_final_state else None

  - func: fla::LayerNormGatedFunction.modules_norm_fused_norm_gate(Tensor x, Tensor g, Tensor weight, Tensor? bias, str activation, Tensor? residual=None, float eps=9.9999999999999995e-07, bool prenorm=False, bool residual_in_fp32=False, bool is_rms_norm=False) -> Tensor
    flagged: [not-an-op]
    inferred: {probes: 436, device: simulated sm_90, library: fla 0.6.2, digest: h195ac98}
    wrap:
      function: fla.modules.norm.fused_norm_gate.LayerNormGatedFunction
      differentiable: [x, g, weight]
    requires: [x.ndim >= 1]
    domain:
      - residual is None or residual.ndim == 4
      - bias is None or bias.dtype == torch.float32
      - residual is None or residual.dtype == torch.float32
      - not prenorm
      - activation in ("swish", "__arg_", "cuda", "optional", "cpu", "x", "g", "weight", "bias", "activation", "eps", "residual", "residual_dtype", "is_rms_norm", "key", "y", "w", "b", "residual_out", "mean", "rstd", "T", "D", "BD", "NB", "ACTIVATION", "IS_RMS_NORM", "dtype", "device", "__self__", "stacklevel", "__torch_function__", "__doc__", "_unwrap_if_constexpr", "constexpr")
      - residual is None or residual.shape == x.shape
      - x.numel() > 0
      - weight.numel() > 0
      - bias is None or bias.numel() > 0
      - residual is None or residual.numel() > 0
      - residual is None or residual.is_contiguous()
    returns: x.new_empty(x.shape)
