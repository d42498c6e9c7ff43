"""qpth's quadratic program, which iterates until it converges. Flags: --no-grad"""

import torch
from qpth.qp import QPFunction


class Model(torch.nn.Module):
    def forward(self, costs):
        eye, none = torch.eye(4), torch.empty(0)
        return QPFunction(verbose=-1)(eye, costs, -eye, torch.zeros(4), none, none)


torch.manual_seed(0)
model, example_args, extra_args = Model(), (torch.randn(3, 4),), (torch.randn(7, 4),)
dynamic_shapes = ({0: torch.export.Dim.DYNAMIC},)
