"""kornia's blur and Sobel filter."""

import kornia
import torch

DYNAMIC = torch.export.Dim.DYNAMIC


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.convolve = torch.nn.Conv2d(3, 3, 1)

    def forward(self, image):
        return kornia.filters.sobel(
            kornia.filters.gaussian_blur2d(self.convolve(image), (3, 3), (1.0, 1.0))
        )


def inputs(n):
    return (torch.rand(2, 3, n, n + 4),)


torch.manual_seed(0)
model, example_args, extra_args = Model().eval(), inputs(12), inputs(17)
dynamic_shapes = ({2: DYNAMIC, 3: DYNAMIC},)
