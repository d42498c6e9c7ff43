import torch
from torch import Tensor
from torch.export import Dim

from codegen import SupportLevel, export_case


@torch.library.custom_op("example::doubled", mutates_args="unknown")
def doubled(x: Tensor) -> Tensor:
    return (x + x).contiguous()


doubled.register_fake(lambda x: x.new_empty(x.shape))


@export_case(
    example_args=(torch.rand(4, 3),),
    extra_args=(torch.rand(9, 3),),
    dynamic_shapes=({0: Dim.DYNAMIC},),
    tags={"custom-op.schema", "torch.mutation"},
    support_level=SupportLevel.SUPPORTED,
)
class UnusedWrite(torch.nn.Module):
    """The op declares a write that it never makes. It exports, at the cost of a needless copy."""

    def forward(self, x):
        return doubled(x + 1)
