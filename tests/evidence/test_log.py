"""The log of probes, and the calls that are kept beside a spec."""

import math

import pytest

from codegen import FakegenError
from codegen.evidence.history import read_history, update_history
from codegen.evidence.log import ProbeLog
from codegen.evidence.probes import Opaque, Outcome, Probe, Status
from codegen.spec.metadata import empty


def test_a_probe_that_goes_differently_in_a_new_process_is_void():
    damage = [1]

    def kernel(batch):
        return [Outcome(Status.ACCEPTED, (p.arguments[0] * len(damage),)) for p in batch]

    steady, unsteady = Probe((0,)), Probe((5,))
    log = ProbeLog([], kernel, damage.clear)
    log.run([steady, unsteady])
    assert log.confirm([steady]) and not log.confirm([unsteady])
    assert log.counts == {Status.ACCEPTED: 1, Status.UNUSABLE: 1}


def test_saved_calls_come_back_as_they_were(tmp_path):
    x = empty((2, 3), "float16", "cuda:0")
    arguments = (x, (x, None), (1, 2), (), "é\n", math.inf, True, Opaque("Generator"))
    first = {"a::f": [(Probe(arguments), Outcome(Status.ACCEPTED, ((x,), 3)))]}
    second = {"a::g": [(Probe(()), Outcome(Status.ACCEPTED))]}
    for history in (first, second):
        update_history(tmp_path / "ops.yaml", history)
    assert repr(read_history(tmp_path / "ops.yaml")) == repr(first | second)


@pytest.mark.parametrize("text", ["{", "[]", '{"a::f": [[1]]}', '{"a::f": [[[{}], [], []]]}'])
def test_a_damaged_file_of_calls_is_named(tmp_path, text):
    (tmp_path / "ops.calls.json").write_text(text)
    with pytest.raises(FakegenError, match="ops.calls.json is damaged"):
        read_history(tmp_path / "ops.yaml")
