"""Drops the conditions of a rule that follow from its earlier ones."""

from collections.abc import Sequence

from codegen.infer.grammar.nodes import Form, Node


def without_implied(tests: Sequence[Node]) -> list[Node]:
    """Returns `tests` without each one that those before it imply, whatever the arguments are.

    None is dropped for a later one, since it may be what makes that one defined.
    """
    kept: list[Node] = []
    #: Each expression that an equality mentions, with all those that are known to equal it.
    equal: dict[Node, set[Node]] = {}
    for test in tests:
        choices = test.parts if test.label == "or" else ()
        if any(each in kept for each in (test, *choices, *_stricter(test))):
            continue
        if (test.form, test.label) == (Form.COMPARISON, "=="):
            left, right = (equal.get(side, {side}) for side in test.parts)
            if left & right:
                continue
            equal |= dict.fromkeys(left | right, left | right)
        kept.append(test)
    return kept


def _stricter(test: Node) -> list[Node]:
    """Returns other conditions that imply `test`: its mirror, or a stricter layout."""
    if test.label == "or":
        return [test.replaced({test.parts[-1]: each}) for each in _stricter(test.parts[-1])]
    if (test.form, test.label) == (Form.COMPARISON, "=="):
        return [test.parts[1].eq(test.parts[0])]
    if not test.calls("is_dense", "is_row_major"):
        return []
    return [test.parts[1].method("is_contiguous")]
