"""flash-linear-attention's GatedLinearAttention. Flags: --simulate-cuda"""

import torch
from fla.layers.gla import GatedLinearAttention

DYNAMIC = torch.export.Dim.DYNAMIC
WIDTH = 64


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = GatedLinearAttention(hidden_size=WIDTH, num_heads=2)

    def forward(self, x):
        return self.attention(x)[0]


def inputs(batch, length):
    return (torch.randn(batch, length, WIDTH, device="cuda"),)


# The layer takes its chunked kernel for more than 64 tokens, and a recurrent one for fewer.
torch.manual_seed(0)
model, example_args, extra_args = Model().cuda(), inputs(3, 70), inputs(2, 131)
dynamic_shapes = ({0: DYNAMIC, 1: DYNAMIC},)
