import numpy as np
import torch
from torch.export import Dim

from codegen import SupportLevel, export_case, export_rewrite_case


def bordered(x, options):
    return torch.from_numpy(np.pad(x.numpy(), **options))


def bordered_by(x, width):
    return torch.from_numpy(np.pad(x.numpy().ravel(), width, mode="edge"))


@export_case(
    example_args=(torch.randn(5),),
    extra_args=(torch.randn(8),),
    dynamic_shapes=({0: Dim.DYNAMIC},),
    tags={"custom-op.function", "python.data-structure"},
    support_level=SupportLevel.NOT_SUPPORTED_YET,
)
class OptionsObject(torch.nn.Module):
    """The NumPy function takes a dict, which no schema can hold."""

    def forward(self, x):
        return bordered(x, {"pad_width": 2, "mode": "edge"})


@export_rewrite_case(parent=OptionsObject, support_level=SupportLevel.SUPPORTED_AFTER_FIX)
class Rewritten(torch.nn.Module):
    """With plain arguments the function can become an op."""

    def forward(self, x):
        return bordered_by(x, 2)
