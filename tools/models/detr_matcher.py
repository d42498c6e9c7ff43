"""A matcher in the style of DETR's, which calls SciPy in a method."""

import torch
from scipy.optimize import linear_sum_assignment

DYNAMIC = torch.export.Dim.DYNAMIC


class Matcher(torch.nn.Module):
    def __init__(self, weight):
        super().__init__()
        self.weight = weight

    @torch.no_grad()
    def forward(self, boxes, targets):
        rows, columns = linear_sum_assignment(self.weight * torch.cdist(boxes, targets, p=1))
        return torch.as_tensor(rows), torch.as_tensor(columns)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.head, self.matcher = torch.nn.Linear(8, 4), Matcher(5.0)

    def forward(self, queries, targets):
        boxes = self.head(queries).sigmoid()
        rows, columns = self.matcher(boxes, targets)
        return (boxes[rows] - targets[columns]).abs().sum()


def inputs(n):
    return torch.randn(2 * n, 8), torch.rand(n, 4)


torch.manual_seed(0)
model, example_args, extra_args = Model().eval(), inputs(3), inputs(7)
dynamic_shapes = ({0: DYNAMIC},) * 2
