import numpy as np
import torch
from torch.export import Dim

from codegen import SupportLevel, export_case


class Sinc(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return torch.tensor(np.sinc(x.detach().contiguous().numpy()), dtype=x.dtype)

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        return grad * (torch.cos(torch.pi * x) - torch.sinc(x)) / x


sinc = Sinc.apply


@export_case(
    example_args=(torch.randn(4, 3),),
    extra_args=(torch.randn(6, 3),),
    dynamic_shapes=({0: Dim.DYNAMIC},),
    tags={"custom-op.function", "custom-op.autograd"},
    support_level=SupportLevel.SUPPORTED_AFTER_FIX,
)
class NumpyAutogradFunction(torch.nn.Module):
    """An `autograd.Function` around NumPy becomes an op whole, so that its backward is kept."""

    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(3, 2)

    def forward(self, x):
        return sinc(self.linear(x))
