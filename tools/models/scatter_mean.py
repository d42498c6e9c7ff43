"""torch_scatter's mean, with no `dim_size`."""

import torch
from torch_scatter import scatter_mean

DYNAMIC = torch.export.Dim.DYNAMIC


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 3)

    def forward(self, x, batch):
        return scatter_mean(self.linear(x), batch, dim=0)


def inputs(n):
    return torch.randn(n, 4), torch.arange(n) // 5


torch.manual_seed(0)
model, example_args, extra_args = Model().eval(), inputs(12), inputs(21)
dynamic_shapes = ({0: DYNAMIC},) * 2
