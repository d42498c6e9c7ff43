import torch
from torch.export import Dim

from codegen import export_case


def swish(x):
    return x * x.sigmoid()


library = torch.library.Library("example", "FRAGMENT")
library.define("swish(Tensor x) -> Tensor")
library.impl("swish", swish, "CompositeImplicitAutograd")


@export_case(
    example_args=(torch.randn(4, 3),),
    extra_args=(torch.randn(6, 3),),
    dynamic_shapes=({0: Dim.DYNAMIC},),
    tags={"custom-op.catch-all"},
)
class TraceableCatchAll(torch.nn.Module):
    """A composite kernel that only calls other ops is traced through, and needs no fake."""

    def forward(self, x):
        return torch.ops.example.swish(x)
