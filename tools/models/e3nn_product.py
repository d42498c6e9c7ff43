"""e3nn's spherical harmonics and tensor product."""

import torch
from e3nn import o3

DYNAMIC = torch.export.Dim.DYNAMIC


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.product = o3.FullyConnectedTensorProduct("2x0e+1x1o", "1x0e+1x1o", "2x0e+2x1o")

    def forward(self, x, positions):
        return self.product(x, o3.spherical_harmonics([0, 1], positions, True))


def inputs(n):
    return torch.randn(n, 5), torch.randn(n, 3)


torch.manual_seed(0)
model, example_args, extra_args = Model().eval(), inputs(6), inputs(11)
dynamic_shapes = ({0: DYNAMIC},) * 2
