import torch
from torch import Tensor
from torch.export import Dim

from codegen import SupportLevel, export_case


@torch.library.custom_op("example::peaks", mutates_args=["out"])
def peaks(x: Tensor, out: Tensor) -> None:
    out.resize_(x.shape[1:]).copy_(x.amax(0))


@export_case(
    example_args=(torch.rand(4, 3),),
    extra_args=(torch.rand(9, 3),),
    dynamic_shapes=({0: Dim.DYNAMIC},),
    tags={"custom-op.schema", "torch.mutation"},
    support_level=SupportLevel.NOT_SUPPORTED_YET,
)
class ResizedArgument(torch.nn.Module):
    """The op resizes `out`, which a trace goes on taking for empty. Allocate it at its full size."""

    def forward(self, x):
        out = x.new_empty(0)
        peaks(x, out)
        return out * 2
