import functools

import torch
from torch import Tensor
from torch.export import Dim

from codegen import SupportLevel, export_case


@functools.cache
def ramp(length):
    return torch.linspace(0, 1, length)


@torch.library.custom_op("example::ramp_for", mutates_args=())
def ramp_for(x: Tensor) -> Tensor:
    return ramp(len(x))


ramp_for.register_fake(lambda x: torch.empty(x.shape[0]))


@export_case(
    example_args=(torch.rand(4, 3),),
    extra_args=(torch.rand(9, 3),),
    dynamic_shapes=({0: Dim.DYNAMIC},),
    tags={"custom-op.schema"},
    support_level=SupportLevel.SUPPORTED_AFTER_FIX,
)
class CachedResult(torch.nn.Module):
    """The op returns a tensor that it caches, and Inductor writes the product into that memory."""

    def forward(self, x):
        return ramp_for(x) * x.sum(1)
