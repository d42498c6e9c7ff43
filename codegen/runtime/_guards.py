"""Guards: ops that check a call at run time, and their insertion into a program.

A check made of torch's own assertions is optimised away, because the compiler believes
the fake. An opaque op that is marked as having side effects stays.
"""

import copy
import operator
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.export import ExportedProgram

from . import _comparison, _torch
from ._entry import NAMESPACE, Entry, Guard
from ._state import shared

_REMEMBERED = 4096


def register(entry: Entry, guard: Guard) -> None:
    count = len(entry.parameters)
    positions = range(count) if guard.positions is None else guard.positions
    ops: list[Any] = []
    for suffix, parameters, wanted in (
        ("check_arguments", [guard.arguments], guard.before),
        ("check_results", [guard.arguments, guard.results], bool(guard.results)),
    ):
        # Both are always defined, so that a saved program loads after its rule has changed.
        name = f"{NAMESPACE}::{entry.identifier}__{suffix}"
        if not parameters[-1] and suffix == "check_results":
            ops.append(None)
            continue
        op = _torch.define(name, f"({', '.join(filter(None, parameters))}) -> ()")
        _torch.implement(name, _checker(entry, positions), "CompositeExplicitAutograd")
        _torch.implement(name, torch.library.fallthrough_kernel, "Autograd")
        _torch.register_fake(name, lambda *values: None)
        _torch.has_side_effect(op)
        ops.append(op if wanted else None)
    target = _torch.find_op(entry.traced)
    results = len(entry.parsed.returns) - len(entry.twin.returned if entry.twin else ())
    shared().guards[target] = (positions, results, *ops)


def follow(entry: Entry) -> None:
    """A guard from another package must check the rule that is now the op's fake."""
    guard = shared().guards.get(_torch.find_op(entry.name), ())
    for op in filter(None, guard[2:]):
        checker = _checker(entry, guard[0])
        _torch.implement(op.name(), checker, "CompositeExplicitAutograd")


def _key(values: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(
        [
            (
                (v.shape, v.stride(), v.dtype, v.device)
                if isinstance(v, Tensor)
                else _key(v) if type(v) is list else v
            )
            for v in values
        ]
    )


def _checker(entry: Entry, positions: Sequence[int]) -> Callable[..., None]:
    """A rule reads only metadata, so a call like one that passed needs no second look."""
    passed: set[tuple[Any, ...]] = set()

    def check(*values: Any) -> None:
        key = _key(values)
        if key not in passed:
            given = dict(zip(positions, values))
            arguments = [given.get(index) for index in range(len(entry.parameters))]
            _comparison.check(entry, arguments, values[len(positions) :] or None)
            if len(passed) >= _REMEMBERED:
                passed.clear()
            passed.add(key)

    return _torch.hidden_from_dynamo(check)


def insert_guards(program: ExportedProgram) -> ExportedProgram:
    """A copy of `program` that checks each guarded op's arguments and results as it runs.

    The copy shares the program's weights. Subgraphs are guarded too, and a call that is
    already guarded is left as it is.
    """
    if not isinstance(program, ExportedProgram):
        raise TypeError(f"expected an ExportedProgram, not {type(program).__name__}")
    with warnings.catch_warnings():
        warnings.simplefilter(
            "ignore", FutureWarning
        )  # torch copies its own deprecated classes
        root = copy.deepcopy(program.graph_module)
    for old, new in zip(program.graph_module.modules(), root.modules()):
        if isinstance(new, fx.GraphModule):
            # A copy renames nodes such as `input`, which the signature refers to.
            for before, after in zip(old.graph.nodes, new.graph.nodes):
                after.name = before.name
            _guard_graph(new.graph)
            new.recompile()
    guarded: ExportedProgram = _torch.with_graph(program, root)
    return guarded


def _called_op(node: fx.Node) -> Any:
    """After functionalisation, an op that writes is an argument of a higher-order op."""
    is_wrapped = getattr(node.target, "__name__", "").startswith("auto_functionalized")
    return node.args[0] if is_wrapped else node.target


def _guard_graph(graph: fx.Graph) -> None:
    calls = [node for node in graph.nodes if node.op == "call_function"]
    ops = [_called_op(node) for node in calls]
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
            is_tuple = len(_torch.schema_of(op).returns) > 1 or op is not node.target
            picked = [_item(node, i) for i in range(count)] if is_tuple else [node]
            results = [_unpacked(result) for result in picked]
            needed = [
                n for n in _torch.pytree.tree_leaves(results) if isinstance(n, fx.Node)
            ]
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
    """A written argument, which functionalisation passes as a base and a way to view it."""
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
    """A saved program cannot pass a list from one node to another whole."""
    if node is None or node.meta.get("val") is None:
        return None
    if not isinstance(node.meta["val"], (list, tuple)):
        return node
    return [_unpacked(_item(node, i)) for i in range(len(node.meta["val"]))]
