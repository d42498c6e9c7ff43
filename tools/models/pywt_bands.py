"""PyWavelets' transform, whose two bands go through a convolution."""

import pywt
import torch


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.convolve = torch.nn.Conv1d(2, 3, 3)

    def bands(self, signal):
        low, high = pywt.dwt(signal.numpy(), "db4")
        return torch.tensor(low), torch.tensor(high)

    def forward(self, signal):
        return self.convolve(torch.stack(self.bands(signal), 1))


def inputs(n):
    return (torch.randn(3, n),)


torch.manual_seed(0)
model, example_args, extra_args = Model(), inputs(40), inputs(61)
dynamic_shapes = ({1: torch.export.Dim.DYNAMIC},)
