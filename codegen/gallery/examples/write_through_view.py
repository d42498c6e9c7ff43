import torch
from torch.export import Dim

from codegen import SupportLevel, export_case, export_rewrite_case


def first_row(x):
    return x[0]


library = torch.library.Library("example", "FRAGMENT")
library.define("first_row(Tensor x) -> Tensor")
library.impl("first_row", first_row, "CPU")


@export_case(
    example_args=(torch.randn(3, 4),),
    extra_args=(torch.randn(5, 4),),
    dynamic_shapes=({0: Dim.DYNAMIC},),
    tags={"custom-op.schema", "torch.mutation"},
    support_level=SupportLevel.NOT_SUPPORTED_YET,
)
class WriteThroughView(torch.nn.Module):
    """The op returns a view, and the model writes through it. A wrapper op returns a copy, so the proof
    fails.
    """

    def forward(self, x):
        y = x + 1
        torch.ops.example.first_row(y).zero_()
        return y


@export_rewrite_case(parent=WriteThroughView)
class Rewritten(torch.nn.Module):
    """torch's own views are tracked."""

    def forward(self, x):
        y = x + 1
        y[0].zero_()
        return y
