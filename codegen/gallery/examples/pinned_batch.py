import torch
from torch import Tensor
from torch.export import Dim

from codegen import SupportLevel, export_case


@torch.library.custom_op("example::row_norms", mutates_args=())
def row_norms(x: Tensor) -> Tensor:
    return x.flatten(1).norm(dim=1)


row_norms.register_fake(lambda x: x.new_empty(int(x.shape[0])))


@export_case(
    example_args=(torch.randn(4, 3),),
    extra_args=(torch.randn(10, 3),),
    dynamic_shapes=({0: Dim.DYNAMIC},),
    tags={"custom-op.fake.wrong", "torch.dynamic-shape", "python.builtin"},
    support_level=SupportLevel.SUPPORTED_AFTER_FIX,
)
class PinnedBatch(torch.nn.Module):
    """`int(size)` in the fake fixes the batch at the example's, and export blames
    `dynamic_shapes`.
    """

    def forward(self, x):
        return x / row_norms(x)[:, None]
