# Every key of format version 1. Do not edit: later releases must read this file as it is.
version: 1
imports: [kept_ops]
checked: {kept-ops: 1.2.0}
ops:
  - func: kept::select(Tensor x, Tensor buffer, int k, str mode="rows") -> Tensor
    flagged: [catch-all-reads-data, size-passed-as-int]
    inferred: {probes: 1200, device: cpu}
    probe: [k]
    wrap:
      schema: (Tensor x, Tensor(a!) buffer, SymInt k, str mode="rows") -> Tensor
      differentiable: [x]
      random: true
    requires: [x.ndim == 2, k > 0]
    domain:
      - mode in ("rows", "some")
    let:
      count: dynamic(max=x.shape[0])
    assume: [count > 0]
    cases:
      - when: mode == "rows"
        returns: x.new_empty((ceil_div(x.shape[0], k), x.shape[1]))
      - returns: x.new_empty((count, x.shape[1]))

  - func: kept::Smooth.layers(Tensor x) -> Tensor
    probe: false
    wrap: {function: kept_ops.layers.Smooth}
    returns: torch.empty_like(x)

  - func: kept::own(Tensor x) -> Tensor
    define: true
    dispatch: {CPU: "kept::own_cpu"}
    python: kept_ops.own_fake
    cpp: kept::own_meta
