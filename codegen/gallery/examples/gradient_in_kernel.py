import torch
from torch.export import Dim

from codegen import SupportLevel, export_case


class StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.round().contiguous()

    @staticmethod
    def backward(ctx, grad):
        return grad


def rounded(x):
    return StraightThrough.apply(x)


library = torch.library.Library("example", "FRAGMENT")
library.define("rounded(Tensor x) -> Tensor")
library.impl("rounded", rounded, "CPU")


@export_case(
    example_args=(torch.randn(4, 3),),
    extra_args=(torch.randn(7, 3),),
    dynamic_shapes=({0: Dim.DYNAMIC},),
    tags={"custom-op.autograd"},
    support_level=SupportLevel.SUPPORTED_AFTER_FIX,
)
class GradientInKernel(torch.nn.Module):
    """The derivative is applied inside the CPU kernel, where tracing never sees it."""

    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(3, 2)

    def forward(self, x):
        return torch.ops.example.rounded(self.linear(x) * 8)
