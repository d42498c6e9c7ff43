"""Checks of a rule at run time: guard ops, and an inferred rule's check of itself."""

import copy
import operator
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor, fx
from torch.export import ExportedProgram

from . import _comparison, _torch, _torch_checks
from ._entry import NAMESPACE, RuntimeEntry, listed
from ._state import shared


@dataclass(frozen=True)
class Guard:
    """The parameters of the ops that check a call before and after it runs."""

    arguments: str
    results: str = ""
    before: bool = False
    positions: tuple[int, ...] | None = None

    def register(self, entry: RuntimeEntry) -> None:
        """Defines the entry's guard ops, and records them for `insert_guards`."""
        count = len(entry.parameters)
        positions = range(count) if self.positions is None else self.positions

        def define(suffix: str, *parameters: str) -> Any:
            name = f"{NAMESPACE}::{entry.identifier}__{suffix}"
            op = _torch.define(name, f"({', '.join(filter(None, parameters))}) -> ()")
            _torch.has_side_effect(op)
            return op

        # Always defined, so that a saved program loads after its rule has changed.
        before = define("check_arguments", self.arguments)
        has_after = self.results or entry.write_check
        after = has_after and define("check_results", self.arguments, self.results)
        _implement_guards(entry, positions, before, after)
        left_out = entry.wrapper.returned if entry.wrapper else ()
        results = len(entry.parsed.returns) - len(left_out)
        ops = (before if self.before or entry.write_check else None, after or None)
        shared().guards[_torch.find_op(entry.traced)] = (positions, results, *ops)


def implement(op: Any, kernel: Callable[..., Any], fake: Callable[..., Any]) -> None:
    """Gives an op of this package its kernel and its fake. Autograd passes through it."""
    _torch.skip_frames(kernel, callees="SKIP")
    _torch.implement(op.name(), kernel, "CompositeExplicitAutograd")
    _torch.implement(op.name(), torch.library.fallthrough_kernel, "Autograd")
    _torch.register_fake(op.name(), fake)


def _implement_guards(entry: RuntimeEntry, positions: Sequence[int], *ops: Any) -> None:
    def check(*values: Any) -> None:
        given = dict(zip(positions, values))
        arguments = [given.get(index) for index in range(len(entry.parameters))]
        _comparison.check(entry, arguments, values[len(positions) :] or None)

    kernels = [_comparison.remembering(check)] * len(ops)
    if entry.write_check:
        kernels = entry.write_check.guarding(entry, positions, kernels[0])
    for op, kernel in zip(ops, kernels):
        if op:
            implement(op, kernel, lambda *values: None)


def follow(entry: RuntimeEntry) -> None:
    """Updates an earlier package's checks of the op to the rule that is now its fake."""
    op = _torch.find_op(entry.traced)
    if guard := shared().guards.get(op):
        _implement_guards(entry, guard[0], *guard[2:])
    _torch_checks.after_export(op, None)
    _torch.substitute(op, "check", None)


def add_self_check(entry: RuntimeEntry) -> None:
    """Makes export assert the results' metadata, and `torch.compile` run a checking op.

    That op calls the original. A guard beside the original would be dropped by Inductor,
    or make the backward pass run the original again.
    """
    op = _torch.find_op(entry.traced)
    _torch_checks.after_export(op, _assert_results)
    if entry.effect or any(r.alias_info for r in _torch.schema_of(op).returns):
        return
    own = entry.schema.removeprefix(entry.name)
    name = f"{NAMESPACE}::{entry.identifier}__checked"
    signature = entry.wrapper.signature if entry.wrapper else own
    checked = _torch.define(name, signature, tuple(op.tags))
    call, count = _torch.unrouted(op), len(entry.parameters)

    @_comparison.remembering
    def check(results: Any, *values: Any) -> None:
        _comparison.check(entry, values, listed(op, results))

    def kernel(*args: Any, **kwargs: Any) -> Any:
        results = call(*args, **kwargs)
        check(results, *(args if len(args) == count else entry.bind(args, kwargs)))
        return results

    def replacement(*args: Any, **kwargs: Any) -> Any:
        if not _torch.is_compiling() or _torch_checks.is_lowered(op):
            return NotImplemented
        if _torch.has_effects(entry.traced):
            _torch.keep_in_order(name)
        return checked(*args, **kwargs)

    implement(checked, kernel, call)
    if entry.write_check:
        checked = entry.write_check.compiled(entry, checked, signature, kernel)
    _torch.substitute(op, "check", replacement)


def _assert_results(results: Any) -> None:
    for result in _torch.pytree.tree_leaves(results):
        if isinstance(result, Tensor):
            _torch_checks.assert_metadata(result)


