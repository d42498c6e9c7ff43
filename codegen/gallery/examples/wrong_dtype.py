import torch
from torch import Tensor
from torch.export import Dim

from codegen import SupportLevel, export_case


@torch.library.custom_op("example::winners", mutates_args=())
def winners(scores: Tensor) -> Tensor:
    return scores.argmax(-1).int().contiguous()


winners.register_fake(lambda scores: scores.new_empty(scores.shape[:-1], dtype=torch.int64))


@export_case(
    example_args=(torch.randn(4, 5),),
    extra_args=(torch.randn(9, 5),),
    dynamic_shapes=({0: Dim.DYNAMIC},),
    tags={"custom-op.fake.wrong"},
    support_level=SupportLevel.SUPPORTED_AFTER_FIX,
)
class WrongDtype(torch.nn.Module):
    """The kernel gives int32 and the fake says int64, so a compiler would drop the cast that
    follows.
    """

    def forward(self, scores):
        return winners(scores).long()
