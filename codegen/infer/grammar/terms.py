"""The integers that a size may be built from."""

import itertools
from collections.abc import Iterator

from codegen.infer.grammar.nodes import Node, T, call, each, local
from codegen.infer.grammar.table import Table

#: In the rule for one item of a list result, the item's index.
INDEX = local("i")
#: The sizes of a tensor, and the items of a list, that become terms. Each term slows every search.
_LEADING_SIZES, _TRAILING_SIZES, _LEADING_ITEMS = 5, 4, 4


def sizes(table: Table, tensor: Node) -> list[Node]:
    """Returns the sizes of `tensor`: from the front, and also from the back if its rank varies."""
    ranks = table.ranks(tensor)
    top = min(max(ranks, default=0), _LEADING_SIZES)
    backwards = range(-1, -min(top, _TRAILING_SIZES) - 1, -1) if len(ranks) > 1 else ()
    return [tensor.shape[dim] for dim in (*range(top), *backwards)]


def items(table: Table, name: Node) -> list[Node]:
    """Returns the first few and the last two items of the list `name`."""
    longest = max(int(table.ints(call("len", name)).max()), 0)
    return [name[index] for index in (*range(min(longest, _LEADING_ITEMS)), -1, -2)[: 2 * longest]]


def basic(table: Table) -> Iterator[Node]:
    """Yields the int arguments and the sizes of tensors, the likeliest first."""
    yield from table.named
    for tensor in table.tensors():
        yield from sizes(table, tensor)
    yield from table.of_type("int")
    for name in table.of_type("int[]"):
        yield from items(table, name)
    for dim, tensor in itertools.product(table.dims(), table.tensors()):
        yield tensor.shape[dim]
        if 0 in table.ranks(tensor):
            yield call("size_at", tensor.shape, dim)


def composite(table: Table) -> Iterator[Node]:
    """Yields the terms that are computed from one argument, such as a numel, a length or a sum."""
    for tensor in table.tensors():
        shape, ranks = tensor.shape, table.ranks(tensor)
        yield tensor.numel
        if len(ranks) > 1:
            yield tensor.ndim
            yield from (call("prod", part) for part in (shape[:-1], shape[1:], shape[2:]))
            yield from (call("size_at", shape, dim) for dim in (0, -1) if 0 in ranks)
    for name in table.of_type("int[]"):
        yield from (call(function, name) for function in ("len", "sum", "prod", "max"))
        yield from (tensor.shape[name[-1]] for tensor in table.tensors()[:1])
    yield from (
        call("len", name) for name in table.of_type("Tensor?[]", "float[]", "bool[]", "str[]")
    )
    for name in table.of_type("Tensor[]"):
        yield call("len", name)
        parts = [*(T.shape[dim] for dim in (0, 1, -1, *table.dims())), T.numel]
        parts += (call("pad_dims", T.shape, 2)[dim] for dim in (0, 1))
        yield from (call(how, each(part, {T: name})) for how in ("sum", "max") for part in parts)
    yield from (tensor.method("element_size") for tensor in table.tensors()[:2])
    yield from (name.attribute("itemsize") for name in table.of_type("dtype"))
    yield from (call("int", name) for name in table.of_type("bool"))


def scaled(table: Table) -> Iterator[Node]:
    """Yields each size times each float, rounded down and up, as in resampling."""
    factors = table.of_type("float") + [n[i] for n in table.of_type("float[]") for i in range(3)]
    for factor, tensor in itertools.product(factors, table.tensors()[:2]):
        for size in (*sizes(table, tensor), tensor.numel):
            yield from (call(f"math.{how}", size * factor) for how in ("floor", "ceil"))


def sliced(table: Table) -> Iterator[Node]:
    """Yields the length of a chunk, and of a slice whose bounds are consecutive arguments."""
    ints = table.of_type("int")
    for tensor, (at, n) in itertools.product(table.tensors()[:1], enumerate(ints)):
        for dim in (0, -1, *table.dims()) if INDEX in ints else ():
            yield call("min", n, tensor.shape[dim] - INDEX * n)
        if len(ints) > at + 2:
            yield call("slice_size", tensor.shape[n], *ints[at + 1 : at + 4])
