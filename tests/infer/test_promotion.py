"""A rule's dtype follows torch's type promotion, in which a 0-dim tensor counts for less."""

import itertools

import pytest
import torch

from codegen.evidence.claims import rule_claim
from codegen.evidence.probes import Outcome, Probe, Status
from codegen.spec.metadata import empty
from codegen.spec.problem import Refusal

DTYPES = ("float16", "bfloat16", "float32", "float64", "int64")
KERNELS = {
    "Tensor x, Tensor s": lambda x, s: x * s,
    "Tensor x, Tensor y": lambda x, y: x * 0.5 + y,
    "Tensor x, Tensor w, Tensor b": lambda x, w, b: x * w + b,
    "Tensor x, Tensor a, Tensor b": lambda x, a, b: x * (a + b),
}


def on_metadata(function):
    def kernel(*metas):
        shapes = {meta.shape for meta in metas} - {()}
        if len(shapes) > 1:
            raise Refusal("each tensor must be a scalar, or have the shape of the others")
        tiny = (torch.ones((1,) * m.ndim, dtype=getattr(torch, m.dtype)) for m in metas)
        dtype = str(function(*tiny).dtype).removeprefix("torch.")
        return (empty(max(shapes, default=()), dtype, "cpu"),)

    return kernel


@pytest.mark.parametrize("parameters", KERNELS)
def test_no_mix_of_dtypes_and_scalars_gets_a_wrong_dtype(infer_from, parameters):
    kernel, count = on_metadata(KERNELS[parameters]), parameters.count("Tensor")
    shown = (empty((4, 6), "float32", "cpu"),) * count
    op = infer_from(f"a::f({parameters}) -> Tensor", kernel, [shown]).check()[0]
    forms = [empty(shape, dtype, "cpu") for shape in ((), (2, 3)) for dtype in DTYPES]
    calls = itertools.product(forms, repeat=count)
    trials = [(Probe(call), Outcome(Status.ACCEPTED, kernel(*call))) for call in calls]
    faults = rule_claim(op.body, op.schema, None).judge(trials)
    assert [fault for fault in faults if not fault.is_refusal] == []
    refused = (fault.probe.arguments for fault in faults)
    assert not [call for call in refused if len({meta.dtype for meta in call}) == 1]


def test_a_case_for_one_dtype_does_not_overlook_the_other_tensor(infer_from):
    def kernel(x, taps):
        if (x.ndim, taps.ndim) != (2, 1) or not {x.dtype, taps.dtype} <= {*DTYPES[:4]}:
            raise Refusal("it wants a matrix and a vector of floats")
        is_double = "float64" in (x.dtype, taps.dtype)
        return (empty(x.shape, "float64" if is_double else "float32", "cpu"),)

    def call(*dtypes):
        return empty((4, 6), dtypes[0], "cpu"), empty((3,), dtypes[1], "cpu")

    entry = infer_from(
        "a::f(Tensor x, Tensor taps) -> Tensor", kernel, [call("float32", "float32")]
    )
    op, calls = entry.check()[0], itertools.starmap(call, itertools.product(DTYPES[:4], repeat=2))
    trials = [(Probe(each), Outcome(Status.ACCEPTED, kernel(*each))) for each in calls]
    assert rule_claim(op.body, op.schema, None).judge(trials) == []
