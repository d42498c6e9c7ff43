"""The leaves of a fitted LightGBM model, as embedded features."""

import lightgbm
import torch


class Leaves(torch.nn.Module):
    def __init__(self):
        super().__init__()
        x = torch.randn(200, 5)
        data = lightgbm.Dataset(x.numpy(), x.sum(1).numpy())
        self.trees = lightgbm.train({"num_leaves": 8, "verbose": -1}, data, 6)

    def forward(self, x):
        return torch.as_tensor(self.trees.predict(x.numpy(), pred_leaf=True)).long()


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.leaves, self.embed = Leaves(), torch.nn.Embedding(8, 4)

    def forward(self, x):
        return self.embed(self.leaves(x)).sum(1)


def inputs(n):
    return (torch.randn(n, 5),)


torch.manual_seed(0)
model, example_args, extra_args = Model(), inputs(6), inputs(9)
dynamic_shapes = ({0: torch.export.Dim.DYNAMIC},)
