"""A transformers model with bitsandbytes' Linear4bit. Flags: --no-grad"""

import torch
from bitsandbytes.nn import Linear4bit
from transformers import LlamaConfig, LlamaModel

DYNAMIC = torch.export.Dim.DYNAMIC


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net = LlamaModel(
            LlamaConfig(
                vocab_size=50,
                hidden_size=64,
                intermediate_size=64,
                num_hidden_layers=1,
                num_attention_heads=2,
            )
        )
        self.net.layers[0].mlp.up_proj = Linear4bit(64, 64, False, torch.float32).to("cpu")

    def forward(self, tokens):
        return self.net(tokens, use_cache=False).last_hidden_state


def inputs(n):
    return (torch.randint(50, (2, n)),)


torch.manual_seed(0)
model, example_args, extra_args = Model().eval(), inputs(5), inputs(9)
dynamic_shapes = ({1: DYNAMIC},)
