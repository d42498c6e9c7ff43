"""torchao's dynamic int8 quantisation. Flags: --no-grad"""

import torch
from torchao.quantization import Int8DynamicActivationInt8WeightConfig, quantize_

DYNAMIC = torch.export.Dim.DYNAMIC


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(64, 32)
        quantize_(self, Int8DynamicActivationInt8WeightConfig())

    def forward(self, x):
        return self.linear(x).relu()


def inputs(n):
    return (torch.randn(n, 64),)


torch.manual_seed(0)
model, example_args, extra_args = Model().eval(), inputs(20), inputs(33)
dynamic_shapes = ({0: DYNAMIC},)
