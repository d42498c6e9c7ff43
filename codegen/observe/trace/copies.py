"""Finds writes that are lost because a wrapper op returns a copy in place of an alias.

The example's values need not show that, as under a `clamp_` that changes nothing, so this reads the
graph.
"""

from collections.abc import Iterator, Sequence
from operator import getitem
from typing import Any

import torch

from codegen.evidence.capture import Capture
from codegen.observe import private, values


def lost_write(program: Any, captures: Sequence[Capture]) -> str:
    """Describes a write that the eager model sees and the program misses; empty if none."""
    wrappers = {private.wrapper_op(capture.name): capture for capture in captures}
    nodes = list(_nodes(program.graph_module))
    # The caller sees these afterwards, whether or not the program reads them again.
    outer = _storages([node for node in program.graph.nodes if node.op == "placeholder"])
    for at, node in enumerate(nodes):
        if node.op == "call_function" and (capture := wrappers.get(node.target)):
            for pair in _parted(node, capture):
                if write := _telling_write(pair, nodes[at + 1 :], outer):
                    return (
                        f"{capture.key} returns an alias, which its wrapper op copies, and "
                        f"`{write.name}` then writes to one of the two"
                    )
    return ""


def _nodes(module: Any) -> Iterator[Any]:
    """Yields a graph's nodes, and those of its subgraphs, in the order in which they run."""
    for node in module.graph.nodes:
        inner = getattr(module, node.target, None) if node.op == "get_attr" else None
        if isinstance(inner, torch.fx.GraphModule):
            yield from (each for each in _nodes(inner) if each.op == "call_function")
        else:
            yield node


def _storages(given: Any) -> set[int]:
    """Returns the storages of the tensors, and of the nodes' values, in `given`."""
    leaves = private.pytree.tree_leaves(given)
    found = [leaf.meta.get("val") if isinstance(leaf, torch.fx.Node) else leaf for leaf in leaves]
    return {private.storage_of(t) for t in values.tensors_in(found) if values.is_plain(t)}


def _parted(node: Any, capture: Capture) -> Iterator[set[int]]:
    """Yields each group of storages that is one storage in the eager model."""
    made, count = node.meta.get("val"), len(capture.schema.returns)
    results = made if isinstance(made, tuple) or count > 1 else (made,)
    written = private.written_by(node)
    for index, position, is_same in {a for call in capture.calls for a in call.outcome.aliases}:
        source = node.args[position] if position >= 0 else results
        # The wrapper op returns an argument that it writes, and has no result for that.
        if not (is_same and source in written):
            yield _storages([source, results[index] if len(results or ()) >= count else results])


def _telling_write(group: set[int], later: Sequence[Any], outer: set[int]) -> Any:
    """Returns a node that writes to part of `group` while another part is still read."""
    write, outdated = None, set[int]()
    for node in later:
        if node.target is not getitem and outdated & _storages(node.all_input_nodes):
            return write
        if written := group & _storages(private.written_by(node)):
            write, outdated = node, outdated | group - written
            if outdated & outer:
                return write
    return None
