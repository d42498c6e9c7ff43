import torch
from torch import Tensor
from torch.export import Dim

from codegen import SupportLevel, export_case


@torch.library.custom_op("example::chosen_rows", mutates_args=())
def chosen_rows(x: Tensor, rows: Tensor) -> Tensor:
    return x.index_select(0, rows) if rows.numel() else x.new_zeros(0)


@export_case(
    example_args=(torch.rand(4, 3),),
    extra_args=(-torch.rand(9, 3),),
    dynamic_shapes=({0: Dim.DYNAMIC},),
    tags={"torch.dynamic-value"},
    support_level=SupportLevel.SUPPORTED_AFTER_FIX,
)
class RankFromData(torch.nn.Module):
    """With no rows chosen the result has another rank, and only the data says if there are any."""

    def forward(self, x):
        return chosen_rows(x, (x[:, 0] > 0).nonzero().flatten()).sum()
