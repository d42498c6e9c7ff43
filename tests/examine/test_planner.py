"""Breaches of the contract become an entry, which is then held against the saved one."""

from dataclasses import replace

import pytest

from codegen.evidence.capture import Call, Capture
from codegen.evidence.comparison import Fault
from codegen.evidence.probes import Outcome, Status
from codegen.examine.planner import Breach, Counts, Needs, inheriting, lack, plan
from codegen.examine.task import Profile, Task
from codegen.spec.metadata import empty
from codegen.spec.schema_parser import parse_schema

SCHEMA = parse_schema("a::f(Tensor x, Tensor state, int n) -> Tensor")
X = empty((4,), "float32", "cpu")
TASK = Task(Capture(SCHEMA, calls=(Call("", (X, X, 2), Outcome(Status.ACCEPTED, (X,))),)))

NO_FAKE = Breach(Fault("missing-fake-kernel"))
WRITES = Breach(Fault("undeclared-mutation"), Needs(written=[1]))
SPECIALISES = Breach(Fault("size-passed-as-int"), Needs(symbolic=[2]))
EFFECT = Breach(Fault("hidden-effect"))


def planned(*breaches, differentiable=lambda: ()):
    return plan(TASK, breaches, Profile.merging(100), differentiable)


def saved(*breaches, **changes):
    """The entry for `breaches` with a rule, as it is read back from a spec."""
    rule = {"let": {"count": "dynamic()"}, "cases": [(None, ("x.new_empty((count,))",))]}
    entry = replace(planned(*breaches).entry, **rule, **changes)
    op, findings = entry.check()
    assert findings == []
    return op


def test_a_sound_op_needs_nothing():
    result = planned()
    assert (result.faults, result.entry.flagged, result.entry.wrap) == ([], (), None)


def test_a_missing_fake_needs_no_wrapper_op_and_no_gradient_check():
    result = planned(NO_FAKE, NO_FAKE, differentiable=lambda: pytest.fail("it was asked"))
    assert result.faults == [NO_FAKE.fault]
    assert (result.entry.flagged, result.entry.wrap) == (("missing-fake-kernel",), None)


def test_a_wrapper_op_meets_the_needs_of_every_breach():
    wrap = planned(WRITES, SPECIALISES, differentiable=lambda: [0]).entry.wrap
    assert str(wrap.schema) == "a::f(Tensor x, Tensor(a!) state, SymInt n) -> Tensor"
    assert wrap.differentiable == ("x",)


@pytest.mark.parametrize(
    "counts, others, is_fault",
    [
        (Counts.IF_ALONE, [], True),
        (Counts.IF_ALONE, [NO_FAKE], False),
        (Counts.IF_RULE, [], False),
        (Counts.IF_RULE, [NO_FAKE], True),
        (Counts.IF_UNWRAPPED, [NO_FAKE], True),
        (Counts.IF_UNWRAPPED, [WRITES], False),
        (Counts.IF_WRAPPED, [NO_FAKE], False),
        (Counts.IF_WRAPPED, [WRITES], True),
    ],
)
def test_whether_a_breach_counts_depends_on_the_others(counts, others, is_fault):
    breach = Breach(Fault("unaligned-result"), counts=counts)
    assert (breach.fault in planned(breach, *others).faults) == is_fault


def test_an_op_that_resizes_its_argument_is_refused():
    assert planned(NO_FAKE, Breach(Fault("resized-argument"))).is_refused
    assert not planned(NO_FAKE).is_refused


def test_what_another_program_showed_is_inherited():
    entry = inheriting(planned(SPECIALISES).entry, saved(WRITES, assume=("count > 0",)))
    assert entry.flagged == ("undeclared-mutation", "size-passed-as-int")
    assert str(entry.wrap.schema) == "a::f(Tensor x, Tensor(a!) state, SymInt n) -> Tensor"
    assert entry.assume == ("count > 0",)


def test_no_wrapper_op_is_inherited_across_a_change_of_schema():
    changed = replace(planned(NO_FAKE).entry, schema=parse_schema("a::f(Tensor x) -> Tensor"))
    assert inheriting(changed, saved(WRITES)) == changed


def test_a_saved_entry_that_has_more_lacks_nothing():
    assert lack(planned(WRITES).entry, saved(WRITES, SPECIALISES), TASK) is None


@pytest.mark.parametrize(
    "now, before, detail",
    [
        (WRITES, NO_FAKE, "`wrap`"),
        (WRITES, SPECIALISES, "`wrap`"),
        (SPECIALISES, WRITES, "`wrap`"),
        (EFFECT, NO_FAKE, "flagged: [hidden-effect]"),
    ],
)
def test_a_saved_entry_lacks_a_new_repair(now, before, detail):
    objection = lack(planned(now).entry, saved(before), TASK)
    assert detail in objection.detail and not objection.is_wrong


def test_a_saved_entry_lacks_a_new_assumption():
    entry = replace(planned(NO_FAKE).entry, assume=("count > 0",))
    assert "assume: [count > 0]" in lack(entry, saved(NO_FAKE), TASK).detail
