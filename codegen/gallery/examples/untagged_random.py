import torch
from torch import Tensor
from torch.export import Dim

from codegen import SupportLevel, export_case


@torch.library.custom_op("example::keep_mask", mutates_args=())
def keep_mask(x: Tensor) -> Tensor:
    return torch.rand(x.shape) > 0.5


keep_mask.register_fake(lambda x: x.new_empty(x.shape, dtype=torch.bool))


@export_case(
    example_args=(torch.rand(4, 3),),
    extra_args=(torch.rand(9, 3),),
    dynamic_shapes=({0: Dim.DYNAMIC},),
    tags={"custom-op.schema"},
    support_level=SupportLevel.SUPPORTED_AFTER_FIX,
)
class UntaggedRandom(torch.nn.Module):
    """The op draws random numbers and no tag says so, so a compiler makes one mask of the two."""

    def forward(self, x):
        return x * keep_mask(x), x * keep_mask(x)
