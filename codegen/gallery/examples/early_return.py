import torch
from torch.export import Dim

from codegen import SupportLevel, export_case


@torch.library.custom_op("gallery::spread", mutates_args=())
def spread(scores: torch.Tensor) -> torch.Tensor:
    return (scores.max() - scores.min()).reshape(1)


spread.register_fake(lambda scores: scores.new_empty(1))


def spread_or_zero(scores):
    if scores.numel() == 0:
        return scores.new_zeros(1)
    return spread(scores)


@export_case(
    example_args=(torch.linspace(0, 1, 5),),
    extra_args=(torch.zeros(8),),
    dynamic_shapes=({0: Dim.DYNAMIC},),
    tags={"custom-op.function"},
    support_level=SupportLevel.SUPPORTED_AFTER_FIX,
)
class EarlyReturn(torch.nn.Module):
    """The function around an op returns early when a threshold has left nothing.

    As one op, it holds both branches.
    """

    def forward(self, scores):
        return spread_or_zero(scores[scores > 0.5])
