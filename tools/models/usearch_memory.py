"""Attention over the neighbours that a USearch index finds."""

import numpy as np
import torch
from usearch.index import Index


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.project = torch.nn.Linear(8, 8)
        self.register_buffer("memory", torch.randn(50, 8))
        self.index = Index(ndim=8, metric="l2sq", dtype="f32")
        self.index.add(np.arange(50), self.memory.numpy())

    def neighbours(self, queries):
        keys = self.index.search(queries.detach().numpy(), 4, exact=True).keys
        return torch.from_numpy(keys.astype(np.int64))

    def forward(self, x):
        queries = self.project(x)
        near = self.memory[self.neighbours(queries)]
        return ((near @ queries[:, :, None]).softmax(1) * near).sum(1)


def inputs(n):
    return (torch.randn(n, 8),)


torch.manual_seed(0)
model, example_args, extra_args = Model(), inputs(6), inputs(9)
dynamic_shapes = ({0: torch.export.Dim.DYNAMIC},)
