"""Inference works on metadata, so a kernel on two devices can be described without either."""

import pytest

from codegen.evidence.probes import Outcome, Probe, Status
from codegen.infer.inference import infer
from codegen.spec.entry import Entry
from codegen.spec.metadata import TensorMeta, dense_strides
from codegen.spec.schema_parser import parse_schema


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
def test_a_result_is_made_from_a_tensor_on_its_device(kernel, rule):
    def run(batch):
        return [Outcome(Status.RETURNED, (kernel(*probe.arguments),)) for probe in batch]

    call = Probe((tensor((5, 3), "float32", "cuda:0"), tensor((4,), "int64", "cpu")))
    entry = Entry(parse_schema("a::f(Tensor x, Tensor n) -> Tensor"))
    inference = infer(entry, [(call, *run([call]))], run, 300)
    assert (inference.failure, list(inference.entry.cases)) == ("", [(None, (rule,))])
