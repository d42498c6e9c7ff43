import torch
from torch import Tensor
from torch.export import Dim

from codegen import SupportLevel, export_case


@torch.library.custom_op("example::gram", mutates_args=())
def gram(x: Tensor) -> Tensor:
    return x.T @ x


gram.register_fake(lambda x: x.new_empty(x.shape[1], x.shape[1]))


@export_case(
    example_args=(torch.rand(4, 3),),
    extra_args=(torch.rand(9, 3),),
    dynamic_shapes=({0: Dim.DYNAMIC},),
    tags={"custom-op.fake.wrong"},
    support_level=SupportLevel.SUPPORTED_AFTER_FIX,
)
class UnderAutocast(torch.nn.Module):
    """Autocast reaches the product inside the kernel, and the fake knows nothing of it."""

    def forward(self, x):
        with torch.autocast("cpu", torch.bfloat16):
            return gram(x)
