import numpy as np
import torch
from torch.export import Dim

from codegen import SupportLevel, export_case


def moving_average(x, width=3):
    smooth = np.convolve(x.numpy(), np.ones(width) / width, mode="full")
    return torch.from_numpy(smooth).float()


@export_case(
    example_args=(torch.randn(10),),
    extra_args=(torch.randn(17),),
    dynamic_shapes=({0: Dim.DYNAMIC},),
    tags={"custom-op.function"},
    support_level=SupportLevel.SUPPORTED_AFTER_FIX,
)
class NumpyFunction(torch.nn.Module):
    """A function that computes in NumPy is no op at all. The generated package makes it one."""

    def forward(self, x):
        return moving_average(x, width=4).square()
