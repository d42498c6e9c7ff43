"""Warms up fake tensors, and checks the private attributes that only instances have."""

import functools
import os
from unittest import mock

import torch

from codegen.observe.private.lookup import _BACKED, _UNBACKED, _require, _table
from codegen.observe.private.sizes import fake_mode, faking
from codegen.process import accelerators
from codegen.process.versions import blaming_the_version


@functools.cache
def preload() -> None:
    """Warms up fake tensors, which saves each fork a second, and checks instances' attributes."""
    with mock.patch.dict(os.environ, accelerators.GENTLE_CHECK), blaming_the_version():
        mode = fake_mode()
        tensor = mode.from_tensor(torch.empty(3, 4, device="cpu"), static_shapes=False)
        with faking(mode):
            tensor.new_empty((tensor.numel() // 2, tensor.shape[0] + 1))
    _require(tensor, "FakeTensor", "real_tensor")
    _require(torch.ops.aten.add, "OpOverloadPacket", "_qualified_op_name")
    _require(torch.ops.aten.add.Tensor, "OpOverload", "_name", "_schema")
    _require(mode.shape_env, "ShapeEnv", "is_unbacked_symint", "var_to_range", "var_to_sources")
    _table(mode.shape_env, *_BACKED)
    _table(mode.shape_env, *_UNBACKED)
