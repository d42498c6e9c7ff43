import torch
from torch import Tensor
from torch.export import Dim

from codegen import SupportLevel, export_case


@torch.library.custom_op("example::after_header", mutates_args=())
def after_header(x: Tensor) -> Tensor:
    return torch.cat([x.new_zeros(1), x.flatten()])[1:]


after_header.register_fake(lambda x: x.new_empty(x.numel()))


@export_case(
    example_args=(torch.rand(4, 3),),
    extra_args=(torch.rand(9, 3),),
    dynamic_shapes=({0: Dim.DYNAMIC},),
    tags={"custom-op.schema"},
    support_level=SupportLevel.SUPPORTED_AFTER_FIX,
)
class ResultWithOffset(torch.nn.Module):
    """The result starts inside its storage, and compiled code asserts that it is aligned."""

    def forward(self, x):
        return after_header(x) + 1
