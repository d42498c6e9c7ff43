"""optimum-quanto's int4 weights. Flags: --no-grad"""

import torch
from optimum.quanto import freeze, qint4, quantize

DYNAMIC = torch.export.Dim.DYNAMIC


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(64, 32)
        quantize(self, weights=qint4)
        freeze(self)

    def forward(self, x):
        return self.linear(x)


def inputs(n):
    return (torch.randn(n, 64),)


torch.manual_seed(0)
model, example_args, extra_args = Model().eval(), inputs(4), inputs(9)
dynamic_shapes = ({0: DYNAMIC},)
