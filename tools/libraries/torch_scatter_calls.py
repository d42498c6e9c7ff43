"""Valid calls of every op of torch_scatter, for `fakegen record` and `fakegen verify`."""

import torch
import torch_scatter  # noqa: F401
from torch import randn, tensor

ops = torch.ops.torch_scatter
example_args = ()


def model():
    torch.manual_seed(0)
    src, index, indptr = randn(7, 3), tensor([0, 0, 1, 1, 1, 3, 3]), tensor([0, 2, 5, 5, 7])
    scattered = tensor([3, 0, 1, 1, 0, 3, 1])
    for op in (
        ops.scatter_sum,
        ops.scatter_mul,
        ops.scatter_mean,
        ops.scatter_min,
        ops.scatter_max,
    ):
        op(src, scattered, 0, None, 5)
        op(src, scattered, 0, None, None)
        op(src.t(), scattered, 1, None, None)
        op(src, scattered, 0, torch.full((5, 3), 0.5), None)
    for reduce in ("sum", "mean", "min", "max"):
        coo, csr = getattr(ops, f"segment_{reduce}_coo"), getattr(ops, f"segment_{reduce}_csr")
        coo(src, index, None, 5)
        coo(src, index, None, None)
        coo(randn(2, 7, 3), index[None], None, None)
        coo(src, index, torch.full((5, 3), 0.5), None)
        csr(src, indptr, None)
        csr(src, indptr, torch.full((4, 3), 0.5))
        csr(randn(2, 7, 3), indptr[None], None)
    for out in (None, torch.zeros(7, 3)):
        ops.gather_coo(randn(4, 3), index, out)
        ops.gather_csr(randn(4, 3), indptr, out)


if __name__ == "__main__":
    model()
