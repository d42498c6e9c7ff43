import torch
from torch import Tensor
from torch.export import Dim

from codegen import SupportLevel, export_case


@torch.library.custom_op("example::histogram", mutates_args=())
def histogram(labels: Tensor) -> Tensor:
    return labels.bincount()


histogram.register_fake(lambda labels: labels.new_empty(max(labels.numpy()) + 1))


@export_case(
    example_args=(torch.tensor([0, 3, 3, 1]),),
    extra_args=(torch.tensor([7, 2, 2, 0, 5]),),
    dynamic_shapes=({0: Dim.DYNAMIC},),
    tags={"custom-op.fake.wrong", "torch.dynamic-value"},
    support_level=SupportLevel.SUPPORTED_AFTER_FIX,
)
class FakeReadsData(torch.nn.Module):
    """The fake was copied from the kernel, and reads data that a fake tensor does not have."""

    def forward(self, labels):
        return histogram(labels) * 2
