import torch
from torch import Tensor
from torch.export import Dim

from codegen import SupportLevel, export_case


@torch.library.custom_op("example::log_size", mutates_args=())
def log_size(x: Tensor) -> None:
    sizes.append(len(x))


log_size.register_fake(lambda x: None)
sizes: list[int] = []


@export_case(
    example_args=(torch.rand(4, 3),),
    extra_args=(torch.rand(9, 3),),
    dynamic_shapes=({0: Dim.DYNAMIC},),
    tags={"custom-op.schema"},
    support_level=SupportLevel.SUPPORTED_AFTER_FIX,
)
class OnlyAnEffect(torch.nn.Module):
    """The op returns nothing and writes nothing, so a compiler removes the call."""

    def forward(self, x):
        log_size(x)
        return x + 1
