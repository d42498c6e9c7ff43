"""A claim is held to the log, and to fresh probes at its own constants."""

import pytest

from codegen.evidence.claims import claim_of
from codegen.probe.challenge import challenge
from codegen.spec.entry import Entry
from codegen.spec.metadata import empty
from codegen.spec.schema_parser import parse_schema


def tensor(*shape, dtype="float32"):
    return empty(shape, dtype, "cpu")


def capped(x):
    if x.ndim != 1:
        raise ValueError("x must be a vector")
    return tensor(min(x.shape[0], 1000), dtype=x.dtype)


def claim(size, domain=()):
    schema = parse_schema("a::f(Tensor x) -> Tensor")
    entry = Entry(schema, domain=domain, cases=[(None, (f"x.new_empty(({size},))",))])
    return claim_of(entry.check()[0])


@pytest.fixture
def explorer(explorer_of):
    return explorer_of("Tensor x", capped, (tensor(6),))


def test_a_right_claim_agrees_on_every_accepted_probe(explorer):
    verdict = challenge(claim("min(x.shape[0], 1000)"), explorer, 90)
    assert verdict.wrong == verdict.refused == []
    assert len(verdict.agreed) == len(explorer.log.accepted) > 20


def test_a_constant_that_is_off_by_one_is_refuted(explorer):
    verdict = challenge(claim("min(x.shape[0], 1001)"), explorer, 90)
    wrong = {fault.probe for fault in verdict.wrong}
    assert 1001 in {probe.arguments[0].shape[0] for probe in wrong}
    assert wrong.isdisjoint(verdict.agreed)


def test_to_refuse_a_call_is_not_to_be_wrong(explorer):
    verdict = challenge(claim("x.shape[0]", domain=("x.shape[0] <= 1000",)), explorer, 90)
    assert verdict.refused and not verdict.wrong


def test_with_no_fresh_probes_the_log_still_refutes(explorer):
    verdict = challenge(claim("x.shape[0] + 1"), explorer, 0)
    assert [fault.probe for fault in verdict.wrong] == list(explorer.log.outcomes)
    assert len(explorer.log.outcomes) == 1
