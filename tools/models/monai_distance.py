"""MONAI's distance transform, which calls SciPy."""

import torch
from monai.transforms.utils import distance_transform_edt

DYNAMIC = torch.export.Dim.DYNAMIC


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.convolve = torch.nn.Conv2d(1, 1, 3, padding=1)

    def forward(self, image):
        return self.convolve(image) * distance_transform_edt((image > 0.5).float())


def inputs(n):
    return (torch.rand(1, n, n + 3),)


torch.manual_seed(0)
model, example_args, extra_args = Model().eval(), inputs(8), inputs(13)
dynamic_shapes = ({1: DYNAMIC, 2: DYNAMIC},)
