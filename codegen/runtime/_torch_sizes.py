"""The uses of torch's private API that only data-dependent sizes need."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, cast

import torch

from ._torch import _checked, _is_instance, _mode, _private, pytree
from ._torch_rules import _lower_bound

#: The value of each data-dependent size on the path that counts as the usual one.
_LARGE_SIZE = 1009


def is_undecided(error: Exception) -> bool:
    """Whether it is torch's error for a branch on a data-dependent size."""
    module = "fx.experimental.symbolic_shapes"
    return _is_instance(error, module, "GuardOnDataDependentSymNode")


def is_known_contiguous(tensor: torch.Tensor) -> bool:
    """Whether the tensor is contiguous. False if the data decides that."""
    return bool(_private("_prims_common.is_contiguous_or_false")(tensor))


def example_sizes(env: Any) -> dict[Any, Any]:
    """Returns the value that each backed symbol of a ShapeEnv has in the example."""
    name = "backed_var_to_val" if hasattr(env, "backed_var_to_val") else "var_to_val"
    return cast(dict[Any, Any], getattr(env, name))


@contextlib.contextmanager
def deciding(decide: Callable[[Any, bool], bool]) -> Iterator[None]:
    """Asks `decide(condition, its value for large sizes)` where torch has no answer.

    What is checked on the way holds only for that path, so the program is not told.
    """
    env, decided = _mode("FAKE").shape_env, dict[Any, bool]()
    evaluate, defer = env.evaluate_sym_node, env.guard_or_defer_runtime_assert

    def is_backed(expression: Any) -> bool:
        return not any(map(env.is_unbacked_symint, expression.free_symbols))

    def answer(node: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return (
                decided[node.expr]
                if node.expr in decided
                else evaluate(node, *args, **kwargs)
            )
        except RuntimeError as error:
            if node.pytype is not bool or not is_undecided(error):
                raise
        large = dict.fromkeys(node.expr.free_symbols, _LARGE_SIZE) | example_sizes(env)
        usual = bool(node.expr.xreplace(large))
        return decided.setdefault(
            node.expr, decide(cast(Any, torch).SymBool(node), usual)
        )

    env.evaluate_sym_node = answer
    env.guard_or_defer_runtime_assert = lambda test, *a, **k: not is_backed(
        test
    ) or defer(test, *a, **k)
    try:
        yield
    finally:
        del env.evaluate_sym_node, env.guard_or_defer_runtime_assert


def with_bindable_sizes(fake: Callable[..., Any]) -> Callable[..., Any]:
    """Returns `fake`, made so that torch can read each new unbacked size off a result.

    Where a rule returns only `dynamic() + 1`, or nothing of a size that it made, that size
    is given up, and each expression over it becomes a new size with the same range.
    """

    @_checked
    def run(*args: Any, **kwargs: Any) -> Any:
        env = getattr(_mode("FAKE"), "shape_env", None)
        known = len(env.var_to_range) if env else 0
        results = fake(*args, **kwargs)
        if not env or len(env.var_to_range) == known:
            return results
        # When torch traces a program again, it does not list new sizes as pending.
        made = filter(env.is_unbacked_symint, list(env.var_to_range)[known:])
        leaves = pytree.tree_leaves(results)
        sizes = [
            s
            for v in leaves
            for s in (v.shape if isinstance(v, torch.Tensor) else (v,))
        ]
        bare = {size.node.expr for size in sizes if isinstance(size, torch.SymInt)}
        lost = set(made) - bare
        pending = env.pending_fresh_unbacked_symbols
        pending[:] = [symbol for symbol in pending if symbol not in lost]
        renewed: dict[Any, Any] = {}

        def renew(size: Any) -> Any:
            if (
                not isinstance(size, torch.SymInt)
                or not lost & size.node.expr.free_symbols
            ):
                return size
            if size.node.expr not in renewed:
                least = max(_lower_bound(env, size.node.expr), 0)
                renewed[size.node.expr] = torch.library.get_ctx().new_dynamic_size(
                    min=least
                )
            return renewed[size.node.expr]

        def rebuild(value: Any) -> Any:
            if not isinstance(value, torch.Tensor):
                return renew(value)
            shape = [renew(size) for size in value.shape]
            if not any(new is size for new in renewed.values() for size in shape):
                return value
            order = value.dim_order()
            return torch.empty_permuted(
                shape, order, dtype=value.dtype, device=value.device
            )

        return pytree.tree_map(rebuild, results) if lost else results

    return run
