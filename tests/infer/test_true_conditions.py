"""What is inferred where arguments are coupled, and how it reads."""

import pytest

from codegen.spec.metadata import TensorMeta, dense_strides


def tensor(*shape, dtype="float32"):
    return TensorMeta(shape, dense_strides(shape), dtype)


def need(condition, message="bad input"):
    if not condition:
        raise ValueError(message)


def text(entry):
    return "\n".join(entry.lines())


def test_sizes_that_only_move_together_are_not_pinned(infer_from):
    def kernel(x, packed, k):
        need(k > 0 and k % 32 == 0, f"k = {k}")
        need(x.ndim == 2 and x.shape[1] == k, "x is wrong")
        need(packed.shape == (k // 8, 3), "packed is wrong")
        return (tensor(x.shape[0], k // 2),)

    calls = [(tensor(5, 64), tensor(8, 3), 64)]
    entry = infer_from("a::f(Tensor x, Tensor packed, int k) -> Tensor", kernel, calls)
    assert (
        "k % 32 == 0" in text(entry)
        and "64" not in text(entry).partition("\n  inferred")[2].partition("\n")[2]
    )


def test_a_sum_that_never_changed_is_pinned(infer_from):
    def kernel(x, widths):
        need(sum(widths) == 24)
        return (tensor(sum(widths)),)

    entry = infer_from("a::f(Tensor x, int[] widths) -> Tensor", kernel, [(tensor(3), (8, 16))])
    assert {"sum(widths) == 24", "widths == (8, 16)"} & {*entry.requires, *entry.domain}


@pytest.mark.parametrize("number, more", [(0, ()), (2, ("unused.ndim == 2",))])
def test_only_conditions_that_the_rule_may_need_are_stated(infer_from, number, more):
    """A number in the rule may be that rank."""

    def kernel(x, unused):
        need(x.ndim == 1 and unused.ndim == 2 and unused.dtype != "bool")
        return (tensor(x.shape[0] + number, dtype=x.dtype),)

    entry = infer_from(
        "a::f(Tensor x, Tensor unused) -> Tensor", kernel, [(tensor(3), tensor(2, 2))]
    )
    assert (entry.requires, entry.domain) == (("x.ndim == 1", *more), ())


@pytest.mark.parametrize(
    "size, wanted",
    [
        (lambda a, b: (2 * a + 1) ** 2, "(a * 2 + 1) ** 2"),
        (lambda a, b: a * (b // 8), "b // 8 * a"),
    ],
)
def test_a_size_reads_as_a_person_would_write_it(infer_from, size, wanted):
    def kernel(x, a, b):
        need(0 < a < 999 and b > 0)
        return (tensor(size(a, b)),)

    assert wanted in text(
        infer_from("a::f(Tensor x, int a, int b) -> Tensor", kernel, [(tensor(2), 3, 40)])
    )


def test_an_undefined_result_and_a_list_with_one_more(infer_from):
    def kernel(tensors, keep):
        need(tensors and all(t.ndim == 1 for t in tensors))
        items = (*(tensor(t.shape[0]) for t in tensors), tensor(2 * len(tensors)))
        return items, tensor(1) if keep else None

    schema = "a::f(Tensor[] tensors, bool keep) -> (Tensor[], Tensor)"
    entry = infer_from(schema, kernel, [((tensor(3), tensor(5)), False)])
    assert "if keep else None" in text(entry) and "for item in tensors], " in text(entry)
    assert entry.check()[1] == []
