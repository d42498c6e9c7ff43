"""One call of a Python function, as the call of the op that it could become."""

import contextlib
import inspect
import os
import re
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from codegen.evidence.capture import Capture
from codegen.observe import private, values
from codegen.observe.capture import signatures
from codegen.observe.capture.attributes import attributes_of
from codegen.observe.capture.held import Held, Live
from codegen.observe.capture.signatures import Parameter, Unrepresentable, is_array
from codegen.observe.capture.visits import FunctionCall
from codegen.runtime._arrays import as_tensor
from codegen.runtime._methods import Attributes, Boundary
from codegen.runtime._routing import boundary_of


class WrapOptions(NamedTuple):
    """What an entry's `wrap` must say of a function, besides its name."""

    attributes: tuple[tuple[str, str], ...] | None
    live: tuple[str, ...]
    arrays: tuple[str, ...]


class OpCall(NamedTuple):
    """A call of a function, as a call of its op.

    `given` and `before` have one value per parameter: as it is now, and as it was.
    """

    parameters: list[Parameter]
    given: list[Any]
    before: list[Any]
    returned: Any
    form: WrapOptions


def as_op_call(visit: FunctionCall, returned: Any, held: Held) -> OpCall:
    """Converts a finished visit into a call of the op that its function could become.

    Arrays become tensors, and objects that the model holds become Live. Raises Unrepresentable.
    """
    count, skipped = len(visit.args), int(inspect.ismethod(visit.function))
    copies = visit.before or values.copy_of([*visit.args, *visit.kwargs.values()])
    kinds, read = _attributes(visit) if skipped else (None, {})
    parameters = signatures.parameters_of(visit.function, count - skipped, read)
    given = signatures.bound(parameters, [*read.values(), *visit.args[skipped:]], visit.kwargs)
    named = dict(zip(visit.kwargs, copies[count:]))
    before = signatures.bound(parameters, [*read.values(), *copies[skipped:count]], named)
    live, arrays = [], []
    for at, (parameter, value) in enumerate(zip(parameters, given)):
        is_instance = bool(skipped) and value is visit.args[0]
        if is_array(value):
            given[at], before[at] = as_tensor(value), as_tensor(before[at])
            arrays.append(parameter.name)
        elif (
            _is_foreign(value) and id(value) in held.objects and (is_instance or not _trains(value))
        ):
            given[at] = before[at] = Live(value)
            live.append(parameter.name)
    results = list(returned) if type(returned) is tuple else [returned]
    if positions := [at for at, result in enumerate(results) if is_array(result)]:
        results = [as_tensor(r) if at in positions else r for at, r in enumerate(results)]
        returned = tuple(results) if type(returned) is tuple else results[0]
        arrays += (f"result{at}" for at in positions)
    return OpCall(
        parameters, given, before, returned, WrapOptions(kinds, tuple(live), tuple(arrays))
    )


def _attributes(visit: FunctionCall) -> tuple[tuple[tuple[str, str], ...], dict[str, Any]]:
    """Returns the kinds of a method's attributes, and the values of those that are arguments."""
    instance, now = visit.args[0], private.attributes(visit.args[0])
    if changed := [n for n, value in now.items() if visit.attributes.get(n, visit) is not value]:
        raise Unrepresentable(f"it sets `self.{changed[0]}`, which a trace would not see")
    kinds = attributes_of(instance, visit.function.__name__)
    paths = (path for path, kind in kinds.items() if kind in ("argument", "array"))
    read = Attributes(type(instance), kinds).read(instance)
    if read is None:
        raise Unrepresentable("one of its attributes cannot be found by its name")
    return tuple((path, importable(kind)) for path, kind in kinds.items()), dict(zip(paths, read))


def _is_foreign(value: Any) -> bool:
    """Returns whether `value` has no schema type and holds no tensor."""
    leaves: Sequence[Any] = ()
    with contextlib.suppress(RecursionError):
        leaves = private.pytree.tree_leaves(value)
    return not (value is None or signatures.is_representable(value) or values.tensors_in(leaves))


def _trains(value: Any) -> bool:
    """Returns whether it has a parameter, whose gradient would not reach a trace."""
    parameters = value.parameters() if isinstance(value, torch.nn.Module) else ()
    return torch.is_grad_enabled() and any(each.requires_grad for each in parameters)


def boundary(capture: Capture) -> Boundary:
    """Returns the Boundary that turns calls of a captured function into calls of its op."""
    names = [argument.name for argument in capture.schema.arguments]
    kinds = None if capture.attributes is None else dict(capture.attributes)
    return boundary_of(capture.key, names, kinds, capture.live, capture.arrays)


def importable(name: str) -> str:
    """Returns a dotted name with `__main__` replaced by the script's module name."""
    script = getattr(sys.modules["__main__"], "__file__", None)
    stem = os.path.splitext(os.path.basename(script))[0] if script else "__main__"
    return re.sub(r"^__main__\b", stem if stem.isidentifier() else "__main__", name)


def op_name(function: str) -> str:
    """Returns the name of the op for a function: `package.module.f` gives `package::f.module`.

    No real op has such an overload.
    """
    package, *modules, name = (part.strip("_") or "x" for part in importable(function).split("."))
    overload = "_".join(modules)
    name = f"{name}_" if name == "lambda" else name
    taken = not overload and private.find_op(f"{package}::{name}") is not None
    return f"{package}::{name}" + (f".{overload or 'python'}" if overload or taken else "")
