"""torchaudio's IIR filter."""

import torch
from torchaudio.functional import lfilter

DYNAMIC = torch.export.Dim.DYNAMIC


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.b = torch.nn.Parameter(torch.tensor([0.4, 0.2, 0.1]))
        self.register_buffer("a", torch.tensor([1.0, -0.3, 0.1]))

    def forward(self, audio):
        return lfilter(audio, self.a, self.b)


def inputs(n):
    return (torch.rand(2, n) - 0.5,)


torch.manual_seed(0)
model, example_args, extra_args = Model().eval(), inputs(40), inputs(57)
dynamic_shapes = ({1: DYNAMIC},)
