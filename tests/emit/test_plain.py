"""A standalone module's short forms of built-ins agree with those of a package."""

import itertools

import pytest
import torch
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from codegen.emit import python
from codegen.emit.python_writer import PythonWriter
from codegen.runtime import _plain, _primitives

SHAPES = [shape for rank in range(4) for shape in itertools.product((0, 1, 3), repeat=rank)]


@pytest.fixture(scope="module")
def package():
    """The built-ins of a generated package, by name."""
    names = dict(vars(_primitives))
    exec("import math", names)
    for builtin in python.HELPERS:
        exec(python.helper(builtin, PythonWriter(), ""), names)
    return names


def test_layouts(package):
    for shape in SHAPES:
        for order in itertools.permutations(range(len(shape))):
            strides = package["dense_strides"](shape, order)
            for dims in (order, [dim - len(shape) for dim in order]):
                assert list(_plain.dense_strides(shape, dims)) == strides
            for step in (0, 1, 2):
                x = torch.empty_strided(shape, [stride * step for stride in strides])
                assert _plain.is_row_major(x) == package["is_row_major"](x)


@pytest.mark.parametrize("order", [(0,), (0, 0), (0, 2), (0, -3)])
def test_an_order_must_be_a_permutation(order):
    with pytest.raises(RuntimeError):
        _plain.dense_strides((2, 3), order)


def test_equal():
    for kind in (
        [None, 1, 2],
        [None, (), (1, 2), [1, 2], [1, 3], [1]],
        [[(1,), None], [[1], None]],
    ):
        for a, b in itertools.product(kind, repeat=2):
            assert _plain.equal(a, b) == _primitives.equal(a, b)


def test_equal_needs_no_value_of_a_symbolic_size():
    size = ShapeEnv().create_unbacked_symint()
    for a, b, expected in (
        ([size, 2], (3, 2), [3]),
        (size > 3, False, [2, 3]),
        (True, size > 3, [4]),
    ):
        condition = _plain.equal(a, b).node.expr
        assert [n for n in (2, 3, 4) if condition.subs(size.node.expr, n)] == expected
