"""The integers that a size may be built from."""

import itertools
from collections.abc import Iterator

from codegen.infer.grammar.table import Table


def sizes(table: Table, tensor: str) -> list[str]:
    """Each size of `tensor`. With several ranks, counting from the back is another size."""
    ranks = table.ranks(tensor)
    top = min(max(ranks, default=0), 5)
    backwards = range(-1, -min(top, 4) - 1, -1) if len(ranks) > 1 else ()
    return [f"{tensor}.shape[{dim}]" for dim in (*range(top), *backwards)]


def items(table: Table, name: str) -> list[str]:
    longest = int(table.ints(f"len({name})").max())
    return [
        f"{name}[{index}]" for index in (*range(min(longest, 4)), -1, -2)[: 2 * max(longest, 0)]
    ]


def basic(table: Table) -> Iterator[str]:
    """Arguments and their sizes, the likeliest first."""
    yield from table.named
    for tensor in table.tensors():
        yield from sizes(table, tensor)
    yield from table.of_type("int")
    for name in table.of_type("int[]"):
        yield from items(table, name)
    for dim in table.dims():
        for tensor in table.tensors():
            yield f"{tensor}.shape[{dim}]"
            yield from [f"size_at({tensor}.shape, {dim})"] * (0 in table.ranks(tensor))


def composite(table: Table) -> Iterator[str]:
    for tensor in table.tensors():
        yield f"{tensor}.numel()"
        if len(table.ranks(tensor)) > 1:
            yield f"{tensor}.ndim"
            yield from (f"prod({tensor}.shape[{part}])" for part in (":-1", "1:", "2:"))
            yield from [f"size_at({tensor}.shape, {d})" for d in (0, -1)] * (
                0 in table.ranks(tensor)
            )
    for name in table.of_type("int[]"):
        yield from (f"{function}({name})" for function in ("len", "sum", "prod", "max"))
        for tensor in table.tensors()[:1]:
            yield f"{tensor}.shape[{name}[-1]]"
    for name in table.of_type("Tensor[]"):
        yield f"len({name})"
        parts = [f"t.shape[{dim}]" for dim in (0, 1, -1, *table.dims())] + ["t.numel()"]
        parts += ["pad_dims(t.shape, 2)[0]", "pad_dims(t.shape, 2)[1]"]
        yield from (f"{how}({part} for t in {name})" for how in ("sum", "max") for part in parts)
    yield from (f"{tensor}.element_size()" for tensor in table.tensors()[:2])
    yield from (f"{name}.itemsize" for name in table.of_type("dtype"))
    yield from (f"int({name})" for name in table.of_type("bool"))


def scaled(table: Table) -> Iterator[str]:
    """A size times a float, as in resampling."""
    factors = [*table.of_type("float")]
    factors += [f"{name}[{i}]" for name in table.of_type("float[]") for i in range(3)]
    for factor in factors:
        for tensor in table.tensors()[:2]:
            for size in (*sizes(table, tensor), f"{tensor}.numel()"):
                yield from (f"math.{how}({size} * {factor})" for how in ("floor", "ceil"))


def sliced(table: Table) -> Iterator[str]:
    """The length of a slice whose bounds are consecutive arguments, or of the `i`th chunk."""
    ints = list(table.of_type("int"))
    for tensor, dim in itertools.product(table.tensors()[:1], ints):
        bounds = ints[ints.index(dim) + 1 :]
        if "i" in table.arguments:
            for size in (f"{tensor}.shape[{other}]" for other in (0, -1, *table.dims())):
                yield f"min({dim}, {size} - i * {dim})"
        if len(bounds) >= 2:
            yield f"slice_size({tensor}.shape[{dim}], {', '.join(bounds[:3])})"
