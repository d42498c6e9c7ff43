"""Draft export, `ShapeEnv`'s events and `dynamic_shapes`."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from codegen.observe.private.lookup import (
    _config,
    _dims,
    _FakeMode,
    _interned,
    _OpOverload,
    _ShapeEnv,
    _utils,
    patch,
    pytree,
)
from codegen.observe.private.ops import has_fake


def _name(source: Any) -> str:
    """Returns a source's name, which is a method in older releases and a property in newer."""
    return str(source.name() if callable(source.name) else source.name)


@contextlib.contextmanager
def listening(
    on_symbol: Callable[[Any], None],
    on_assumption: Callable[[Any, Any], None],
    on_guard: Callable[[Any, dict[Any, str]], None],
) -> Iterator[None]:
    """Reports unbacked symbols, assumed values and shape guards from ShapeEnv, in the block.

    Draft export reads them from a logger, which any logging configuration can turn off.
    """

    def guard(env: Any, prefix: str, expression: Any, *args: Any, **kwargs: Any) -> None:
        sources = {s: env.var_to_sources.get(s) for s in expression.free_symbols}
        if all(sources.values()):
            on_guard(expression, {symbol: _name(found[0]) for symbol, found in sources.items()})

    def symbol(env: Any, prefix: str, made: Any, *args: Any, **kwargs: Any) -> None:
        on_symbol(made)

    def assumption(env: Any, expression: Any, value: Any) -> None:
        on_assumption(expression, value)

    with (
        patch(_ShapeEnv, "_log_create_unbacked_symbol", lambda _: symbol),
        patch(_ShapeEnv, "_log_real_tensor_propagation", lambda _: assumption),
        patch(_ShapeEnv, "_log_guard", lambda _: guard),
    ):
        yield


@contextlib.contextmanager
def drafting() -> Iterator[None]:
    """Traces as draft export does: real tensors run beside the fakes, and decide each branch.

    Its checks of kernels are left out, because they crash on what they find.
    """
    with (
        _config.patch(fake_tensor_propagate_real_tensors=True),
        patch(_FakeMode, "_maybe_infer_fake_kernel_from_pytree_out", lambda _: lambda *a: a[4]),
        patch(_utils, "check_aliasing_constraint", lambda _: lambda *a, **k: None),
        # torch would overlook a generated fake on a `custom_op`, and make up one of its own.
        patch(_utils, "has_fake_kernel", lambda has: lambda op: has(op) or has_fake(op._name)),
        patch(_utils, "MutationChecker", lambda _: lambda *a: mock.Mock()),
    ):
        yield


def written_by(node: Any) -> list[Any]:
    """Returns the arguments of a graph's node that its op declares to write."""
    declared = node.target._schema.arguments if isinstance(node.target, _OpOverload) else ()
    given = dict(zip((argument.name for argument in declared), node.args)) | node.kwargs
    return [given.get(a.name) for a in declared if a.alias_info and a.alias_info.is_write]


def is_drafting() -> bool:
    """Returns whether real tensors run beside the fakes, as inside `drafting`."""
    return bool(_config.fake_tensor_propagate_real_tensors)


def map_dims(
    model: Any, args: Any, kwargs: Any, shapes: Any, change: Callable[[str, Any], Any]
) -> Any:
    """Returns `shapes` by argument name, with each dim's spec as `change(its path, spec)`."""
    inputs = _dims._combine_args(model, args, kwargs)
    if isinstance(shapes, (tuple, list)):
        shapes = dict(zip(inputs, shapes))

    def leaf(path: Any, tensor: Any, spec: Any) -> Any:
        if not isinstance(spec, (dict, tuple, list)):
            return spec
        dims = spec.items() if isinstance(spec, dict) else enumerate(spec)
        return {d: change(f"{pytree.keystr(path)}.shape[{d}]", each) for d, each in dims}

    return _dims._tree_map_with_path(leaf, inputs, shapes, tree_name="inputs")


def dims_of(model: Any, args: Any, kwargs: Any, shapes: Any) -> list[tuple[Any, int, Any]]:
    """Returns (tensor, dim, spec) for each input dim that `shapes` has a spec for."""
    inputs, found = _dims._combine_args(model, args, kwargs), list[tuple[Any, int, Any]]()
    if hasattr(shapes, "dynamic_shapes"):  # a ShapesCollection
        shapes = shapes.dynamic_shapes(model, args, kwargs)
    if isinstance(shapes, (tuple, list)):
        shapes = dict(zip(inputs, shapes))

    def leaf(path: Any, tensor: Any, spec: Any) -> None:
        if isinstance(spec, (dict, tuple, list)):
            dims = spec.items() if isinstance(spec, dict) else enumerate(spec)
            found.extend((tensor, dim, each) for dim, each in dims)

    _dims._tree_map_with_path(leaf, inputs, shapes, tree_name="inputs")
    return found


def draft_failures(program: Any) -> list[tuple[str, dict[str, Any]]] | None:
    """Returns the kind and data of each failure that draft export saw; None with no report."""
    report = getattr(program, "_report", None)
    return report and [(failure.failure_type.name, failure.data) for failure in report.failures]


def interned_files() -> dict[int, str]:
    """Returns the file names that draft export's stack frames refer to, by number.

    A report's own table of file names is empty on the second run in a process.
    """
    return {number: name for name, number in _interned.items()}
