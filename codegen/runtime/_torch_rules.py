"""The uses of torch's private API that only the rule language's built-ins need."""

from collections.abc import Callable
from typing import Any

import torch

from ._torch import _checked, _private


def set_context(context: Callable[[], Any]) -> Any:
    """Returns a context manager in which `torch.library.get_ctx` gives `context()`.

    It applies to every thread.
    """
    return _private("_library.fake_impl.set_ctx_getter")(context)


def check(condition: Any) -> None:
    """Calls `torch._check`, which defers a condition on an unbacked size to run time."""
    _private("_check")(condition)


def statically_known_true(condition: Any) -> bool:
    """Whether `condition` is true whatever the symbolic sizes are."""
    if isinstance(condition, bool):
        return condition  # torch's imports sympy, which eager code need not pay for
    ask = _private("fx.experimental.symbolic_shapes.statically_known_true")
    return bool(ask(condition))


def guard_or_false(condition: Any) -> bool:
    """Returns the condition's value, with a shape guard. False if the data decides it."""
    if isinstance(condition, bool):
        return condition
    return bool(_private("fx.experimental.symbolic_shapes.guard_or_false")(condition))


@_checked
def if_then_else(test: Any, a: Any, b: Any) -> Any:
    """Returns `a if test else b` for integers, with no shape guard."""
    # By arithmetic, because export fails on most piecewise expressions.
    node = test.node
    if all(atom.is_integer for atom in node.expr.atoms()):
        hint = None if node.hint is None else int(node.hint)
        bit = node.shape_env.create_symintnode(_indicator(node.expr), hint=hint)
        chosen = a * bit + b * (1 - bit)
        # torch must still see the least value, or it guards on that.
        sides = (v.node.expr if isinstance(v, torch.SymInt) else v for v in (a, b))
        least = min(_lower_bound(node.shape_env, side) for side in sides)
        return chosen if least < 0 else _private("sym_max")(chosen, least)
    a, b = (v.node if isinstance(v, torch.SymInt) else node.wrap_int(v) for v in (a, b))
    return _private("SymInt")(node.sym_ite(a, b))


def _lower_bound(env: Any, number: Any) -> int:
    """Returns the least value of an int or a sympy expression; -1 if it has none."""
    if isinstance(number, int):
        return number
    lower = env.bound_sympy(number).lower
    return int(lower) if lower.is_Integer else -1


def _indicator(condition: Any) -> Any:
    """Returns a sympy expression that is 1 where a condition on integers holds, and else 0."""
    import sympy  # type: ignore[import-untyped, unused-ignore]

    least, most = (
        _private(f"utils._sympy.functions.{name}") for name in ("Min", "Max")
    )
    zero, one = sympy.Integer(0), sympy.Integer(1)
    if condition in (sympy.true, sympy.false):
        return one if condition else zero
    if isinstance(condition, (sympy.And, sympy.Or)):
        join = least if isinstance(condition, sympy.And) else most
        return join(*map(_indicator, condition.args))
    if isinstance(condition, (sympy.Not, sympy.Ne)):
        return 1 - _indicator(~condition)
    if not (
        condition.is_Relational and all(side.is_integer for side in condition.args)
    ):
        raise RuntimeError(f"{condition} is no comparison of integers")
    if isinstance(condition, sympy.Eq):
        gap = condition.lhs - condition.rhs
        return 1 - least(most(gap, -gap), one)
    is_strict = condition.rel_op in ("<", ">")
    return least(most(condition.gts - condition.lts + int(not is_strict), zero), one)
