"""A kernel that goes outside an argument is seen, and does not lose its process."""

import ctypes

import pytest
import torch

from codegen.evidence.names import meaning_of
from codegen.observe.kernels.fences import POISON, Fenced, _sees_touches, poisoned_heap
from codegen.spec.metadata import empty


def fenced(count=5):
    return Fenced(empty((count,), "int64", "cpu"))


@pytest.mark.skipif(not _sees_touches(), reason="this system does not say which pages are in use")
@pytest.mark.parametrize("index, is_outside", [(0, False), (4, False), (5, True), (-600, True)])
def test_a_read_past_either_end_shows(index, is_outside):
    memory = fenced()
    ctypes.string_at(memory.tensor.data_ptr() + 8 * index, 8)
    assert memory.is_overrun == is_outside


def test_a_write_just_before_the_start_shows():
    memory = fenced()
    ctypes.memset(memory.tensor.data_ptr() - 8, 0, 8)
    assert memory.is_overrun


def test_a_write_to_a_large_blank_tensor_shows():
    memory = fenced(1 << 20)
    assert memory.tensor.sum() == 0 and memory.is_zero
    memory.tensor[1 << 19] = 1
    assert not memory.is_zero and not memory.is_overrun


def test_fresh_memory_is_poisoned():
    import torch

    if not hasattr(ctypes.CDLL(None), "gnu_get_libc_version"):
        pytest.skip("only glibc can fill what it allocates")
    with poisoned_heap(True):
        fresh = torch.empty(4096, dtype=torch.uint8)
    assert (fresh == POISON).all()


@pytest.mark.parametrize(
    "name, meaning",
    [
        *[("row_scale", ""), ("batch_size", ""), ("row_ids", "indices")],
        *[("cu_seqlens_q", "offsets"), ("lengths_list", "lengths"), ("dim0", "dim")],
    ],
)
def test_the_last_word_of_a_name_says_what_it_is(name, meaning):
    assert meaning_of(name) == meaning


def test_the_first_rows_are_repeated_to_fill_it():
    fenced = Fenced(empty((5, 2), "float32", "cpu"))
    fenced.fill(torch.tensor([[1.0, 2.0], [3.0, 4.0]]))
    assert fenced.tensor[:, 0].tolist() == [1, 3, 1, 3, 1] and not fenced.is_overrun
