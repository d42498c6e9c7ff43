"""Telling an address from a size."""

import mmap

import pytest
import torch

from codegen.observe.capture.hazards import addresses

MAP_32BIT = 0x40


def test_a_low_number_is_an_address_only_if_a_tensor_starts_there():
    memory = mmap.mmap(-1, 4096, flags=mmap.MAP_PRIVATE | MAP_32BIT)
    tensor, sparse = torch.frombuffer(memory, dtype=torch.uint8), torch.eye(2).to_sparse()
    if tensor.data_ptr() >= 2**32:
        pytest.skip("this system maps nothing below 4 GiB")
    assert addresses((len(sparse), tensor.data_ptr(), tensor.data_ptr() + 64, 2**24)) == (1,)
