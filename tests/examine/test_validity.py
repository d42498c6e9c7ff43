"""Among made-up calls, those that a user might make are told from nonsense."""

from dataclasses import replace

import pytest

from codegen.evidence.capture import Call, Capture
from codegen.evidence.probes import Outcome, Probe, Status
from codegen.examine.task import Task
from codegen.examine.validity import Usage
from codegen.probe import tuning
from codegen.probe.explorer import NONSENSE
from codegen.spec.metadata import empty
from codegen.spec.schema_parser import parse_schema


def tensor(*shape, dtype="float32"):
    return empty(shape, dtype, "cpu")


SCHEMA = parse_schema("a::f(Tensor x, Tensor weight, int dim, int groups, str mode) -> Tensor")
FIRST = {"x": tensor(4, 8), "weight": tensor(8), "dim": 0, "groups": 2, "mode": "sum"}


def trial(result=None, **changes):
    arguments = tuple((FIRST | changes).values())
    return Probe(arguments), Outcome(Status.ACCEPTED, (result or arguments[0],))


def usage(agreed=(), recorded=()):
    probe, outcome = trial()
    capture = Capture(SCHEMA, calls=(Call("", probe.arguments, outcome),))
    return Usage(Task(capture, is_made_up=True, recorded=recorded), agreed)


@pytest.mark.parametrize(
    "changes",
    [
        {"x": tensor(7, 3), "weight": tensor(3)},
        {"x": tensor(2, 4, 8)},
        {"x": tensor(4, 1), "weight": tensor(1)},
        {"x": tensor(4, 8, dtype="float16")},
        {"dim": -1},
    ],
)
def test_an_ordinary_call(changes):
    assert usage().is_ordinary(*trial(**changes))


@pytest.mark.parametrize(
    "changes",
    [
        {"x": tensor(0, 8)},
        {"x": tensor()},
        {"x": tensor(4, 8, dtype="int64")},
        {"x": tensor(4, 8, dtype="float16"), "weight": tensor(8, dtype="bfloat16")},
        {"x": tensor(4, 1), "result": tensor(4, 8)},
        {"weight": tensor(1, 8)},
        {"weight": tensor(1)},
        {"groups": -1},
        {"mode": NONSENSE},
    ],
)
def test_an_odd_call_is_ordinary_only_if_a_program_made_it(changes):
    odd = trial(**changes)
    assert not usage().is_ordinary(*odd)
    assert usage(recorded=[odd]).is_ordinary(*odd)


def test_a_rank_is_known_once_the_fake_has_agreed_on_it_often_enough():
    agreed = [trial(x=tensor(n + 1, 4, 8)) for n in range(tuning.MIN_SUPPORT)]
    assert usage(agreed).has_known_ranks(agreed[0][0])
    assert not usage(agreed[1:]).has_known_ranks(agreed[0][0])


def test_a_result_that_is_usually_pointwise_is_odd_where_a_view_has_stretched_it():
    agreed = [trial(x=tensor(n + 1, 8)) for n in range(tuning.MIN_SUPPORT)]
    stretched = {"x": tensor(1, 8), "weight": tensor(5), "result": tensor(5, 8)}
    assert usage().is_ordinary(*trial(**stretched))
    assert not usage(agreed).is_ordinary(*trial(**stretched))
    assert usage(agreed).is_ordinary(*trial(**stretched, mode="mean"))
    assert usage(agreed).is_ordinary(*trial(result=tensor(8, 8)))


@pytest.mark.parametrize(
    "usual, dtype, is_ordinary",
    [
        (None, "float16", True),
        (None, "uint8", False),
        ("int8", "int32", True),
        ("int8", "complex128", False),
    ],
)
def test_a_dtype_argument_is_ordinary_within_its_category(usual, dtype, is_ordinary):
    schema = parse_schema("a::f(Tensor x, ScalarType? out_dtype) -> Tensor")
    outcome = Outcome(Status.ACCEPTED, (tensor(4),))
    capture = Capture(schema, calls=(Call("", (tensor(4), usual), outcome),))
    found = Usage(Task(capture, is_made_up=True), ())
    assert found.is_ordinary(Probe((tensor(4), dtype)), outcome) == is_ordinary


def test_a_later_tensor_loses_dims_only_if_it_always_follows_the_first():
    def agreed(*ranks):
        counts = range(2, 2 + tuning.MIN_SUPPORT)
        return [
            trial(x=tensor(*[n] * a), weight=tensor(*[n] * b)) for a, b in ranks for n in counts
        ]

    vectors = trial(x=tensor(4), weight=tensor(4))
    assert usage(agreed((2, 2), (3, 3))).is_ordinary(*vectors)
    assert not usage(agreed((2, 2), (3, 2))).is_ordinary(*vectors)


def test_compiled_code_is_not_taken_to_mean_an_index_of_a_higher_rank():
    schema = parse_schema("a::f(Tensor lengths, Tensor indices) -> Tensor")
    flat, square = (tensor(4, dtype="int64"),) * 2, (tensor(4, 4, dtype="int64"),) * 2
    outcome = Outcome(Status.ACCEPTED, (tensor(4),))
    task = Task(Capture(schema, calls=(Call("", flat, outcome),)), is_made_up=True)
    assert not Usage(task, ()).is_ordinary(Probe(square), outcome)
    assert Usage(task, ()).has_unchecked_structure(Probe(flat))
    recorded = [(Probe((tensor(2, 3, dtype="int64"),) * 2), outcome)]
    assert Usage(replace(task, recorded=recorded), ()).is_ordinary(Probe(square), outcome)


@pytest.mark.parametrize("mode, is_ordinary", [(0, True), (2, True), (-1, False), (514, False)])
def test_an_int_that_is_a_mode_is_small(mode, is_ordinary):
    schema = parse_schema("a::f(Tensor x, int pooling_mode) -> Tensor")
    outcome = Outcome(Status.ACCEPTED, (tensor(4),))
    capture = Capture(schema, calls=(Call("", (tensor(4), 1), outcome),))
    found = Usage(Task(capture, is_made_up=True), ())
    assert found.is_ordinary(Probe((tensor(4), mode)), outcome) == is_ordinary
