"""The uses of torch's private API that only ops whose calls must be kept need."""

import contextlib
import itertools
import traceback
from collections.abc import Iterator
from typing import Any

import torch

from ._torch import _mode, _private, _registered, find_op, keep_in_order, library


@contextlib.contextmanager
def without_token(name: str) -> Iterator[None]:
    """Suspends `keep_in_order`. The op's calls still count as side effects, and stay."""
    if hasattr(_registered(name), "effect"):
        _registered(name).effect.register(None)
    else:
        del _private("_higher_order_ops.effects.SIDE_EFFECTS")[find_op(name)]
    try:
        yield
    finally:
        keep_in_order(name)


def loads_void_effects() -> bool:
    """Whether this torch can run a loaded program in which an ordered op has no result."""
    return hasattr(_registered("aten::_print"), "effect")


@contextlib.contextmanager
def saving() -> Iterator[None]:
    """Makes a compiled checkpoint save what is traced here, and not recompute it."""
    nodes = _mode("PROXY").tracer.graph.nodes if _mode("PROXY") else []
    known = len(nodes)
    yield
    for node in itertools.islice(reversed(nodes), len(nodes) - known):
        if "recompute" in node.meta:
            node.meta["recompute"] = _private(
                "utils.checkpoint.CheckpointPolicy"
            ).MUST_SAVE


def always_save(op: Any) -> None:
    """Keeps `saving` in force for the op under a checkpoint's mode, which marks nodes last."""
    checkpoint = _private("utils.checkpoint._CachingTorchDispatchMode")

    def rule(mode: Any, _: Any, types: Any, args: Any, kwargs: Any) -> Any:
        with saving():
            return mode.__torch_dispatch__(op, types, args, kwargs)

    if "is_always_saved" not in vars(op):
        owner, op.is_always_saved = library(op.namespace), True
        torch.library.register_torch_dispatch(op, checkpoint, rule, lib=owner)


def in_subgraph() -> bool:
    """Whether this is a trace of the body of `cond`, a checkpoint or the like."""
    modules = (f.f_globals.get("__name__") for f, _ in traceback.walk_stack(None))
    return any(str(name).startswith("torch._higher_order_ops.") for name in modules)
