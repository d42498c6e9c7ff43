import torch
from torch import Tensor
from torch.export import Dim

from codegen import export_case


@torch.library.custom_op("example::mirror", mutates_args=())
def mirror(x: Tensor) -> Tensor:
    return torch.cat([x, x.flip(0)]).contiguous()


mirror.register_fake(lambda x: x.new_empty(2 * x.shape[0], *x.shape[1:]))


@export_case(
    example_args=(torch.randn(3, 4),),
    extra_args=(torch.randn(7, 4),),
    dynamic_shapes=({0: Dim.DYNAMIC},),
    tags={"custom-op.fake", "torch.dynamic-shape"},
)
class RightFake(torch.nn.Module):
    """An op whose fake is right needs nothing, and `scan` says nothing."""

    def forward(self, x):
        return mirror(x).cumsum(0)
