"""Shape templates that hold for any rank. A new template is one line in a generator here."""

import itertools
from collections.abc import Iterator
from typing import Any

from codegen.infer.grammar.nodes import HOLES, D, N, Node, T, call, choose, each, local, node_of
from codegen.infer.grammar.table import Table

_ONES = node_of((1,))
#: The first tensors, which are broadcast in pairs, and whose shapes are rearranged. Each adds many
#: templates.
_BROADCAST, _REARRANGED = 4, 3


def wholes(table: Table) -> Iterator[Node]:
    """Yields the templates for a whole shape, or for all but its ends."""
    tensors = table.tensors()
    yield from (tensor.shape for tensor in tensors)
    yield from table.of_type("int[]")
    groups = [
        *itertools.combinations(tensors[:_BROADCAST], 2),
        *([tensors] if len(tensors) > 2 else []),
    ]
    for group, end in itertools.product(groups, (None, -2, -1)):
        yield call("torch.broadcast_shapes", *(t.shape[:end] if end else t.shape for t in group))
    for name in table.of_type("Tensor[]", "Tensor?[]"):
        present = ~T.is_none if name in table.of_type("Tensor?[]") else None
        yield call("torch.broadcast_shapes", each(T.shape, {T: name}, present))
    for tensor in tensors[:_REARRANGED]:
        yield from _rearranged(table, tensor)
    yield from _itemwise(table)


def _rearranged(table: Table, tensor: Node) -> Iterator[Node]:
    """Yields the shape of `tensor` reduced, permuted, padded, or with one dim changed."""
    shape, dims, lists = tensor.shape, table.dims(), table.of_type("int[]")
    every_dim, pairs = call("range", tensor.ndim), list(itertools.combinations(dims, 2))
    reduced: list[Any] = [*dims, *lists, *(name | every_dim for name in lists)]
    reduced += [choose(every_dim, n.is_none, n) for n in lists if n in table.optionals] + pairs
    keeps: list[Any] = [(), *((flag,) for flag in table.of_type("bool")), (True,)]
    yield from (call("reduce_dims", shape, which, *keep) for which in reduced for keep in keeps)
    for name in lists:
        for function in ("permute_dims", "pad_sizes", "view_shape", "expand_shape"):
            yield call(function, shape, name)
    yield each(N, {N: shape}, N.ne(1))
    for name in (*lists, *(node_of((dim,)) for dim in dims)):
        yield call("reduce_dims", shape, each(D, {D: name}, call("size_at", shape, D).eq(1)))
    yield from (call("swap_dims", shape, *pair) for pair in (*pairs, (-2, -1), (0, 1), (1, 2)))
    yield from (shape[::-1], _ONES * tensor.ndim)
    for dim in (*dims, *(name[-1] for name in lists)):
        yield from (call(f"{how}_dim", shape, dim, HOLES[0]) for how in ("replace", "insert"))
    for other in (t for t in table.tensors()[:_REARRANGED] if t is not tensor):
        yield call("replace_dim", shape, other.ndim - 1, HOLES[0])


def _itemwise(table: Table) -> Iterator[Node]:
    """Yields the templates that have one size per item of a list argument."""
    for name in table.of_type("Tensor[]"):
        yield from (each(size, {T: name}) for size in (T.shape[0], T.numel, T.numel - 1))
    lists, (k, s, p, e) = table.of_type("int[]"), map(local, "kspe")
    images = [tensor for tensor in table.tensors() if max(table.ranks(tensor), default=0) > 2]
    for image, kernel in itertools.product(images[:1], images[1:4]):
        # A convolution: the lists are stride, padding, dilation and output padding, in any order.
        for chosen in itertools.permutations(lists[:4], min(len(lists), 4)) if lists else ():
            # One number in a list serves every dim.
            sources = [image.shape[2:], kernel.shape[2:], *(name * 3 for name in chosen)]
            loop = dict(zip((N, k, s, p, D), sources))
            yield each(call("windows", *loop), loop)
            if len(sources) > 5:
                size = (N - 1) * s - p * 2 + D * (k - 1) + e + 1
                yield each(size, dict(zip((N, k, s, p, D, e), sources)))
    sizes = (N * k, N + k, N + k * 2, N // k, call("ceil_div", N, k), call("round_up", N, k))
    for tensor, name in itertools.product(table.tensors()[:1], lists):
        for shape in (call("pad_dims", tensor.shape, call("len", name)), tensor.shape[2:]):
            yield from (each(size, {N: shape, k: name}) for size in sizes)
        # One result per block, where a block that spans its dim reduces that away.
        is_kept = k.eq(1) | k.ne(N)
        for test in (is_kept, *(flag | is_kept for flag in table.of_type("bool"))):
            yield each(N // k, {N: tensor.shape, k: name}, test)


def starts(table: Table) -> Iterator[Node]:
    """Yields the slices of a tensor's shape that a result's shape may start with."""
    for tensor in table.tensors():
        stops = [tensor.ndim - call("len", name) for name in table.of_type("int[]")]
        yield from (tensor.shape[:stop] for stop in (-1, -2, -3, -4, 1, 2, *table.dims(), *stops))


def ends(table: Table) -> Iterator[Node]:
    """Yields the slices of a tensor's shape, and the runs of ones, that a shape may end with."""
    for tensor in table.tensors():
        firsts = [call("wrap_dim", dim, tensor.ndim) + 1 for dim in table.dims()]
        firsts += [other.ndim for other in table.tensors()[:_REARRANGED] if other is not tensor]
        firsts += [call("len", name) for name in table.of_type("Tensor[]", "Tensor?[]")]
        yield from (tensor.shape[first:] for first in (1, 2, 3, -1, -2, *firsts))
    yield from (_ONES * call("len", name) for name in table.of_type("int[]"))
