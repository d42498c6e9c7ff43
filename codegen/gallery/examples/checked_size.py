import torch
from torch.export import Dim

from codegen import export_case


@export_case(
    example_args=(torch.arange(5.0),),
    extra_args=(torch.arange(9.0),),
    dynamic_shapes=({0: Dim.DYNAMIC},),
    tags={"torch.dynamic-value", "torch.escape-hatch"},
)
class CheckedSize(torch.nn.Module):
    """`torch._check` settles a branch on a data-dependent size, and is verified at run time."""

    def forward(self, x):
        large = x[x.abs() > 0.5]
        torch._check(large.shape[0] > 0)
        return large.mean() if large.shape[0] > 0 else x.sum()
