"""The model behind `inferred.yaml` and `program.pt2`, which format version 1's `fix` made.

Each `saved_by_COMMIT.pt2` was exported and guarded with that release's package, on torch 2.13.0.
"""

import numpy as np
import torch


def store(cache, x):
    cache.copy_(x)


library = torch.library.Library("saved", "FRAGMENT")
library.define("spread(Tensor x, int n) -> Tensor")
library.impl(
    "spread", lambda x, n: x.sum().expand(n) * (1 + bool(x.any())), "CompositeImplicitAutograd"
)
library.define("store(Tensor cache, Tensor x) -> ()")
library.impl("store", store, "CPU")
library.define("positive(Tensor x) -> Tensor")
library.impl("positive", lambda x: x[x > 0], "CPU")


def padded(x, width=1):
    return torch.from_numpy(np.pad(x.numpy(), width))


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor(2.0))

    def forward(self, x, cache):
        ops = torch.ops.saved
        ops.store(cache, x)
        return ops.spread(x * self.weight, x.shape[0]), ops.positive(x), padded(x), cache + 1


model, example_args = Model(), (torch.linspace(-1, 2, 5), torch.zeros(5))
dynamic_shapes = ({0: torch.export.Dim.DYNAMIC},) * 2
