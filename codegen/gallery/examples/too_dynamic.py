import torch
from torch.export import Dim

from codegen import SupportLevel, export_case, export_rewrite_case


@export_case(
    example_args=(torch.randn(8, 4),),
    extra_args=(torch.randn(20, 4),),
    dynamic_shapes=({0: Dim("length")},),
    tags={"torch.dynamic-shape"},
    support_level=SupportLevel.NOT_SUPPORTED_YET,
)
class TooDynamic(torch.nn.Module):
    """The table has 32 rows, but `dynamic_shapes` promises any length."""

    def __init__(self):
        super().__init__()
        self.register_buffer("positions", torch.randn(32, 4))

    def forward(self, tokens):
        return tokens + self.positions.narrow(0, 0, tokens.shape[0])


@export_rewrite_case(parent=TooDynamic, dynamic_shapes=({0: Dim("length", max=31)},))
class Rewritten(torch.nn.Module):
    """The same model, with the bound that it needs."""

    def __init__(self):
        super().__init__()
        self.register_buffer("positions", torch.randn(32, 4))

    def forward(self, tokens):
        return tokens + self.positions.narrow(0, 0, tokens.shape[0])
