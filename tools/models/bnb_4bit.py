"""bitsandbytes' Linear4bit. Flags: --no-grad"""

import torch
from bitsandbytes.nn import Linear4bit

DYNAMIC = torch.export.Dim.DYNAMIC


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = Linear4bit(64, 64, compute_dtype=torch.float32, quant_type="nf4").to("cpu")

    def forward(self, x):
        return self.linear(x)


def inputs(n):
    return (torch.randn(n, 64),)


torch.manual_seed(0)
model, example_args, extra_args = Model().eval(), inputs(4), inputs(9)
dynamic_shapes = ({0: DYNAMIC},)
