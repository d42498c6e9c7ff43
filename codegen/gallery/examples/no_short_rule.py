import torch
from torch import Tensor
from torch.export import Dim

from codegen import SupportLevel, export_case, export_rewrite_case


@torch.library.custom_op("example::periods", mutates_args=())
def periods(x: Tensor) -> Tensor:
    (length,) = x.shape
    candidates = torch.arange(1, length + 1)
    return candidates[length % candidates == 0]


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
    """The size is the number of divisors of the length. No formula fits, so `fix` refuses to
    guess.
    """

    def forward(self, x):
        return periods(x).sum()


@export_rewrite_case(parent=NoShortRule, support_level=SupportLevel.SUPPORTED_AFTER_FIX)
class Rewritten(torch.nn.Module):
    """A mask has the input's length."""

    def forward(self, x):
        return (period_mask(x).nonzero() + 1).sum()
