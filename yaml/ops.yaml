# yaml-language-server: $schema=schemas/ops.schema.json
# The demo op library. Its real kernels are in demo/kernels.cpp.
version: 1
ops:
  - func: demo::pool(Tensor x, SymInt k, bool with_indices=False) -> (Tensor, Tensor?)
    flagged: [missing-fake-kernel]
    define: true
    dispatch:
      CPU: demo::pool
    requires: [x.ndim >= 1, k > 0]
    let:
      shape: (*x.shape[:-1], ceil_div(x.shape[-1], k))
    returns:
      - x.new_empty(shape)
      - x.new_empty(shape, dtype=torch.int64) if with_indices else None

  - func: demo::pad_rows(Tensor x, int multiple=8) -> Tensor
    define: true
    dispatch:
      CPU: demo::pad_rows
    requires: [x.ndim == 2, multiple > 0]
    returns: x.new_empty((round_up(x.shape[0], multiple), x.shape[1]))

  - func: demo::above(Tensor x, float threshold) -> Tensor
    define: true
    dispatch:
      CPU: demo::above
    returns: x.new_empty((dynamic(max=x.numel()),))

  # It declares its write and returns nothing, so it needs no rule.
  - func: demo::scale_(Tensor(a!) x, float by) -> ()
    define: true
    dispatch:
      CPU: demo::scale_
