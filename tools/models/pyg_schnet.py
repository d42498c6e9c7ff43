"""PyG's SchNet, which builds its graph with torch_cluster."""

import torch
from torch_geometric.nn import SchNet

DYNAMIC = torch.export.Dim.DYNAMIC


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net = SchNet(16, 16, 1, 8, cutoff=2.0)

    def forward(self, z, positions, batch):
        return self.net(z, positions, batch)


def inputs(n):
    return torch.randint(1, 9, (n,)), torch.randn(n, 3), torch.arange(n) // 5


torch.manual_seed(0)
model, example_args, extra_args = Model().eval(), inputs(12), inputs(21)
dynamic_shapes = ({0: DYNAMIC},) * 3
