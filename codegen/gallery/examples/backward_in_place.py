import numpy as np
import torch
from torch.export import Dim

from codegen import SupportLevel, export_case


class Sine(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return torch.tensor(np.sin(x.detach().contiguous().numpy()), dtype=x.dtype)

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        return x.detach().cos_().mul_(grad)


@export_case(
    example_args=(torch.randn(4, 3),),
    extra_args=(torch.randn(6, 3),),
    dynamic_shapes=({0: Dim.DYNAMIC},),
    tags={"custom-op.function", "custom-op.autograd"},
    support_level=SupportLevel.SUPPORTED_AFTER_FIX,
)
class BackwardInPlace(torch.nn.Module):
    """The backward stores its gradient in the saved input, so its op must work on a copy."""

    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(3, 2)

    def forward(self, x):
        return Sine.apply(self.linear(x))
