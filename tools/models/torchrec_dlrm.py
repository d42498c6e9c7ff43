"""torchrec's DLRM with quantised tables. Flags: --no-grad"""

import torch
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.inference.modules import quantize_inference_model
from torchrec.models.dlrm import DLRM
from torchrec.pt2.utils import register_fake_classes

DYNAMIC = torch.export.Dim.DYNAMIC


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        tables = [EmbeddingBagConfig(50, 16, name, feature_names=[name]) for name in "ab"]
        self.net = quantize_inference_model(DLRM(EmbeddingBagCollection(tables), 4, [16], [8, 1]))

    def forward(self, dense, values, lengths):
        return self.net(dense, KeyedJaggedTensor(["a", "b"], values, lengths=lengths))


def inputs(n):
    return torch.randn(n, 4), torch.randint(50, (4 * n,)), torch.full((2 * n,), 2)


# The tables call methods of a queue, so its fake class has to be the library's own.
register_fake_classes()
torch.manual_seed(0)
model, example_args, extra_args = Model().eval(), inputs(4), inputs(7)
dynamic_shapes = ({0: DYNAMIC},) * 3
