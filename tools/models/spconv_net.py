"""Two of spconv's submanifold convolutions. Flags: --no-grad"""

import spconv.pytorch as spconv
import torch

DYNAMIC = torch.export.Dim.DYNAMIC


class Encoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = spconv.SubMConv3d(4, 8, 3, bias=False), spconv.SubMConv3d(
            8, 8, 3, bias=False
        )

    def forward(self, features, coordinates):
        return self.second(
            self.first(spconv.SparseConvTensor(features, coordinates, [8, 8, 8], 1))
        ).features


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.head = Encoder(), torch.nn.Linear(8, 2)

    def forward(self, features, coordinates):
        return self.head(self.encoder(features, coordinates))


def inputs(n):
    cells = torch.randperm(512)[:n]
    return (
        torch.randn(n, 4),
        torch.stack([cells * 0, cells // 64, cells // 8 % 8, cells % 8], 1).int(),
    )


torch.manual_seed(0)
model, example_args, extra_args = Model().eval(), inputs(30), inputs(55)
dynamic_shapes = ({0: DYNAMIC},) * 2
