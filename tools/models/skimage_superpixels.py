"""scikit-image's SLIC superpixels, over which features are summed."""

import torch
from skimage.segmentation import slic


def superpixels(image):
    labels = slic(image.permute(1, 2, 0).numpy(), n_segments=9, start_label=0)
    return torch.from_numpy(labels).clamp(max=15)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.convolve = torch.nn.Conv2d(3, 4, 1)

    def forward(self, image):
        features = self.convolve(image).flatten(1).T
        return features.new_zeros(16, 4).index_add(0, superpixels(image).flatten(), features)


def inputs(n):
    return (torch.rand(3, n, n + 4),)


torch.manual_seed(0)
model, example_args, extra_args = Model(), inputs(16), inputs(23)
dynamic_shapes = ({1: torch.export.Dim.DYNAMIC, 2: torch.export.Dim.DYNAMIC},)
