"""A recommender's input layer, on three fbgemm ops that torch.export cannot trace."""

import fbgemm_gpu  # noqa: F401
import torch
from torch.export import Dim


class Model(torch.nn.Module):
    def forward(self, lengths, ids, features):
        lengths, ids, _, _ = torch.ops.fbgemm.bucketize_sparse_features(lengths, ids, False, 2)
        packed = torch.ops.fbgemm.FloatToBfloat16Quantized(features)
        return lengths.view(2, -1), ids, torch.ops.fbgemm.Bfloat16QuantizedToFloat(packed)


model = Model()
example_args = (torch.tensor([3, 0, 2]), torch.tensor([8, 1, 5, 5, 2]), torch.rand(3, 4))
extra_args = (torch.tensor([1, 1, 4, 2]), torch.arange(8), torch.rand(4, 4))
dynamic_shapes = ({0: Dim.DYNAMIC},) * 3
