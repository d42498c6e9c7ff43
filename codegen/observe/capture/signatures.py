"""A schema for a Python or pybind function, from its signature and the calls that were seen."""

import ast
import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from codegen.observe.capture.held import Live
from codegen.runtime._methods import SELF
from codegen.spec.dtypes import DTYPES
from codegen.spec.schema import Argument, Default, Schema, SchemaType

Parameter = inspect.Parameter

_KINDS: Mapping[type, str] = {
    **{bool: "bool", int: "SymInt", float: "float", str: "str"},
    **{torch.Tensor: "Tensor", torch.dtype: "ScalarType", torch.device: "Device", Live: "str"},
}
_ANNOTATED = {"Tensor": "Tensor", "dtype": "ScalarType", "bool": "bool", "float": "float"}
_ANNOTATED |= {"Float": "float", "int": "SymInt", "Int": "SymInt", "str": "str"}


class Unrepresentable(Exception):
    """A function cannot be an op.

    The message names the argument or result that no schema can hold.
    """


def parameters_of(
    function: Callable[..., Any], count: int, attributes: Iterable[str] = ()
) -> list[Parameter]:
    """Returns the parameters of the op for a function.

    A method's `attributes` come first. Any `*args` is expanded to make `count` positional ones.
    """
    if isinstance(function, type):
        forward = list(inspect.signature(function.forward).parameters.values())  # type: ignore[attr-defined]
        has_context = function.setup_context is torch.autograd.Function.setup_context  # type: ignore[attr-defined]
        names_context = has_context and forward[0].kind is not Parameter.VAR_POSITIONAL
        found = forward[1:] if names_context else forward
    elif inspect.isbuiltin(function):
        found = _from_docstring(function.__doc__ or "")
    else:
        found = list(inspect.signature(function).parameters.values())
    result: list[Parameter] = []
    for parameter in found:
        if parameter.kind is Parameter.VAR_POSITIONAL:
            extra = range(len(result), count)
            result += [Parameter(f"arg{i}", Parameter.POSITIONAL_OR_KEYWORD) for i in extra]
        elif parameter.kind is not Parameter.VAR_KEYWORD:
            result.append(parameter)
    names = (path if path == SELF else f"self_{path.replace('.', '_')}" for path in attributes)
    return [*(Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in names), *result]


def _from_docstring(text: str) -> list[Parameter]:
    """Parses pybind's signature, as in `name(x: torch.Tensor, k: int = 2) -> torch.Tensor`."""
    if "Overloaded function." in text:
        return [Parameter("args", Parameter.VAR_POSITIONAL)]
    line = text.partition("\n")[0].rpartition(") ->")[0].partition("(")[2]
    found, kind = [], Parameter.POSITIONAL_OR_KEYWORD
    for part in filter(None, re.split(r", (?=\*|/|\w+: )", line)):
        name, _, rest = part.partition(": ")
        annotation, _, default = rest.partition(" = ")
        if name.isidentifier():
            found.append(Parameter(name, kind, annotation=annotation, default=_literal(default)))
        elif name.startswith("*") and not name.startswith("**"):
            found += [Parameter("args", Parameter.VAR_POSITIONAL)] if name != "*" else []
            kind = Parameter.KEYWORD_ONLY  # type: ignore[assignment]
    return found


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return Parameter.empty


def bound(
    parameters: Sequence[Parameter], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[Any]:
    """Returns one value per parameter, defaults included. Raises Unrepresentable."""
    unknown = kwargs.keys() - {parameter.name for parameter in parameters}
    if unknown:
        raise Unrepresentable(f"it takes `{min(unknown)}` through `**`")
    return [*args, *(kwargs.get(p.name, p.default) for p in parameters[len(args) :])]


def derive(
    name: str, parameters: Sequence[Parameter], calls: Sequence[tuple[Sequence[Any], Any]]
) -> Schema:
    """Returns a schema that fits all of `calls`. Raises Unrepresentable.

    `name` is `namespace::op`. Each call is its arguments, one per parameter, and its result.
    """
    arguments = []
    for position, parameter in enumerate(parameters):
        has_default = parameter.default is not Parameter.empty
        seen = [values[position] for values, _ in calls]
        seen += [parameter.default] if has_default else []
        type = _type_of(seen, f"the argument `{parameter.name}`", str(parameter.annotation))
        default = _default(parameter.default, type) if has_default else None
        keyword_only = parameter.kind is Parameter.KEYWORD_ONLY
        arguments.append(
            Argument(parameter.name, type, (), None, has_default, default, keyword_only)
        )
    results = [result for _, result in calls]
    if all(result is None for result in results):
        columns = []
    elif all(isinstance(r, tuple) and len(r) == len(results[0]) > 1 for r in results):
        columns = [list(column) for column in zip(*results)]
    else:
        columns = [results]
    returns = (Argument("", _type_of(seen, f"result {i}", "")) for i, seen in enumerate(columns))
    namespace, _, rest = name.partition("::")
    base, _, overload = rest.partition(".")
    return Schema(namespace, base, overload, tuple(arguments), tuple(returns))


def is_array(value: Any) -> bool:
    """Returns whether it is a NumPy array that a tensor can hold, or a list of such."""
    items = value if isinstance(value, list) and value else [value]
    return all(type(item) is np.ndarray and item.dtype.name in DTYPES for item in items)


def is_representable(value: Any) -> bool:
    """Returns whether a schema has a type for it."""
    items = value if isinstance(value, (list, tuple)) else [value]
    return any(all(isinstance(item, kind) for item in items) for kind in _KINDS)


def _class_name(value: Any) -> str:
    """Describes a value's class with its package: another library may have a Tensor too."""
    package = type(value).__module__.partition(".")[0]
    return f"of the class {package}.{type(value).__name__}".replace("builtins.", "")


def _type_of(seen: Sequence[Any], what: str, annotation: str) -> SchemaType:
    """Returns the schema type that holds all `seen` values. `what` names them in an error."""
    present = [value for value in seen if value is not None]
    if len(present) < len(seen):
        return SchemaType("optional", (_type_of(present, what, annotation),))
    is_list = bool(re.search(r"(?i)list|sequence|tuple", annotation))
    if all(isinstance(value, (list, tuple)) for value in present) and (present or is_list):
        items = [item for value in present for item in value]
        return SchemaType(
            "list", (_type_of(items, what, re.sub(r"(?i)list|sequence|tuple", "", annotation)),)
        )
    hinted = next((kind for word, kind in _ANNOTATED.items() if word in annotation), "Tensor")
    kinds = {
        next((k for t, k in _KINDS.items() if isinstance(v, t)), _class_name(v)) for v in present
    }
    if "float" in (*kinds, hinted) and kinds <= {"SymInt", "float"}:
        return SchemaType("float")
    if len(kinds) > 1 or not kinds <= set(_KINDS.values()):
        raise Unrepresentable(
            f"{what} is {' or '.join(sorted(kinds)).replace('SymInt', 'int')}, which no schema can hold"
        )
    return SchemaType(kinds.pop() if kinds else hinted)


def _default(value: Any, type: SchemaType) -> Default:
    if isinstance(value, (list, tuple)):
        return tuple(_default(item, type) for item in value)
    if isinstance(value, torch.dtype):
        return DTYPES[str(value).removeprefix("torch.")].code
    if isinstance(value, torch.Tensor) or value in (float("inf"), -float("inf")):
        raise Unrepresentable(f"a schema cannot have the default `{value}`")
    if isinstance(value, torch.device):
        return str(value)
    result: Default = float(value) if type.base == "float" and value is not None else value
    return result
