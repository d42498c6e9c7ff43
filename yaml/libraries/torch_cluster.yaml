version: 1
imports: [torch_cluster]
checked: {torch-cluster: 1.6.3, torch: 2.13.0}
ops:
  # The arguments are (src, ptr, ratio, random_start).
  - func: torch_cluster::fps(Tensor _0, Tensor _1, Tensor _2, bool _3) -> Tensor _0
    flagged: [catch-all-reads-data]
    wrap:
      random: true
    requires: [_0.ndim >= 1, _1.ndim == 1]
    returns: _1.new_empty((dynamic(),))

  # (rowptr, col, weight)
  - func: torch_cluster::graclus(Tensor _0, Tensor _1, Tensor? _2) -> Tensor _0
    flagged: [catch-all-reads-data]
    wrap:
      random: true
    requires: [_0.ndim == 1, _1.ndim == 1]
    returns: _0.new_empty((_0.shape[0] - 1,))

  # (pos, size, start, end)
  - func: torch_cluster::grid(Tensor _0, Tensor _1, Tensor? _2, Tensor? _3) -> Tensor _0
    flagged: [catch-all-reads-data]
    wrap: true
    requires: [_0.ndim >= 1]
    domain: [_1.ndim == 1, _2 is None or _2.ndim == 1, _3 is None or _3.ndim == 1]
    returns: _0.new_empty((_0.shape[0],), dtype=torch.int64)

  # (x, y, ptr_x, ptr_y, k, cosine, num_workers). A batch may have fewer than k points.
  - func: torch_cluster::knn(Tensor _0, Tensor _1, Tensor? _2, Tensor? _3, int _4, bool _5, int _6) -> Tensor _0
    flagged: [catch-all-reads-data]
    wrap:
      schema: (Tensor _0, Tensor _1, Tensor? _2, Tensor? _3, SymInt _4, bool _5, int _6) -> Tensor _0
    requires: [_0.ndim == 2, _1.ndim == 2]
    returns: _0.new_empty((2, dynamic()), dtype=torch.int64)

  # (x, y, ptr_x, ptr_y, r, max_num_neighbors, num_workers)
  - func: torch_cluster::radius(Tensor _0, Tensor _1, Tensor? _2, Tensor? _3, float _4, int _5, int _6) -> Tensor _0
    flagged: [catch-all-reads-data]
    wrap:
      schema: (Tensor _0, Tensor _1, Tensor? _2, Tensor? _3, float _4, SymInt _5, int _6) -> Tensor _0
    requires: [_0.ndim == 2, _1.ndim == 2]
    returns: _0.new_empty((2, dynamic()), dtype=torch.int64)

  # (x, y, ptr_x, ptr_y). The kernel is for CUDA alone, so this rule is from its source, unprobed.
  - func: torch_cluster::nearest(Tensor _0, Tensor _1, Tensor _2, Tensor _3) -> Tensor _0
    flagged: [catch-all-reads-data]
    wrap: true
    requires: [_0.ndim >= 1, _1.ndim >= 1]
    returns: _2.new_empty((_0.shape[0],))

  # (start, rowptr, count, factor)
  - func: torch_cluster::neighbor_sampler(Tensor _0, Tensor _1, int _2, float _3) -> Tensor _0
    flagged: [catch-all-reads-data]
    wrap:
      schema: (Tensor _0, Tensor _1, SymInt _2, float _3) -> Tensor _0
      random: true
    requires: [_0.ndim >= 1]
    returns: _0.new_empty((dynamic(),))

  # (rowptr, col, start, walk_length, p, q)
  - func: torch_cluster::random_walk(Tensor _0, Tensor _1, Tensor _2, int _3, float _4, float _5) -> (Tensor _0, Tensor _1)
    flagged: [catch-all-reads-data]
    wrap:
      schema: (Tensor _0, Tensor _1, Tensor _2, SymInt _3, float _4, float _5) -> (Tensor _0, Tensor _1)
      random: true
    requires: [_0.ndim == 1, _1.ndim == 1, _2.ndim == 1, _3 >= 0]
    returns:
      - _2.new_empty((_2.shape[0], _3 + 1))
      - _2.new_empty((_2.shape[0], _3))

  # The Python functions that read data before they call a kernel.
  # The kernel rounds `ratio` times each batch's size in float32, which a rule cannot follow.
  - func: torch_cluster::fps.fps(Tensor src, Tensor? batch=None, float? ratio=None, bool random_start=True, SymInt? batch_size=None, Tensor? ptr=None) -> Tensor
    flagged: [wrapper-reads-data]
    wrap:
      function: torch_cluster.fps.fps
      random: true
    requires: [src.ndim >= 1]
    returns: src.new_empty((dynamic(),), dtype=torch.int64)

  - func: torch_cluster::knn.knn(Tensor x, Tensor y, SymInt k, Tensor? batch_x=None, Tensor? batch_y=None, bool cosine=False, SymInt num_workers=1, SymInt? batch_size=None) -> Tensor
    flagged: [wrapper-reads-data]
    wrap:
      function: torch_cluster.knn.knn
    returns: x.new_empty((2, dynamic()), dtype=torch.int64)

  - func: torch_cluster::radius.radius(Tensor x, Tensor y, float r, Tensor? batch_x=None, Tensor? batch_y=None, SymInt max_num_neighbors=32, SymInt num_workers=1, SymInt? batch_size=None) -> Tensor
    flagged: [wrapper-reads-data]
    wrap:
      function: torch_cluster.radius.radius
    returns: x.new_empty((2, dynamic()), dtype=torch.int64)

  - func: torch_cluster::nearest.nearest(Tensor x, Tensor y, Tensor? batch_x=None, Tensor? batch_y=None) -> Tensor
    flagged: [not-an-op]
    wrap:
      function: torch_cluster.nearest.nearest
    requires: [1 <= x.ndim <= 2, 1 <= y.ndim <= 2]
    returns: x.new_empty((x.shape[0],), dtype=torch.int64)

  - func: torch_cluster::graclus_cluster.graclus(Tensor row, Tensor col, Tensor? weight=None, SymInt? num_nodes=None) -> Tensor
    flagged: [wrapper-reads-data]
    wrap:
      function: torch_cluster.graclus.graclus_cluster
      random: true
    returns: row.new_empty((dynamic() if num_nodes is None else num_nodes,))
