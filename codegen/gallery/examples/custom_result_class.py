import torch
from torch.export import Dim

from codegen import SupportLevel, export_case, export_rewrite_case


class Moments:
    def __init__(self, mean, variance):
        self.mean, self.variance = mean, variance


@export_case(
    example_args=(torch.randn(5),),
    extra_args=(torch.randn(9),),
    dynamic_shapes=({0: Dim.DYNAMIC},),
    tags={"python.object-model"},
    support_level=SupportLevel.NOT_SUPPORTED_YET,
)
class CustomResultClass(torch.nn.Module):
    """Export cannot flatten a result of a class that it does not know."""

    def forward(self, x):
        return Moments(x.mean(), x.var())


@export_rewrite_case(parent=CustomResultClass)
class Rewritten(torch.nn.Module):
    """Dicts, lists and tuples are understood."""

    def forward(self, x):
        return {"mean": x.mean(), "variance": x.var()}
