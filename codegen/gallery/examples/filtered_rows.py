import torch
from torch import Tensor
from torch.export import Dim

from codegen import SupportLevel, export_case


@torch.library.custom_op("example::inside_unit_ball", mutates_args=())
def inside_unit_ball(points: Tensor) -> Tensor:
    return points[points.square().sum(1) < 1].contiguous()


@export_case(
    example_args=(torch.rand(12, 2),),
    extra_args=(torch.rand(30, 2),),
    dynamic_shapes=({0: Dim.DYNAMIC},),
    tags={"custom-op.fake.missing", "torch.dynamic-value"},
    support_level=SupportLevel.SUPPORTED_AFTER_FIX,
)
class FilteredRows(torch.nn.Module):
    """The data decides how many rows come out, so the rule says `dynamic`."""

    def forward(self, points):
        return inside_unit_ball(points).sum(0)
