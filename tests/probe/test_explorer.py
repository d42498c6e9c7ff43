"""The explorer varies a call widely, repeatably and within its budget."""

import itertools

from codegen.evidence.probes import Status, elements
from codegen.probe import phases, tuning
from codegen.probe.mutations import PROBED_DTYPES
from codegen.spec.metadata import empty


def tensor(*shape, dtype="float32"):
    return empty(shape, dtype, "cpu")


def accepted(explorer):
    return [probe.arguments for probe, _ in explorer.log.accepted]


def test_every_trait_is_varied_in_about_the_budget(explorer_of):
    explorer = explorer_of("Tensor x, bool on", lambda x, on: x, (tensor(4, 6), False))
    phases.explore(explorer, 300)
    assert explorer.log.unvaried() == []
    assert 270 <= len(explorer.log.outcomes) <= 330
    assert any(max(x.shape, default=0) > 4096 for x, _ in accepted(explorer))


def test_two_searches_make_the_same_probes(explorer_of):
    first, second = (explorer_of("Tensor x", lambda x: x, (tensor(4, 6),)) for _ in range(2))
    phases.explore(first, 150)
    phases.explore(second, 150)
    assert list(first.log.outcomes) == list(second.log.outcomes)


def test_a_frozen_argument_keeps_its_value(explorer_of):
    explorer = explorer_of("Tensor x, int a, int b", lambda x, a, b: x, (tensor(4), 4, 4), [1])
    phases.explore(explorer, 200)
    assert {a for _, a, _ in accepted(explorer)} == {4}
    assert len({b for _, _, b in accepted(explorer)}) > 5


def test_a_model_sized_call_is_made_small(explorer_of):
    explorer = explorer_of("Tensor x", lambda x: x, (tensor(2048, 4096),))
    phases.explore(explorer, 100)
    assert elements(explorer.seeds[0].arguments) < tuning.SMALL


def test_strings_are_learned_from_the_error_message(explorer_of):
    def kernel(x, mode):
        if mode not in ("nearest", "bicubic"):
            raise ValueError("mode must be nearest or bicubic")
        return x

    explorer = explorer_of("Tensor x, str mode", kernel, (tensor(4), "nearest"))
    phases.explore(explorer, 100)
    assert {mode for _, mode in accepted(explorer)} == {"nearest", "bicubic"}


def test_a_value_that_crashes_is_soon_avoided(explorer_of):
    def kernel(x, step):
        if step < 0:
            raise SystemError
        return x

    explorer = explorer_of("Tensor x, int step", kernel, (tensor(4, 6), 2))
    phases.explore(explorer, 400)
    assert 0 < explorer.log.counts[Status.CRASHED] < 10
    assert len(accepted(explorer)) > 300


def test_one_unlucky_rejection_does_not_leave_a_size_looking_aligned(explorer_of):
    def kernel(x):
        if x.shape == (9,):
            raise ValueError("unlucky")
        return x

    explorer = explorer_of("Tensor x", kernel, (tensor(24),))
    explorer.run(explorer.seeds[0]._replace(arguments=(tensor(n),)) for n in (8, 9, 16))
    [size] = explorer.draft((tensor(8),)).sizes
    assert explorer.draft((tensor(8),)).rounded([size], 33) == 40

    # Called alone, because in a whole search a random mutation may find an odd size by luck.
    phases._try_misaligned(explorer)
    assert explorer.draft((tensor(8),)).rounded([size], 33) == 33


def test_a_size_that_must_be_aligned_is_still_taken_far(explorer_of):
    def kernel(x):
        if x.ndim != 1 or x.shape[0] % 8:
            raise ValueError("misaligned")
        return x

    explorer = explorer_of("Tensor x", kernel, (tensor(16),))
    phases.explore(explorer, 200)
    assert max(x.shape[0] for (x,) in accepted(explorer)) > tuning.LADDERS[0][-1]


def test_a_new_rule_sees_each_pair_of_dtypes_and_each_size_at_one(explorer_of):
    shown = (tensor(4, 6), tensor(5, 7))
    explorer = explorer_of("Tensor x, Tensor y", lambda x, y: x, shown)
    phases.explore(explorer, tuning.CHECK_BUDGET + 1)
    calls = accepted(explorer)
    assert {(x.dtype, y.dtype) for x, y in calls} >= {*itertools.product(PROBED_DTYPES, repeat=2)}
    ones = {(1, 6, 5, 7), (4, 1, 5, 7), (4, 6, 1, 7), (4, 6, 5, 1)}
    assert {(*x.shape, *y.shape) for x, y in calls if x.ndim == 2} >= ones