def insert_guards(program: ExportedProgram) -> ExportedProgram:
    """Returns a copy of `program` that checks each guarded op's calls as it runs.

    The copy shares the program's weights. Subgraphs are guarded too, and a call that is
    already guarded is left as it is.
    """
    if not isinstance(program, ExportedProgram):
        raise TypeError(f"expected an ExportedProgram, not {type(program).__name__}")
    with warnings.catch_warnings():
        # torch copies its own deprecated classes.
        warnings.simplefilter("ignore", FutureWarning)
        root = copy.deepcopy(program.graph_module)
    for old, new in zip(program.graph_module.modules(), root.modules()):
        if isinstance(new, fx.GraphModule):
            # A copy renames nodes such as `input`, which the signature refers to.
            for before, after in zip(old.graph.nodes, new.graph.nodes):
                after.name = before.name
            _guard_graph(new.graph)
            new.recompile()
    return cast(ExportedProgram, _torch_checks.with_graph(program, root))


def _guard_graph(graph: fx.Graph) -> None:
    calls = [node for node in graph.nodes if node.op == "call_function"]
    ops = [_torch_checks.functionalized_op(node) for node in calls]
    for at, (node, op) in enumerate(zip(calls, ops)):
        if op not in shared().guards:
            continue
        positions, count, before, after = shared().guards[op]
        # Guards keep their order, so a call's own lie between it and the op's next call.
        if _comes_first(before, op, (ops[i] for i in reversed(range(at)))):
            before = None
        if _comes_first(after, op, (ops[i] for i in range(at + 1, len(ops)))):
            after = None
        if not (before or after):
            continue
        with graph.inserting_before(node):
            values = _arguments(node, op)
            arguments = [values[position] for position in positions]
            if before:
                _add(node, before, arguments, None)
        if after:
            is_tuple = len(_torch.schema_of(op).returns) != 1 or op is not node.target
            picked = [_item(node, i) for i in range(count)] if is_tuple else [node]
            results = [_unpacked(result) for result in picked]
            leaves = _torch.pytree.tree_leaves(results)
            needed = [leaf for leaf in leaves if isinstance(leaf, fx.Node)]
            with graph.inserting_after(max([node, *needed])):
                _add(node, after, arguments + results, None)


def _comes_first(guard: Any, op: Any, ops: Iterable[Any]) -> bool:
    return not guard or next((o for o in ops if o is guard or o is op), None) is guard


def _arguments(node: fx.Node, op: Any) -> list[Any]:
    given: dict[str, Any] = dict(node.kwargs)
    args = node.args if op is node.target else ()
    values: list[Any] = []
    for position, argument in enumerate(_torch.schema_of(op).arguments):
        key = f"_{argument.name}"
        if position < len(args):
            values.append(args[position])
        elif given.get(f"{key}_length") is not None:
            items = range(given[f"{key}_length"])
            values.append([_written(node, f"{key}_{item}") for item in items])
        elif f"{key}_base_index" in given:
            values.append(_written(node, key))
        else:
            values.append(given.get(argument.name, argument.default_value))
    return values


def _written(node: fx.Node, key: str) -> Any:
    """Returns a written argument, which functionalisation passes as a base and a view."""
    given: dict[str, Any] = dict(node.kwargs)
    if given[f"{key}_base_index"] is None:
        return None
    base = given["_all_bases"][given[f"{key}_base_index"]]
    for view, parts in (
        (torch.ops.aten.as_strided.default, ("size", "stride", "storage_offset")),
        (torch.ops.aten.slice.Tensor, ("slice_dim", "slice_start", "slice_end")),
    ):
        if f"{key}_{parts[0]}" in given:
            arguments = [base, *(given[f"{key}_{part}"] for part in parts)]
            fakes: Any = fx.map_arg(arguments, lambda n: n.meta["val"])
            return _add(node, view, arguments, view(*fakes))
    return base


def _add(origin: fx.Node, target: Any, arguments: Sequence[Any], value: Any) -> fx.Node:
    node = origin.graph.call_function(target, tuple(arguments))
    kept = ("stack_trace", "nn_module_stack", "source_fn_stack", "torch_fn")
    node.meta = {key: origin.meta[key] for key in kept if key in origin.meta}
    node.meta["val"] = value
    return node


def _item(node: fx.Node, index: int) -> Any:
    value = node.meta["val"][index]
    if value is None:
        return None
    for user in node.users:
        if user.target is operator.getitem and user.args[1] == index:
            # The check goes before whatever uses the result, so the item must be there too.
            if node.next is not user:
                node.append(user)
            return user
    with node.graph.inserting_after(node):
        return _add(node, operator.getitem, (node, index), value)


def _unpacked(node: Any) -> Any:
    """Returns a list result as one node per item: a saved program cannot pass it whole."""
    if node is None or node.meta.get("val") is None:
        return None
    if not isinstance(node.meta["val"], (list, tuple)):
        return node
    return [_unpacked(_item(node, i)) for i in range(len(node.meta["val"]))]
