"""Kernels that only probes can show, on calls far from the observed one."""

import contextlib

import pytest

from codegen.spec.evaluator import DYNAMIC, evaluator
from codegen.spec.metadata import empty
from codegen.spec.problem import Refusal

OPEN = 999_983


def tensor(*shape, dtype="float32"):
    if min(shape, default=0) < 0:
        raise ValueError("a negative size")
    return empty(shape, dtype, "cpu")


def need(condition):
    if not condition:
        raise ValueError("bad input")


def answer(entry, *arguments):
    op = entry.check()[0]
    values = dict(zip(op.schema.rule_names, arguments))
    return evaluator(op.body)({**values, DYNAMIC: lambda *_: OPEN})


def round_up(size, block):
    return -(-size // block) * block


@pytest.mark.parametrize(
    "size",
    [
        lambda m, n: min(m * n, 1 << 20),
        lambda m, n: round_up(m, 8 if m > 64 and n > 512 else 32),
        lambda m, n: 2 * n if m * n > 1 << 22 else n,
        lambda m, n: max(m, 16) * round_up(n, 4 if n % 128 == 0 else 64),
    ],
)
def test_what_shows_only_at_a_models_sizes_is_found(infer_from, size):
    def kernel(x):
        need(x.ndim == 2)
        return (tensor(size(*x.shape)),)

    entry = infer_from("a::f(Tensor x) -> Tensor", kernel, [(tensor(8, 128),)], 2500)
    for shape in [(7, 80), (64, 4096), (65, 513), (100, 512), (1000, 1000), (2050, 4100)]:
        assert answer(entry, tensor(*shape)) == kernel(tensor(*shape))


def test_a_size_that_must_be_a_formula_of_others_is_kept_so(infer_from):
    def kernel(fused, heads, shared, width):
        need(min(heads, shared, width) > 0 and fused.ndim == 2)
        need(fused.shape[1] == (heads + 2 * shared) * width)
        return (tensor(fused.shape[0], heads, width), tensor(fused.shape[0], shared, width))

    schema = "a::f(Tensor fused, int heads, int shared, int width) -> (Tensor, Tensor)"
    entry = infer_from(schema, kernel, [(tensor(3, 192), 8, 2, 16)])
    call = (tensor(5, 13 * 24), 7, 3, 24)
    assert answer(entry, *call) == kernel(*call)


def test_a_size_with_no_formula_is_dynamic_and_says_so(infer_from):
    def kernel(x):
        need(x.ndim == 2)
        return (tensor(bin(x.shape[0]).count("1"), x.shape[1] + 1),)

    entry = infer_from("a::f(Tensor x) -> Tensor", kernel, [(tensor(12, 5),)], 600)
    assert answer(entry, tensor(99, 7)) == (tensor(OPEN, 8),)
    assert "note: no formula" in "\n".join(entry.lines())


def test_a_list_with_a_head_and_then_a_result_per_item(infer_from):
    def kernel(parts):
        need(parts and all(t.ndim == 2 for t in parts))
        return ((tensor(len(parts), dtype="int64"), *(tensor(t.shape[1]) for t in parts)),)

    entry = infer_from(
        "a::f(Tensor[] parts) -> Tensor[]", kernel, [((tensor(3, 4), tensor(2, 5)),)]
    )
    call = (tensor(1, 7), tensor(6, 2), tensor(4, 9))
    assert answer(entry, call) == kernel(call)


def test_a_window_is_found_whatever_the_order_of_its_arguments(infer_from):
    def kernel(x, dilation, padding, size, stride):
        need(x.ndim == 2 and min(dilation, size, stride) > 0 and padding >= 0)
        count = (x.shape[1] + 2 * padding - dilation * (size - 1) - 1) // stride + 1
        need(count > 0)
        return (tensor(x.shape[0], count),)

    schema = "a::f(Tensor x, int dilation, int padding, int size, int stride) -> Tensor"
    entry = infer_from(schema, kernel, [(tensor(2, 20), 1, 1, 3, 1)])
    assert answer(entry, tensor(5, 101), 3, 4, 5, 2) == kernel(tensor(5, 101), 3, 4, 5, 2)


def test_what_was_only_not_reached_is_no_requirement(infer_from):
    def kernel(x, lengths, total):
        need(x.ndim == 2 and x.shape[1] == 9 and total in (None, 123_457))
        return (tensor(*x.shape),)

    schema = "a::f(Tensor x, Tensor lengths, int? total) -> Tensor"
    entry = infer_from(schema, kernel, [(tensor(4, 9), tensor(4), None)])
    assert {"total is None", "x.shape[1] == 9"} <= set(entry.domain) and not entry.requires


def test_a_dim_that_needs_a_matching_index_is_varied_with_each_optional(infer_from):
    def kernel(x, index, dim, size):
        need(x.ndim == 2 and -2 <= dim < 2 and index.shape == (x.shape[dim],))
        shape = [*x.shape]
        shape[dim] = 2 if size is None else size
        return (tensor(*shape),)

    schema = "a::f(Tensor x, Tensor index, int dim, int? size) -> Tensor"
    entry = infer_from(schema, kernel, [(tensor(15, 5), tensor(15), 0, 6)], 600)
    for size in (None, 9):
        assert answer(entry, tensor(4, 7), tensor(7), 1, size) == kernel(
            tensor(4, 7), tensor(7), 1, size
        )


def test_a_size_that_one_case_never_varied_is_no_constant(infer_from):
    def kernel(x, is_grouped):
        need(x.ndim == 2 and (not is_grouped or x.shape[1] in (6, 1234)))
        return (tensor(x.shape[0], x.shape[1] * 2 if is_grouped else 1),)

    entry = infer_from("a::f(Tensor x, bool is_grouped) -> Tensor", kernel, [(tensor(3, 6), True)])
    with contextlib.suppress(Refusal):
        assert answer(entry, tensor(3, 1234), True)[0].shape in ((3, 2468), (3, OPEN))
