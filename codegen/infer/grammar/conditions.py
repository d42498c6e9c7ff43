"""The conditions that a person might split a rule on, likeliest first."""

import functools
import itertools
import operator
from collections.abc import Iterator

import numpy as np

from codegen.infer.grammar import terms
from codegen.infer.grammar.nodes import D, N, Node, T, call, constant, every, local, node_of
from codegen.infer.grammar.table import MISSING, UNDEFINED, Mask, Table
from codegen.probe import tuning

#: The kinds of condition that each part of a result may depend on.
SHAPE = ("flag", "read", "rank", "empty", "int", "size")
DTYPE = ("flag", "read", "dtype", "int", "scalar", "empty", "bound")
LAYOUT = ("flag", "read", "layout", "rank", "int", "empty")
#: The first tensors, which are compared in pairs. The pairs are quadratic in this.
_PAIRED = 4
#: A list whose items are valid dims in this share of the rows is taken for a list of dims.
_DIMS_SHARE = 0.8
#: The evidence for a bound or an alignment: rows and distinct values inside it, rows beyond it, and
#: distinct aligned values. A few probes always lie on one side of some bound.
_MIN_ROWS, _MIN_VALUES, _MIN_BEYOND, _MIN_ALIGNED = 8, 3, 3, 4
#: The lowest bound, and the alignments, that are tried. Kernels use powers of two for their blocks.
_MIN_BOUND, _ALIGNMENTS = 4, (1024, 512, 256, 128, 64, 32, 16, 8, 4, 2)
#: A string with fewer values than this is also tested for each pair of them, which is quadratic.
_PAIRED_VALUES_BELOW = 7


def dtype_among(dtype: Node, *names: object) -> Node:
    """Returns the condition that `dtype` is one of `names`."""
    return dtype.among(tuple(constant("dtype", name) for name in names))


def _values(table: Table, node: Node, kind: str) -> list[Node]:
    seen = dict.fromkeys(table.column(node))
    return [constant(kind, value) for value in seen if value not in (None, UNDEFINED)]


def _flags(table: Table) -> Iterator[Node]:
    yield from table.of_type("bool")
    yield from (name.is_none for name in table.optionals)
    for kind in ("str", "memory_format"):
        for name in table.of_type(kind):
            values = _values(table, name, kind)
            yield from map(name.eq, values)
            if 3 < len(values) < _PAIRED_VALUES_BELOW:
                yield from map(name.among, itertools.combinations(values, 2))
    yield from (~every(~T.is_none, {T: name}) for name in table.of_type("Tensor?[]"))
    yield from (item for name in table.of_type("bool[]") for item in terms.items(table, name))


def _ints(table: Table) -> Iterator[Node]:
    for name in table.of_type("int"):
        values = np.unique(table.ints(name)).tolist()
        # A mode that is cast to a byte comes round again, where nobody means it to.
        modes = [v for v in values if MISSING < v < 256]
        tested = modes if len(modes) <= tuning.MAX_MODES else (0, 1, 2, -1)
        yield from (*map(name.eq, tested), name < 0, name > 0)
        if len(modes) <= tuning.MAX_MODES and values[-1] > 255:
            yield name > 255
    for name in table.of_type("float"):
        yield from (name.eq(0), name > 0)
    for name in table.of_type("int[]", "Tensor[]", "float[]", "Tensor?[]"):
        yield from map(call("len", name).eq, (0, 1, 2))
    for dim, tensor in itertools.product(table.dims(), table.tensors()[:1]):
        yield from map(call("wrap_dim", dim, tensor.ndim).eq, (0, tensor.ndim - 1))


def _ranks(table: Table) -> Iterator[Node]:
    for tensor in table.tensors():
        for rank in sorted(table.ranks(tensor))[:-1]:
            yield from (tensor.ndim.eq(rank), tensor.ndim <= rank)
    yield from (every(T.ndim.eq(name[0].ndim), {T: name}) for name in table.of_type("Tensor[]"))
    for a, b in itertools.combinations(table.tensors()[:_PAIRED], 2):
        yield from (a.ndim.eq(b.ndim), a.ndim < b.ndim, a.ndim > b.ndim)


