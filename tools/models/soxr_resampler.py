"""soxr's resampler, from 44.1 kHz to 16 kHz, before a convolution."""

import soxr
import torch


def resampled(wave, source: int, target: int):
    return torch.from_numpy(soxr.resample(wave.numpy(), source, target))


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.convolve = torch.nn.Conv1d(1, 4, 5)

    def forward(self, wave):
        return self.convolve(resampled(wave, 44100, 16000)[None])


def inputs(n):
    return (torch.randn(n),)


torch.manual_seed(0)
model, example_args, extra_args = Model(), inputs(2000), inputs(3333)
dynamic_shapes = ({0: torch.export.Dim.DYNAMIC},)
