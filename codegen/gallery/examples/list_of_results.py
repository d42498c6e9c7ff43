import torch
from torch import Tensor
from torch.export import Dim

from codegen import SupportLevel, export_case


@torch.library.custom_op("example::pyramid", mutates_args=())
def pyramid(image: Tensor, factors: list[int]) -> list[Tensor]:
    height, width = image.shape
    return [image[::f, ::f].clone(memory_format=torch.contiguous_format) for f in factors]


@export_case(
    example_args=(torch.randn(16, 12),),
    extra_args=(torch.randn(21, 12),),
    dynamic_shapes=({0: Dim.DYNAMIC},),
    tags={"custom-op.fake.missing", "python.data-structure"},
    support_level=SupportLevel.SUPPORTED_AFTER_FIX,
)
class ListOfResults(torch.nn.Module):
    """A list of results, with one item for each item of an argument."""

    def forward(self, image):
        return [level.mean(0) for level in pyramid(image, [2, 4])]
