import torch
from torch import Tensor
from torch.export import Dim

from codegen import SupportLevel, export_case, export_rewrite_case


@torch.library.custom_op("example::outliers", mutates_args=())
def outliers(x: Tensor) -> Tensor:
    return x[x.abs() > 2]


@export_case(
    example_args=(torch.arange(6.0),),
    extra_args=(torch.zeros(9),),
    dynamic_shapes=({0: Dim.DYNAMIC},),
    tags={"torch.dynamic-value", "custom-op.fake.missing"},
    support_level=SupportLevel.NOT_SUPPORTED_YET,
)
class BranchOnOpSize(torch.nn.Module):
    """The model branches on how many rows an op kept. `fix --assume` would accept the example's
    side.
    """

    def forward(self, x):
        found = outliers(x)
        if found.shape[0] > 0:
            return found.sum() / found.shape[0]
        return x.new_zeros(())


@export_rewrite_case(parent=BranchOnOpSize, support_level=SupportLevel.SUPPORTED_AFTER_FIX)
class Rewritten(torch.nn.Module):
    """Arithmetic that is right for no rows needs no branch."""

    def forward(self, x):
        found = outliers(x)
        return found.sum() / torch.ones_like(found).sum().clamp(min=1)
