import torch
from torch import Tensor
from torch.export import Dim

from codegen import SupportLevel, export_case


@torch.library.custom_op("example::centre", mutates_args=())
def centre(x: Tensor) -> Tensor:
    return (x - x.median()).contiguous()


@export_case(
    example_args=(torch.rand(6),),
    extra_args=(-torch.rand(9),),
    dynamic_shapes=({0: Dim.DYNAMIC},),
    tags={"custom-op.fake.missing", "torch.cond"},
    support_level=SupportLevel.SUPPORTED_AFTER_FIX,
)
class OpUnderCond(torch.nn.Module):
    """Export traces both branches of `torch.cond`, so the one that the example skips needs its
    fake too.
    """

    def forward(self, x):
        return torch.cond(x.min() < 0, lambda x: centre(x), lambda x: x * 2, (x,))