def _scalars(table: Table) -> Iterator[Node]:
    return (tensor.ndim.eq(0) for tensor in table.tensors())


def promotes_plainly(table: Table) -> Node | None:
    """Returns the condition that no tensor is 0-dim, or all have one dtype. None for one tensor."""
    given = [t for t in table.of_type("Tensor") if t not in table.optionals][:_PAIRED]
    if len(given) < 2:
        return None
    alike: Node = functools.reduce(operator.and_, (t.dtype.eq(given[0].dtype) for t in given[1:]))
    has_no_scalar = call("min", *(tensor.ndim for tensor in given)) > 0
    return has_no_scalar | alike


def _empties(table: Table) -> Iterator[Node]:
    yield from (tensor.numel.eq(0) for tensor in table.tensors())
    for name in table.of_type("Tensor[]"):
        yield from (~every(T.numel > 0, {T: name}), every(T.numel.eq(0), {T: name}))
    for dim, tensor in itertools.product(table.dims(), table.tensors()[:1]):
        yield (dim + tensor.ndim >= 0) & (dim < tensor.ndim)
    for name in table.of_type("int[]"):
        for tensor in table.tensors()[:1]:
            valid = every((D + tensor.ndim >= 0) & (D < tensor.ndim), {D: name})
            # Only of a list that is nearly always one of dims.
            if table.mask(valid).mean() > _DIMS_SHARE:
                yield valid
        ordered, following = call("sorted", name), local("following")
        yield ~every(N.ne(following), {N: ordered, following: ordered[1:]})
        yield from (~every(N > 0, {N: name}), every(N.eq(1), {N: name}))


def _sizes(table: Table) -> Iterator[Node]:
    yield from (
        a.shape.eq(b.shape) for a, b in itertools.combinations(table.tensors()[:_PAIRED], 2)
    )
    for tensor in table.tensors()[:3]:
        shape = tensor.shape
        yield from (shape[-2] < shape[-1], shape[-2] > shape[-1], tensor.numel.eq(1))
        yield from (shape[dim].eq(1) for dim in table.dims())
        yield call("min", shape, default=2) <= 1
        yield from (size.eq(n) for size in terms.sizes(table, tensor) for n in (0, 1))


def _dtypes(table: Table) -> Iterator[Node]:
    dtypes = [*(tensor.dtype for tensor in table.tensors()), *table.of_type("dtype")]
    for dtype in dtypes:
        yield from map(dtype.attribute, ("is_floating_point", "is_complex"))
        yield from (call("dtype_class", dtype) <= 1, dtype_among(dtype, "float16", "bfloat16"))
        yield from map(dtype.eq, _values(table, dtype, "dtype"))
    yield from (a.eq(b) for a, b in itertools.combinations(dtypes[:_PAIRED], 2))
    yield from (every(T.dtype.eq(name[0].dtype), {T: name}) for name in table.of_type("Tensor[]"))


def _layouts(table: Table) -> Iterator[Node]:
    for tensor in table.tensors():
        yield tensor.method("is_contiguous")
        yield from (call(f"is_{how}", tensor) for how in ("row_major", "channels_last", "dense"))
        for format in ("channels_last", "channels_last_3d"):
            yield tensor.method("is_contiguous", memory_format=constant("memory_format", format))
        yield node_of(0).among(tensor.method("stride"))
    for name, how in itertools.product(table.of_type("Tensor[]"), ("row_major", "channels_last")):
        yield every(call(f"is_{how}", T), {T: name})


def _steps(table: Table) -> Iterator[Node]:
    """Yields tests that a tensor's first or last dim has stride 1, which a shape may follow."""
    return (t.method("stride")[dim].eq(1) for t in table.tensors() for dim in (0, -1))


