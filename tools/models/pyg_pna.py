"""PyG's PNA, with sum pooling."""

import torch
from torch_geometric.nn import PNAConv, global_add_pool

DYNAMIC = torch.export.Dim.DYNAMIC


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = PNAConv(
            4, 8, ["mean", "max", "std"], ["identity", "amplification"], torch.tensor([1, 3, 4, 2])
        )

    def forward(self, x, edges, batch):
        return global_add_pool(self.layer(x, edges), batch)


def inputs(n):
    return torch.randn(n, 4), torch.randint(n, (2, 3 * n)), torch.arange(n) // 5


torch.manual_seed(0)
model, example_args, extra_args = Model().eval(), inputs(12), inputs(21)
dynamic_shapes = ({0: DYNAMIC}, {1: DYNAMIC}, {0: DYNAMIC})
