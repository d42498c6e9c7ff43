"""PyG's GAT, with mean pooling."""

import torch
from torch_geometric.nn import GAT, global_mean_pool

DYNAMIC = torch.export.Dim.DYNAMIC


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = GAT(4, 8, 2, heads=2)

    def forward(self, x, edges, batch):
        return global_mean_pool(self.layers(x, edges), batch)


def inputs(n):
    return torch.randn(n, 4), torch.randint(n, (2, 3 * n)), torch.arange(n) // 5


torch.manual_seed(0)
model, example_args, extra_args = Model().eval(), inputs(12), inputs(21)
dynamic_shapes = ({0: DYNAMIC}, {1: DYNAMIC}, {0: DYNAMIC})
