"""POT's exact transport plan. Flags: --no-grad"""

import ot
import torch

DYNAMIC = torch.export.Dim.DYNAMIC


class Transport(torch.nn.Module):
    def forward(self, cost):
        rows, columns = cost.shape
        return ot.emd(cost.new_ones(rows) / rows, cost.new_ones(columns) / columns, cost)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.transport = torch.nn.Linear(3, 3), Transport()

    def forward(self, x, y):
        return self.transport(torch.cdist(self.linear(x), y)) @ y


def inputs(n):
    return torch.randn(n, 3), torch.randn(n + 2, 3)


torch.manual_seed(0)
model, example_args, extra_args = Model().eval(), inputs(5), inputs(8)
dynamic_shapes = ({0: DYNAMIC},) * 2
