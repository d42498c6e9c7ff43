"""Tells a formula that the probes have tested from one that may fit them by chance."""

from codegen.infer.grammar import terms
from codegen.infer.grammar.nodes import Form, Node
from codegen.infer.grammar.table import Mask, Table
from codegen.probe import tuning

#: Values that a formula must take beyond one for each of its steps. Most formulas give 0, 1 and 2.
_SPARE_VALUES = 3
#: The first size that probing tries when it takes one size far past its observed value.
_LARGE_INPUT = tuning.LADDERS[0][0]


def may_be_chance(formula: Node, table: Table, rows: Mask) -> bool:
    """Returns whether `formula` took too few values on `rows` to be believed on other calls.

    A kernel may accept made-up data only while a size or a ratio is tiny, and many formulas agree
    there. Few values are enough if the formula has no others, as with `n % 2`, or if the domain
    lists its inputs.
    """
    nodes, values = set(formula.walk()), table.distinct(formula, rows)
    inputs = nodes & {*terms.basic(table), *terms.composite(table)}
    steps = [n for n in nodes - inputs if n.form in (Form.ARITHMETIC, Form.CALL)]
    if not (steps and values) or len(values) > len(steps) + _SPARE_VALUES:
        return False
    seen = {term: table.distinct(term, rows) for term in inputs}
    listed = [term for term in inputs if len(seen[term]) <= _most_listed(term, table)]
    free = [term for term in inputs if term not in listed]
    # A single input that got large was tried all along the way.
    if not free or (len(free) == 1 and max(seen[free[0]]) >= _LARGE_INPUT):
        return False
    in_domain = (
        row
        for row in table.unanswered
        if all(table.function(term)(row) in seen[term] for term in listed)
    )
    sizes = map(table.function(formula), in_domain)
    return any(isinstance(size, int) and size > max(values) for size in sizes)


def _most_listed(term: Node, table: Table) -> int:
    """Returns how many values `term` may have for the domain to list them."""
    return tuning.FEW_VALUES if term in table.arguments else tuning.FEW_SIZES
