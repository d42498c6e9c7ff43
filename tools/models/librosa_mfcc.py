"""librosa's MFCCs before a convolution."""

import librosa
import torch


def mfcc(wave):
    found = librosa.feature.mfcc(y=wave.numpy(), sr=16000, n_mfcc=13, n_fft=512, hop_length=160)
    return torch.from_numpy(found)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.convolve = torch.nn.Conv1d(13, 4, 3)

    def forward(self, wave):
        return self.convolve(mfcc(wave) / 100)


def inputs(n):
    return (torch.randn(2, n),)


torch.manual_seed(0)
model, example_args, extra_args = Model(), inputs(4000), inputs(5555)
dynamic_shapes = ({1: torch.export.Dim.DYNAMIC},)
