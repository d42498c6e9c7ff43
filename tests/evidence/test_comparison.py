"""The tool's comparison, and the copy of it in every generated package."""

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from codegen.evidence.comparison import compare
from codegen.evidence.probes import Outcome, Status
from codegen.observe.kernels.fakes import allocated
from codegen.runtime import _comparison
from codegen.runtime._entry import RuntimeEntry
from codegen.runtime._primitives import dynamic
from codegen.runtime._symbolic import DynamicSizes
from codegen.spec.metadata import TensorMeta, dense_strides, empty

#: Each size of a rule, from its one data-dependent size.
SIZES = [lambda n: 1, lambda n: 3, lambda n: n, lambda n: n + 1, lambda n: 2 * n, lambda n: n // 2]
layouts = st.tuples(st.sampled_from(["float32", "int64"]), st.booleans())
rules = st.lists(st.tuples(st.lists(st.sampled_from(SIZES), max_size=2), layouts), max_size=2)


def results_of(rule, size):
    def tensor(sizes, dtype, is_transposed):
        shape = tuple(each(size) for each in sizes)
        order = range(len(shape))[:: -1 if is_transposed else 1]
        return TensorMeta(shape, dense_strides(shape, order), dtype)

    return (tuple(tensor(sizes, *layout) for sizes, layout in rule),)


def test_a_guard_and_the_tool_agree():
    verdicts = set()

    @settings(max_examples=300, derandomize=True, database=None, deadline=None)
    @given(st.data(), rules, st.integers(0, 6), st.sampled_from([None, 4]))
    def agree(data, rule, size, most):
        real = results_of(data.draw(st.just(rule) | rules), size)
        rows = compare(
            lambda answer: results_of(rule, answer(0, most)), Outcome(Status.ACCEPTED, real)
        )

        def fake(x):
            return allocated(results_of(rule, dynamic(max=most))[0])

        try:
            entry = RuntimeEntry(fake, "a::f(Tensor x) -> Tensor[]", sizes=DynamicSizes())
            _comparison.check(entry, [torch.ones(1)], allocated(real))
        except RuntimeError:
            assert rows
        else:
            assert not rows
        verdicts.add(bool(rows))

    agree()
    assert verdicts == {False, True}


def test_a_wrong_rank_in_one_result_leaves_the_others_right():
    real = Outcome(Status.ACCEPTED, (empty((4, 6), "float32", "cpu"), empty((5,), "int64", "cpu")))

    def predict(dynamic):
        return empty((24,), "float32", "cpu"), empty((dynamic(0, None),), "int64", "cpu")

    assert [row.what for row in compare(predict, real)] == ["result 0 rank"]
