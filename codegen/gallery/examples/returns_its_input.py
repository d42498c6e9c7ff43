import torch
from torch.export import Dim

from codegen import SupportLevel, export_case


def dense(x):
    return x.contiguous()


library = torch.library.Library("example", "FRAGMENT")
library.define("dense(Tensor x) -> Tensor")
library.impl("dense", dense, "CPU")


@export_case(
    example_args=(torch.randn(3, 4),),
    extra_args=(torch.randn(5, 4),),
    dynamic_shapes=({0: Dim.DYNAMIC},),
    tags={"custom-op.schema"},
    support_level=SupportLevel.SUPPORTED_AFTER_FIX,
)
class ReturnsItsInput(torch.nn.Module):
    """`contiguous` returns the tensor itself when it can. A compiler would reuse that buffer as
    its own.
    """

    def forward(self, x):
        return torch.ops.example.dense(x).exp() + x
