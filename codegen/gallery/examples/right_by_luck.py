import torch
from torch import Tensor
from torch.export import Dim

from codegen import SupportLevel, export_case


@torch.library.custom_op("example::gram", mutates_args=())
def gram(x: Tensor) -> Tensor:
    rows, columns = x.shape
    return x @ x.t()


gram.register_fake(lambda x: x.new_empty(x.shape))


@export_case(
    example_args=(torch.randn(4, 4),),
    extra_args=(torch.randn(6, 4),),
    dynamic_shapes=({0: Dim.DYNAMIC},),
    tags={"custom-op.fake.wrong", "torch.dynamic-shape"},
    support_level=SupportLevel.SUPPORTED_AFTER_FIX,
)
class RightByLuck(torch.nn.Module):
    """The fake is right only for square inputs, and the example is one. A probe at other sizes
    shows it.
    """

    def forward(self, x):
        return gram(x).sum(0)
