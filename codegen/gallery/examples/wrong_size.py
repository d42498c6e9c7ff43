import torch
from torch import Tensor
from torch.export import Dim

from codegen import SupportLevel, export_case


@torch.library.custom_op("example::running_total", mutates_args=())
def running_total(counts: Tensor) -> Tensor:
    return torch.cat([counts.new_zeros(1), counts.cumsum(0, dtype=counts.dtype)])


running_total.register_fake(lambda counts: torch.empty_like(counts))


@export_case(
    example_args=(torch.randn(4),),
    extra_args=(torch.randn(7),),
    dynamic_shapes=({0: Dim.DYNAMIC},),
    tags={"custom-op.fake.wrong"},
    support_level=SupportLevel.SUPPORTED_AFTER_FIX,
)
class WrongSize(torch.nn.Module):
    """The fake forgets the leading zero that the kernel adds. Export succeeds, with the wrong size
    baked in.
    """

    def forward(self, counts):
        totals = running_total(counts)
        return totals / totals.shape[0]
