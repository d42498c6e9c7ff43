"""Valid calls of torch_cluster's ops and wrappers, for `fakegen record` and `fakegen verify`."""

import torch
import torch_cluster
from torch import rand, tensor

ops = torch.ops.torch_cluster
example_args = ()


def model():
    torch.manual_seed(0)
    x, x_ptr, x_batch = rand(9, 3), tensor([0, 4, 9]), tensor([0, 0, 0, 0, 1, 1, 1, 1, 1])
    y, y_ptr, y_batch = rand(5, 3), tensor([0, 2, 5]), tensor([0, 0, 1, 1, 1])
    row, col = tensor([0, 0, 1, 1, 2, 2, 3, 3]), tensor([1, 3, 0, 2, 1, 3, 0, 2])
    rowptr, start = tensor([0, 2, 4, 6, 8]), tensor([0, 3, 1])

    ops.fps(x, x_ptr, tensor(0.5), False)
    ops.graclus(rowptr, col, None)
    ops.graclus(rowptr, col, rand(8))
    ops.grid(x, rand(3) + 0.1, None, None)
    ops.grid(x, rand(3) + 0.1, torch.zeros(3), torch.ones(3))
    for pointers in ((x_ptr, y_ptr), (None, None)):
        ops.knn(x, y, *pointers, 6, False, 1)
        ops.radius(x, y, *pointers, 0.7, 6, 1)
    ops.neighbor_sampler(start, rowptr, 1, -1.0)
    ops.random_walk(rowptr, col, start, 6, 1.0, 1.0)

    torch_cluster.fps(x, x_batch, 0.5)
    torch_cluster.knn(x, y, 6, x_batch, y_batch)
    torch_cluster.radius(x, y, 0.7, x_batch, y_batch)
    torch_cluster.nearest(x, y, x_batch, y_batch)
    torch_cluster.graclus_cluster(row, col, rand(8))


if __name__ == "__main__":
    model()
