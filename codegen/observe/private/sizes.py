"""Fake tensor modes and symbolic sizes."""

import contextlib
from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import Any

import torch

from codegen.evidence.comparison import ANY
from codegen.observe.private.lookup import (
    _BACKED,
    _NEEDS_DATA,
    SYMBOLIC,
    _FakeMode,
    _NoKernel,
    _python_dispatcher,
    _ShapeEnv,
    _SymNode,
    _table,
    patch,
)

#: A bound at or past this stands for no bound: torch uses infinity, or nearly the int64 limit.
_UNBOUNDED = 2**62


def fake_mode() -> Any:
    """Returns a new FakeTensorMode, in which equal sizes get different symbols."""
    env = _ShapeEnv(duck_shape=False)
    return _FakeMode(shape_env=env, allow_fallback_kernels=False, allow_non_fake_inputs=True)


@contextlib.contextmanager
def faking(mode: Any) -> Iterator[None]:
    """Enters a FakeTensorMode as export and compile do, with the Python dispatcher on.

    Without it, some ATen ops go to C++ kernels that specialise their sizes.
    """
    with _python_dispatcher(), mode:
        yield


def is_missing_kernel(error: BaseException) -> bool:
    """Returns whether `error` says that an op has no fake."""
    return isinstance(error, _NoKernel) or "There was no fake impl" in str(error)


def is_data_dependent(error: BaseException) -> bool:
    """Returns whether `error` says that tracing needed a tensor's values."""
    return isinstance(error, _NEEDS_DATA) or "Could not guard on data-dependent" in str(error)


def expression_of(value: Any) -> Any:
    """Returns the sympy expression of a symbolic number, else None."""
    is_symbolic = isinstance(value, SYMBOLIC)
    return value.node.expr if is_symbolic and value.node.expr.free_symbols else None


def evaluated(value: Any, unbacked: dict[Any, int]) -> Any:
    """Returns a symbolic number at the example's sizes, or ANY if it still has an unbacked part."""
    if not isinstance(value, SYMBOLIC):
        return value
    number = value.node.expr.xreplace({**_table(value.node.shape_env, *_BACKED), **unbacked})
    return ANY if getattr(number, "free_symbols", None) else value.node.pytype(number)


def unbacked_ranges(numbers: list[Any]) -> dict[Any, tuple[int, int | None]]:
    """Returns the bounds of each unbacked symbol in `numbers`. None is no upper bound."""
    found = {}
    for number in (n for n in numbers if isinstance(n, torch.SymInt)):
        env = number.node.shape_env
        for symbol in sorted(
            filter(env.is_unbacked_symint, number.node.expr.free_symbols), key=str
        ):
            least, most = (
                max(-_UNBOUNDED, min(n, _UNBOUNDED))
                for n in attrgetter("lower", "upper")(env.var_to_range[symbol])
            )
            found[symbol] = (int(least), int(most) if most < _UNBOUNDED else None)
    return found


def constants_in(mode: Any, numbers: list[Any]) -> list[int]:
    """Returns the integers in `numbers`, and in the shape guards of `mode`."""
    expressions = [guard.expr for guard in mode.shape_env.guards]
    expressions += (n.node.expr for n in numbers if isinstance(n, torch.SymInt))
    atoms = (atom for expression in expressions for atom in expression.atoms())
    in_expressions = [abs(int(atom)) for atom in atoms if atom.is_Integer]
    return in_expressions + [n for n in numbers if type(n) is int]


def on_pin(callback: Callable[[Any], None]) -> contextlib.AbstractContextManager[Any]:
    """Returns a context that calls back with the symbols of each size that is specialised."""

    def through(original: Any) -> Any:
        def guard_int(node: Any, *args: Any) -> Any:
            callback(node.expr.free_symbols)
            return original(node, *args)

        return guard_int

    return patch(_SymNode, "guard_int", through)
