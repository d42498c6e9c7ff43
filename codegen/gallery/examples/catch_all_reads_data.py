import torch
from torch.export import Dim

from codegen import SupportLevel, export_case


def ranks(x):
    return torch.from_numpy(x.numpy().ravel().argsort().argsort())


library = torch.library.Library("example", "FRAGMENT")
library.define("ranks(Tensor x) -> Tensor")
library.impl("ranks", ranks, "CompositeImplicitAutograd")


@export_case(
    example_args=(torch.randn(5),),
    extra_args=(torch.randn(12),),
    dynamic_shapes=({0: Dim.DYNAMIC},),
    tags={"custom-op.catch-all"},
    support_level=SupportLevel.SUPPORTED_AFTER_FIX,
)
class CatchAllReadsData(torch.nn.Module):
    """A kernel with no dispatch key is traced through, whatever fake it has. A wrapper op makes it
    opaque.
    """

    def forward(self, x):
        return torch.ops.example.ranks(x) / x.shape[0]
