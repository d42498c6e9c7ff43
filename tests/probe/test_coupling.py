"""Arguments that must change together are found, and a rejected call is repaired."""

from codegen.evidence.probes import Slot
from codegen.probe import coupling, tuning
from codegen.spec.metadata import empty


def tensor(*shape, dtype="float32"):
    return empty(shape, dtype, "cpu")


def packed(x, weight):
    if x.shape[1] != 2 * weight.shape[1]:
        raise ValueError("mismatch")
    return x


def packed_draft(explorer_of):
    call = (tensor(3, 16), tensor(5, 8))
    return explorer_of("Tensor x, Tensor weight", packed, call).draft(call)


def test_each_new_error_gets_proposals_once(runner):
    def kernel(a, b):
        if a != 1:
            raise ValueError(f"a is {a}")
        if b != 2:
            raise ValueError(f"b is {b}")

    messages = []

    def propose(call, message):
        messages.append(message)
        return [(n, call[1]) if message[0] == "a" else (call[0], n) for n in range(4)]

    assert coupling.repair_call([(9, 9)], propose, runner(kernel), 60) == (1, 2)
    assert messages == ["a is 9", "b is 9"]


def test_a_repair_gives_up_at_its_limit(runner):
    tried = []

    def kernel(n):
        tried.append(n)
        raise ValueError("no")

    assert coupling.repair_call([(0,)], lambda *_: zip(range(1000)), runner(kernel), 20) is None
    assert 20 <= len(set(tried)) == len(tried) < 20 + tuning.REPAIR_BATCH


def test_a_change_is_completed_and_not_undone(explorer_of, runner):
    changed = (tensor(3, 32), tensor(5, 8))
    found = coupling.completed(packed_draft(explorer_of), changed, runner(packed))
    assert found == (tensor(3, 32), tensor(5, 16))


def test_only_sizes_that_keep_a_ratio_are_a_family(explorer_of, runner):
    found = coupling.families(packed_draft(explorer_of), runner(packed))
    assert list(found) == [(Slot(0, -1, 1), Slot(1, -1, 1))]
