import torch
from torch import Tensor
from torch.export import Dim

from codegen import SupportLevel, export_case


@torch.library.custom_op("example::by_columns", mutates_args=())
def by_columns(matrix: Tensor) -> Tensor:
    return (matrix.t() * 2).contiguous().t()


by_columns.register_fake(lambda matrix: matrix.new_empty(matrix.shape))


@export_case(
    example_args=(torch.randn(3, 5),),
    extra_args=(torch.randn(4, 5),),
    dynamic_shapes=({0: Dim.DYNAMIC},),
    tags={"custom-op.fake.wrong"},
    support_level=SupportLevel.SUPPORTED_AFTER_FIX,
)
class WrongStrides(torch.nn.Module):
    """The kernel stores its result by columns, and the fake says by rows. Draft export does not
    look at strides.
    """

    def forward(self, matrix):
        return by_columns(matrix).reshape(-1)
