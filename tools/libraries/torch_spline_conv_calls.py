"""Valid calls of torch_spline_conv's ops, for `fakegen record` and `fakegen verify`."""

import torch
import torch_spline_conv  # noqa: F401
from torch import rand, tensor

ops = torch.ops.torch_spline_conv
example_args = ()


def model():
    torch.manual_seed(0)
    is_open = tensor([1, 0], dtype=torch.uint8)
    for degree in (1, 2):
        basis, weight_index = ops.spline_basis(rand(7, 2), tensor([4, 5]), is_open, degree)
        ops.spline_weighting(rand(7, 3), rand(20, 3, 6), basis, weight_index)


if __name__ == "__main__":
    model()
