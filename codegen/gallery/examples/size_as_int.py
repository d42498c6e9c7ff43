import torch
from torch.export import Dim

from codegen import SupportLevel, export_case


def ramp(step, length):
    return step.sum() * torch.arange(length, dtype=step.dtype)


library = torch.library.Library("example", "FRAGMENT")
library.define("ramp(Tensor step, int length) -> Tensor")
library.impl("ramp", ramp, "CPU")
torch.library.register_fake(
    "example::ramp", lambda step, length: step.new_empty(length), lib=library
)


@export_case(
    example_args=(torch.randn(5),),
    extra_args=(torch.randn(8),),
    dynamic_shapes=({0: Dim.DYNAMIC},),
    tags={"custom-op.schema", "torch.dynamic-shape"},
    support_level=SupportLevel.SUPPORTED_AFTER_FIX,
)
class SizeAsInt(torch.nn.Module):
    """The schema says `int`, so the dynamic length is fixed before any fake runs. The wrapper op says
    `SymInt`.
    """

    def forward(self, x):
        return x + torch.ops.example.ramp(x.std(), x.shape[0])