_KINDS = {"flag": _flags, "int": _ints, "rank": _ranks, "scalar": _scalars, "empty": _empties}
_KINDS |= {"size": _sizes, "dtype": _dtypes, "layout": _layouts, "step": _steps}
# Bounds are made for the rows that they must part, by `thresholds`.
_KINDS |= {"read": lambda table: iter(table.read_conditions), "bound": lambda table: iter(())}


def conditions(table: Table, kinds: tuple[str, ...]) -> Iterator[tuple[str, Node]]:
    """Yields (kind, condition) for each condition of these `kinds`, followed by its negation."""
    for kind in kinds:
        for test in _KINDS[kind](table):
            yield from ((kind, guarded(table, test)), (kind, guarded(table, ~test)))


def guarded(table: Table, test: Node) -> Node:
    """Returns `test`, made false where an optional that it uses is None."""
    for name in test.variables:
        if name in table.optionals and test not in (name.is_none, ~name.is_none):
            test = ~name.is_none & test
    return test


def thresholds(table: Table, inside: Mask, outside: Mask) -> Iterator[tuple[Node, range]]:
    """Yields the bounds and alignments of a size that the rows `inside` have and `outside` lack.

    Each comes with the values between the two groups, on which there is no evidence yet.
    """
    if not inside.any() or not outside.any():
        return
    numels = (tensor.numel for tensor in table.tensors())
    for size in (*(term for term in terms.basic(table) if term not in table.named), *numels):
        mine, others = table.ints(size)[inside], table.ints(size)[outside]
        if mine.min() == MISSING or len(mine) < _MIN_ROWS or len(np.unique(mine)) < _MIN_VALUES:
            continue
        above, below = others[others > mine.max()], others[others < mine.min()]
        low, high = int(mine.min()), int(mine.max())
        # In a pair of bounds, the nearest of the others may be outside only by the second one.
        if high >= _MIN_BOUND and len(above) >= _MIN_BEYOND:
            power, gap = 1 << (high - 1).bit_length(), range(high, int(above.min()) + 1)
            yield guarded(table, size <= power), range(high, min(gap.stop, power + 2))
            yield guarded(table, size <= _roundest(gap[:-1])), gap
        if len(below) >= _MIN_BEYOND and below.max() >= _MIN_BOUND:
            power, gap = 1 << (low - 1).bit_length() - 1, range(int(below.max()), low + 1)
            yield guarded(table, size > power), range(max(gap.start, power - 1), low + 1)
            yield guarded(table, size > _roundest(gap[:-1])), gap
        for step in _ALIGNMENTS:
            if np.ptp(np.sign(mine % step)) == 0 and len(np.unique(mine)) >= _MIN_ALIGNED:
                aligned = (size % step).eq(0)
                yield guarded(table, ~aligned if mine[0] % step else aligned), range(0)


def _roundest(numbers: range) -> int:
    """Returns the one of `numbers` that is a multiple of the highest power of two or ten."""
    steps = sorted({*(1 << n for n in range(40)), *(int(10**n) for n in range(12))}, reverse=True)
    return next(n for step in steps if (n := numbers[-1] // step * step) in numbers)


def usual_rows(table: Table, observed: Mask) -> Mask:
    """Returns the rows that a model might make: not empty, row-major, with dtypes as observed."""
    tensors = table.tensors()
    tests = [dtype_among(t.dtype, "float32", "float64", "bfloat16", "int64") for t in tensors]
    tests += [(t.numel > 0) & call("is_row_major", t) for t in tensors]
    tests += [a.dtype.eq(b.dtype) for a, b in itertools.combinations(tensors[:_PAIRED], 2)]
    masks = (table.ints(test) != 0 for test in tests)
    result: Mask = np.all([observed | True, *(m for m in masks if m[observed].all())], axis=0)
    return result
