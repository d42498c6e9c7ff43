"""Keeps a rule clear of the nonsense that a kernel only fails to reject.

Most of it is for ops whose first calls were made up.
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from codegen.evidence.names import INDEX_DTYPES, INDEXES, meaning_of
from codegen.infer.grammar import terms
from codegen.infer.grammar.conditions import dtype_among
from codegen.infer.grammar.nodes import Form, Node, call, node_of
from codegen.infer.grammar.table import Mask, Table
from codegen.infer.rule import InferredRule, Unexplained
from codegen.spec.schema import Schema

#: Calls with no size of 1 that must share a tie, before it counts as one. Fewer do so by chance.
_MIN_TIED = 20
#: Conditions past which a domain only describes the first call, which may itself be nonsense.
_MAX_DOMAIN = 12
#: What shows that a condition tells tensors apart by their form.
_FORMS = ("ndim", "numel", "stride", "is_contiguous", "is_row_major", "is_channels_last")


def has_special_cases(rule: InferredRule) -> bool:
    """Whether a rule branches on the form of a tensor, or allows for a scalar or a complex one."""
    if any(test.has(*_FORMS) for test in rule.conditions):
        return True
    return any(
        node.calls("size_at", "to_real") for root in rule.expressions for node in root.walk()
    )


def has_stray_broadcast(rule: InferredRule, table: Table, live: Mask) -> bool:
    """Whether a rule takes the larger of two sizes that differ only where one of them is 1."""
    for node in (node for root in rule.expressions for node in root.walk() if node.calls("max")):
        sizes = node.parts[1:]
        is_known = set(node.variables) <= set(table.arguments)
        if len(sizes) == 2 and is_known and all(size.variables for size in sizes):
            first, second = (table.ints(size)[live] for size in sizes)
            if ((first == second) | (np.minimum(first, second) <= 1)).all():
                return True
    return False


def ordinary_limits(table: Table, schema: Schema, observed: Mask, live: Mask) -> list[Node]:
    """Returns conditions that ordinary calls meet, as the `observed` ones do, and odd ones do not."""
    forms = _usual_forms(table, schema)
    usual = [t for t in forms if table.mask(t)[observed].all() and not table.mask(t).all()]
    return [*usual, *unbroadcast(table, observed, live)]


def _usual_forms(table: Table, schema: Schema) -> Iterator[Node]:
    """Yields that no tensor is a scalar, empty, expanded or complex, and each index is plain."""
    names = dict(zip(table.arguments, schema.rule_names))
    for tensor in table.of_type("Tensor"):
        tests = [tensor.ndim >= 1, tensor.numel > 0, ~node_of(0).among(tensor.method("stride"))]
        tests.append(~tensor.dtype.attribute("is_complex"))
        if meaning_of(names[tensor]) in INDEXES:
            tests += [tensor.ndim.eq(1), tensor.method("is_contiguous")]
            tests.append(dtype_among(tensor.dtype, *INDEX_DTYPES))
        yield from (tensor.is_none | test if tensor in table.optionals else test for test in tests)


def unbroadcast(table: Table, observed: Mask, live: Mask) -> Iterator[Node]:
    """Yields the observed ties between tensors that the kernel needs, except where a size is 1."""
    tensors = [tensor for tensor in table.of_type("Tensor") if tensor not in table.optionals]
    wide = (table.mask(call("min", tensor.shape, default=0) > 1) for tensor in tensors)
    rows = np.all([live, *wide], axis=0)
    for first, later in itertools.combinations(tensors if rows.sum() >= _MIN_TIED else (), 2):
        ties = [later.shape.eq(first.shape)]
        ties += (a.eq(b) for a in _extents(table, later) for b in _extents(table, first))
        for tie in ties:
            holds = table.mask(tie)
            if holds[rows | observed].all() and not holds[live].all():
                live = live & holds
                yield tie


def _extents(table: Table, tensor: Node) -> list[Node]:
    return [*terms.sizes(table, tensor), tensor.numel, call("prod", tensor.shape[:-1])]


def check_generality(table: Table, schema: Schema, domain: Sequence[Node]) -> None:
    """Raises Unexplained if `domain` is very long, or holds an int with no default at one value."""
    arguments = dict(zip(table.arguments, schema.arguments))
    fixed = (t.parts[0] for t in domain if t.label == "==" and t.parts[1].form is Form.LITERAL)
    for argument in (arguments[node] for node in fixed if node in table.of_type("int")):
        if not argument.has_default:
            raise Unexplained(f"a rule holds only for the made-up value of `{argument.name}`")
    if len(domain) > _MAX_DOMAIN:
        raise Unexplained("a rule holds only for calls much like the made-up one")
