import torch
from torch import Tensor
from torch.export import Dim

from codegen import SupportLevel, export_case


@torch.library.custom_op("example::to_levels", mutates_args=())
def to_levels(x: Tensor, top: float) -> Tensor:
    return (x / top * 127).to(torch.int8).contiguous()


to_levels.register_fake(lambda x, top: x.new_empty(x.shape, dtype=torch.int8))


def quantise(x):
    top = float(x.abs().max())
    return to_levels(x, top if top > 0 else 1.0)


@export_case(
    example_args=(torch.randn(4, 3),),
    extra_args=(torch.randn(6, 3),),
    dynamic_shapes=({0: Dim.DYNAMIC},),
    tags={"custom-op.function", "torch.dynamic-value"},
    support_level=SupportLevel.SUPPORTED_AFTER_FIX,
)
class WrapperReadsData(torch.nn.Module):
    """The library's Python wrapper reads a tensor to choose an argument, so the whole wrapper
    becomes the op.
    """

    def forward(self, x):
        return quantise(x).float()
