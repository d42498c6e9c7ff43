import torch
from torch import Tensor
from torch.export import Dim

from codegen import SupportLevel, export_case, export_rewrite_case


@torch.library.custom_op("example::periods", mutates_args=())
def periods(x: Tensor) -> list[Tensor]:
    (length,) = x.shape
    return [x[:period].clone() for period in range(1, min(length, 64) + 1) if length % period == 0]


@torch.library.custom_op("example::period_mask", mutates_args=())
def period_mask(x: Tensor) -> Tensor:
    (length,) = x.shape
    return length % torch.arange(1, length + 1) == 0


@export_case(
    example_args=(torch.randn(12),),
    extra_args=(torch.randn(15),),
    dynamic_shapes=({0: Dim.DYNAMIC},),
    tags={"custom-op.fake.missing"},
    support_level=SupportLevel.NOT_SUPPORTED_YET,
)
class NoShortRule(torch.nn.Module):
    """The op returns a tensor for each divisor of the length. A size that no formula fits can be
    left dynamic, but a number of results cannot, so `fix` refuses to guess.
    """

    def forward(self, x):
        return sum(part.numel() for part in periods(x)) * x.new_ones(())


@export_rewrite_case(parent=NoShortRule, support_level=SupportLevel.SUPPORTED_AFTER_FIX)
class Rewritten(torch.nn.Module):
    """A mask has the input's length."""

    def forward(self, x):
        return (period_mask(x).nonzero() + 1).sum() * x.new_ones(())
