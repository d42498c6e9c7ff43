"""A tagger with pytorch-crf's likelihood, which checks its mask and loops over time."""

import torch
from torchcrf import CRF


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.emit, self.crf = torch.nn.Linear(6, 4), CRF(4, batch_first=True)

    def forward(self, x, tags, mask):
        return -self.crf(self.emit(x), tags, mask)


def inputs(n):
    return torch.randn(n, 5, 6), torch.randint(4, (n, 5)), torch.ones(n, 5, dtype=torch.bool)


torch.manual_seed(0)
model, example_args, extra_args = Model(), inputs(3), inputs(7)
dynamic_shapes = ({0: torch.export.Dim.DYNAMIC},) * 3
