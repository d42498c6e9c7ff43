"""A request to a worker: one call of an op's kernel, and the same call of its reference."""

from typing import Any, NamedTuple

import torch

from codegen.diagnostics.stacks import first_line
from codegen.evidence.probes import Probe
from codegen.observe import agreement, custom_ops, private, values
from codegen.observe.kernels.runner import Runner
from codegen.runtime._names import find_function


class Comparison(NamedTuple):
    """How a reference fared on one call. With neither field, it agrees."""

    difference: str = ""
    #: What it raised.
    error: str = ""


def compare(runner: Runner, request: tuple[str, Probe]) -> Comparison | None:
    """Compares results and arguments afterwards. Returns None if the kernel's own are unsteady."""
    name, probe = request
    try:
        wanted = _values_after(runner, probe, None)
        # A kernel may accept a call that is not valid, and leave some of a result unwritten.
        with custom_ops.filling_empty_tensors():
            if _difference(_values_after(runner, probe, None), wanted):
                return None
    except Exception:
        return None
    try:
        if not callable(function := find_function(name)):
            return Comparison(error=f"`{name}` is no function that can be imported")
        return Comparison(_difference(_values_after(runner, probe, function), wanted))
    except Exception as error:
        return Comparison(error=f"it raises {first_line(error)}")


def _values_after(runner: Runner, probe: Probe, function: Any) -> dict[str, list[Any]]:
    arguments = runner.arguments_for(probe)
    with torch.no_grad():
        results = runner.call_with(arguments, function)
    found = {f"result {at}": private.pytree.tree_leaves(value) for at, value in enumerate(results)}
    named = zip(runner.capture.schema.rule_names, arguments)
    return found | {f"`{name}` afterwards": list(values.tensors_in(v)) for name, v in named}


def _difference(found: dict[str, list[Any]], wanted: dict[str, list[Any]]) -> str:
    if found.keys() != wanted.keys():
        return "it has another number of results"
    for name, items in wanted.items():
        if len(found[name]) != len(items):
            return f"{name} has {len(found[name])} items, not {len(items)}"
        for reason in filter(None, map(agreement.mismatch, found[name], items)):
            return f"{name}: {reason}"
    return ""
