"""Inference works on metadata, so a kernel on two devices can be described without either."""

import pytest

from codegen.spec.metadata import TensorMeta, dense_strides


def tensor(shape, dtype, device):
    return TensorMeta(shape, dense_strides(shape), dtype, device)


@pytest.mark.parametrize(
    "kernel, rule",
    [
        (lambda x, n: tensor(n.shape, x.dtype, x.device), "x.new_empty(n.shape)"),
        (lambda x, n: tensor(n.shape, n.dtype, x.device), "x.new_empty(n.shape, dtype=n.dtype)"),
        (lambda x, n: tensor(x.shape, x.dtype, "cpu"), "n.new_empty(x.shape, dtype=x.dtype)"),
    ],
)
def test_a_result_is_made_from_a_tensor_on_its_device(infer_from, kernel, rule):
    call = (tensor((5, 3), "float32", "cuda:0"), tensor((4,), "int64", "cpu"))
    schema = "a::f(Tensor x, Tensor n) -> Tensor"
    entry = infer_from(schema, lambda *arguments: (kernel(*arguments),), [call], 300)
    assert list(entry.cases) == [(None, (rule,))]
