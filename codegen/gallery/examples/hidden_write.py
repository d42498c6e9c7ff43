import torch
from torch.export import Dim

from codegen import SupportLevel, export_case


def clip(x, limit):
    x.clamp_(-limit, limit)


library = torch.library.Library("example", "FRAGMENT")
library.define("clip(Tensor x, float limit) -> ()")
library.impl("clip", clip, "CPU")


@export_case(
    example_args=(torch.randn(6),),
    extra_args=(torch.randn(9),),
    dynamic_shapes=({0: Dim.DYNAMIC},),
    tags={"custom-op.schema", "torch.mutation"},
    support_level=SupportLevel.SUPPORTED_AFTER_FIX,
)
class HiddenWrite(torch.nn.Module):
    """The op clips its argument in place and its schema does not say so, so a compiler removes the
    call.
    """

    def forward(self, x):
        scaled = x * 10
        torch.ops.example.clip(scaled, 1.0)
        return scaled + 1
