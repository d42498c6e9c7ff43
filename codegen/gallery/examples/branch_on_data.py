import torch
from torch.export import Dim

from codegen import SupportLevel, export_case, export_rewrite_case


@export_case(
    example_args=(torch.ones(4),),
    extra_args=(-torch.ones(6),),
    dynamic_shapes=({0: Dim.DYNAMIC},),
    tags={"torch.dynamic-value", "python.control-flow", "torch.cond"},
    support_level=SupportLevel.NOT_SUPPORTED_YET,
)
class BranchOnData(torch.nn.Module):
    """Python cannot branch on a value that only the data can give."""

    def forward(self, x):
        if x.sum() > 0:
            return x.sin()
        return x.cos()


@export_rewrite_case(parent=BranchOnData)
class Rewritten(torch.nn.Module):
    """`torch.cond` keeps both branches in the graph."""

    def forward(self, x):
        return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))
