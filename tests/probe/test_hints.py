"""An error message suggests the next call."""

import pytest

from codegen.probe.hints import hints, named_in, wording
from codegen.spec.metadata import empty


def tensor(*shape, dtype="float32"):
    return empty(shape, dtype, "cpu")


X, WEIGHT = tensor(4, 6), tensor(5, 6)


@pytest.fixture
def draft(explorer_of):
    call = (X, WEIGHT, 2)
    return explorer_of("Tensor x, Tensor weight, int group_size", lambda *_: X, call).draft(call)


def test_one_check_has_one_wording():
    assert wording("expected [4, 8], got 3", ()) == wording("expected [16], got -12", ())
    assert wording("x.size(0) is wrong", ()) != wording("x.size(1) is wrong", ())
    assert wording("x must be 2D", ()) != wording("x must be 3D", ())


def test_what_a_message_repeats_of_the_call_is_no_new_wording():
    long = tensor(4, dtype="int64")
    assert wording("want Byte, got Float", (X,)) == wording("want Byte, got Long", (long,))
    assert wording("want Byte, got Float", (X,)) != wording("want Int, got Float", (X,))
    assert wording("no mode sum", ("sum",)) == wording("no mode mean", ("mean",))


def test_an_argument_is_recognised_in_another_spelling(draft):
    assert named_in(draft, "groupSize does not divide Weight") == {1, 2}
    assert named_in(draft, "X is too weighty") == set()


@pytest.mark.parametrize(
    "message, first",
    [
        ("weight must be at::kHalf", (X, tensor(5, 6, dtype="float16"), 2)),
        ("weight must have shape [3, 9]", (X, tensor(3, 9), 2)),
        ("weight must be a vector", (X, tensor(6), 2)),
        ("weight must be column major", (X, WEIGHT._replace(strides=(1, 5)), 2)),
        ("group_size must be 128", (X, WEIGHT, 128)),
    ],
)
def test_the_named_argument_is_changed_first(draft, message, first):
    assert next(hints(draft, message)) == first


def test_tensors_under_one_check_are_retyped_together(draft):
    both = (tensor(4, 6, dtype="float64"), tensor(5, 6, dtype="float64"), 2)
    assert both in hints(draft, "expected Double but found Float")


def test_a_message_that_says_nothing_suggests_nothing(draft):
    assert list(hints(draft, "invalid argument")) == []


def test_a_flag_that_a_message_names_is_flipped(explorer_of):
    call = (X, False, False)
    draft = explorer_of("Tensor x, bool exact, bool circular", lambda *_: X, call).draft(call)
    assert next(hints(draft, "circular must be true")) == (X, False, True)
