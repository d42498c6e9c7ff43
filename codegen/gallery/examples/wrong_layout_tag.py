import torch
from torch import Tensor
from torch.export import Dim

from codegen import SupportLevel, export_case


@torch.library.custom_op(
    "example::flat_copy", mutates_args=(), tags=[torch.Tag.needs_contiguous_strides]
)
def flat_copy(x: Tensor) -> Tensor:
    return x.as_strided((x.numel(),), (1,)).clone()


flat_copy.register_fake(lambda x: x.new_empty(x.numel()))


@export_case(
    example_args=(torch.rand(4, 3),),
    extra_args=(torch.rand(9, 3),),
    dynamic_shapes=({0: Dim.DYNAMIC},),
    tags={"custom-op.schema"},
    support_level=SupportLevel.SUPPORTED_AFTER_FIX,
)
class WrongLayoutTag(torch.nn.Module):
    """The op reads memory in its own order, and its tag tells Inductor to reorder that first."""

    def forward(self, x):
        return flat_copy(x.T) + 1
