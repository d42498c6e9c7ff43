"""PyG's TopKPooling."""

import torch
from torch_geometric.nn import TopKPooling

DYNAMIC = torch.export.Dim.DYNAMIC


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.pool = TopKPooling(4, 0.5)

    def forward(self, x, edges, batch):
        return self.pool(x, edges, batch=batch)[:2]


def inputs(n):
    return torch.randn(n, 4), torch.randint(n, (2, 3 * n)), torch.arange(n) // 5


torch.manual_seed(0)
model, example_args, extra_args = Model().eval(), inputs(12), inputs(21)
dynamic_shapes = ({0: DYNAMIC}, {1: DYNAMIC}, {0: DYNAMIC})
