import torch

from codegen import SupportLevel, export_case, export_rewrite_case


@export_case(
    example_args=(torch.randn(2, 4),),
    tags={"torch.operator"},
    support_level=SupportLevel.NOT_SUPPORTED_YET,
)
class ExampleDoesNotRun(torch.nn.Module):
    """The example has four features and the layer takes eight, so there is nothing to export."""

    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(8, 3)

    def forward(self, x):
        return self.linear(x)


@export_rewrite_case(parent=ExampleDoesNotRun, example_args=(torch.randn(2, 8),))
class Rewritten(torch.nn.Module):
    """The same model, with an example that fits."""

    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(8, 3)

    def forward(self, x):
        return self.linear(x)
