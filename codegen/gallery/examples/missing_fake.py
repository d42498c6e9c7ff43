import torch
from torch import Tensor
from torch.export import Dim

from codegen import SupportLevel, export_case


@torch.library.custom_op("example::neighbour_gaps", mutates_args=())
def neighbour_gaps(x: Tensor) -> Tensor:
    return x.diff(dim=-1).abs().contiguous()


@export_case(
    example_args=(torch.randn(3, 6),),
    extra_args=(torch.randn(5, 11),),
    dynamic_shapes=({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},),
    tags={"custom-op.fake.missing", "torch.dynamic-shape"},
    support_level=SupportLevel.SUPPORTED_AFTER_FIX,
)
class MissingFake(torch.nn.Module):
    """The commonest fault: `There was no fake impl registered`. The rule comes from probing the
    kernel.
    """

    def forward(self, x):
        return neighbour_gaps(x).sum(0)
