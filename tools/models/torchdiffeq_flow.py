"""A neural ODE under torchdiffeq's adaptive solver."""

import torch
from torchdiffeq import odeint


class Field(torch.nn.Linear):
    def forward(self, t, y):
        return super().forward(y).tanh()


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.field = Field(3, 3)

    def forward(self, y):
        return odeint(self.field, y, torch.tensor([0.0, 1.0]), rtol=1e-4, atol=1e-5)[-1]


def inputs(n):
    return (torch.randn(n, 3),)


torch.manual_seed(0)
model, example_args, extra_args = (
    torch.nn.Sequential(torch.nn.Linear(3, 3), Block()),
    inputs(6),
    inputs(9),
)
dynamic_shapes = ({0: torch.export.Dim.DYNAMIC},)
