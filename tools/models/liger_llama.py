"""A Llama block on Liger's RMSNorm, RoPE and SwiGLU. Flags: --simulate-cuda"""

import torch
from liger_kernel.ops import LigerRopeFunction, LigerSiLUMulFunction
from liger_kernel.transformers.rms_norm import LigerRMSNorm
from torch.nn import Linear

DYNAMIC = torch.export.Dim.DYNAMIC
WIDTH, HEAD = 32, 16


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.before_attention, self.before_mlp = LigerRMSNorm(WIDTH), LigerRMSNorm(WIDTH)
        self.q, self.k, self.v, self.o = (Linear(WIDTH, WIDTH, bias=False) for _ in range(4))
        self.gate, self.up = (Linear(WIDTH, 48, bias=False) for _ in range(2))
        self.down = Linear(48, WIDTH, bias=False)
        self.register_buffer("frequencies", 1e4 ** -torch.linspace(0, 1, HEAD // 2).repeat(2))

    def forward(self, x):
        h = self.before_attention(x)
        q, k, v = (f(h).unflatten(-1, (-1, HEAD)).transpose(1, 2) for f in (self.q, self.k, self.v))
        angles = torch.arange(x.shape[1], device=x.device)[None, :, None] * self.frequencies
        q, k = LigerRopeFunction.apply(q, k, angles.cos(), angles.sin())
        h = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.o(h.transpose(1, 2).flatten(2))
        h = self.before_mlp(x)
        return x + self.down(LigerSiLUMulFunction.apply(self.gate(h), self.up(h)))


def inputs(batch, length):
    return (torch.randn(batch, length, WIDTH, device="cuda"),)


torch.manual_seed(0)
model, example_args, extra_args = Block().cuda(), inputs(3, 5), inputs(2, 7)
dynamic_shapes = ({0: DYNAMIC, 1: DYNAMIC},)
