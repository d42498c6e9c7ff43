import torch
from torch.export import Dim

from codegen import export_case


def decay_(average, sample):
    average.lerp_(sample, 0.1)


library = torch.library.Library("example", "FRAGMENT")
library.define("decay_(Tensor(a!) average, Tensor sample) -> ()")
library.impl("decay_", decay_, "CPU")


@export_case(
    example_args=(torch.randn(5), torch.randn(5)),
    extra_args=(torch.randn(8), torch.randn(8)),
    dynamic_shapes=({0: Dim.DYNAMIC},) * 2,
    tags={"custom-op.schema", "torch.mutation"},
)
class DeclaredWrite(torch.nn.Module):
    """An op that declares its writes and returns nothing needs no fake."""

    def forward(self, average, sample):
        torch.ops.example.decay_(average, sample)
        return sample - average
