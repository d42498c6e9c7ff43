"""Telling an address from a size."""

import mmap

import pytest
import torch

from codegen.observe.capture.hazards import addresses, hazard
from codegen.spec.schema_parser import parse_schema

MAP_32BIT = 0x40


def test_a_low_number_is_an_address_only_if_a_tensor_starts_there():
    memory = mmap.mmap(-1, 4096, flags=mmap.MAP_PRIVATE | MAP_32BIT)
    tensor, sparse = torch.frombuffer(memory, dtype=torch.uint8), torch.eye(2).to_sparse()
    if tensor.data_ptr() >= 2**32:
        pytest.skip("this system maps nothing below 4 GiB")
    assert addresses((len(sparse), tensor.data_ptr(), tensor.data_ptr() + 64, 2**24)) == (1,)


@pytest.mark.parametrize(
    "name, is_collective",
    [
        *[(name, True) for name in ("all_gather", "fused_allreduce", "CustomAllReduce", "send")],
        *[(name, False) for name in ("ball_gather", "small_reduce", "log_barrier", "sender")],
    ],
)
def test_only_whole_words_make_a_collective(name, is_collective):
    schema = parse_schema(f"a::{name}(Tensor x) -> Tensor")
    assert bool(hazard(schema, (None,), ())) == is_collective
