import ctypes

import torch
from torch import Tensor
from torch.export import Dim

from codegen import SupportLevel, export_case, export_rewrite_case

SCALE = (ctypes.c_float * 1)(0.5)


@torch.library.custom_op("example::scale_at", mutates_args=())
def scale_at(x: Tensor, address: int) -> Tensor:
    return x * ctypes.c_float.from_address(address).value


scale_at.register_fake(lambda x, address: torch.empty_like(x))


@torch.library.custom_op("example::scale_by", mutates_args=())
def scale_by(x: Tensor, scale: Tensor) -> Tensor:
    return torch.empty_like(x).copy_(x * scale.item())


scale_by.register_fake(lambda x, scale: torch.empty_like(x))


@export_case(
    example_args=(torch.randn(4),),
    extra_args=(torch.randn(6),),
    dynamic_shapes=({0: Dim.DYNAMIC},),
    tags={"custom-op.schema"},
    support_level=SupportLevel.NOT_SUPPORTED_YET,
)
class AddressArgument(torch.nn.Module):
    """An address is saved in the graph as a number, and means nothing in another process."""

    def forward(self, x):
        return scale_at(x, ctypes.addressof(SCALE))


@export_rewrite_case(parent=AddressArgument)
class Rewritten(torch.nn.Module):
    """The op takes the tensor itself."""

    def __init__(self):
        super().__init__()
        self.register_buffer("scale", torch.tensor(0.5))

    def forward(self, x):
        return scale_by(x, self.scale)
