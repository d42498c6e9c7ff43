"""bitsandbytes' Linear8bitLt, with outliers. Flags: --no-grad"""

import torch
from bitsandbytes.nn import Linear8bitLt

DYNAMIC = torch.export.Dim.DYNAMIC


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = Linear8bitLt(64, 32, has_fp16_weights=False, threshold=6.0).to("cpu")

    def forward(self, x):
        return self.linear(x)


def inputs(n):
    return (torch.randn(n, 64).index_fill(1, torch.arange(n // 3), 9.0),)


torch.manual_seed(0)
model, example_args, extra_args = Model().eval(), inputs(6), inputs(9)
dynamic_shapes = ({0: DYNAMIC},)
model(*example_args)  # the first call moves the weights into place
