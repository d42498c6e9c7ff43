"""Holds the generated fakes to the kernels, under symbolic sizes, on calls that were not shown."""

import json

import shown_calls
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv, free_unbacked_symbols
from torch.utils._pytree import tree_leaves, tree_map_only

__import__("fakes")


def verdict(op, args, data_dependent):
    mode = FakeTensorMode(shape_env=ShapeEnv())
    fake_args = tree_map_only(
        torch.Tensor, lambda t: mode.from_tensor(t, static_shapes=False), args
    )
    try:
        with mode:
            fakes = tree_leaves(op(*fake_args))
    except RuntimeError:
        return "refused"
    for fake, real in zip(fakes, tree_leaves(op(*args)), strict=True):
        if real is None or fake is None:
            if real is not fake:
                return "wrong"
            continue
        known = [d for d, size in enumerate(fake.shape) if not free_unbacked_symbols(size)]
        if len(known) < fake.ndim and not data_dependent:
            return "loose"
        if (fake.dtype, fake.ndim) != (real.dtype, real.ndim) or any(
            fake.size(d) != real.size(d) for d in known
        ):
            return "wrong"
        dims = [d for d in known if real.size(d) > 1 and real.numel() and len(known) == fake.ndim]
        if any(fake.stride(d) != real.stride(d) for d in dims):
            return "wrong"
    return "exact"


verdicts = {
    name: [verdict(getattr(torch.ops.shown, name), args, data_dependent) for args, _ in judged]
    for name, (_, _, _, judged, data_dependent) in shown_calls.SUBJECTS.items()
}
print(json.dumps(verdicts))
