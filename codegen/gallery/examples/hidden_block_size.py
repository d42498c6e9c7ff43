import torch
from torch import Tensor
from torch.export import Dim

from codegen import SupportLevel, export_case


@torch.library.custom_op("example::block_peaks", mutates_args=())
def block_peaks(signal: Tensor) -> Tensor:
    if signal.ndim != 1:
        raise ValueError("expected a vector")
    return torch.stack([block.abs().max() for block in signal.split(256)])


@export_case(
    example_args=(torch.randn(512),),
    extra_args=(torch.randn(1000),),
    dynamic_shapes=({0: Dim.DYNAMIC},),
    tags={"custom-op.fake.missing", "torch.dynamic-shape"},
    support_level=SupportLevel.SUPPORTED_AFTER_FIX,
)
class HiddenBlockSize(torch.nn.Module):
    """The kernel works in blocks of 256, and the example is exactly two. Probes find the rounding."""

    def forward(self, signal):
        return block_peaks(signal).log()
