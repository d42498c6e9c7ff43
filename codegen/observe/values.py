"""Between torch's values and their metadata."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from codegen.evidence.probes import Opaque, Outcome, Status
from codegen.observe import private
from codegen.spec.dtypes import DTYPES, MEMORY_FORMATS
from codegen.spec.metadata import TensorMeta
from codegen.spec.schema import Argument, Schema, SchemaType

_DTYPE_NAMES = {getattr(torch, name): name for name in DTYPES if hasattr(torch, name)}
_DTYPE_CODES = {dtype.code: name for name, dtype in DTYPES.items()}


def tensors_in(values: Any) -> list[torch.Tensor]:
    if isinstance(values, (list, tuple)):
        return [tensor for value in values for tensor in tensors_in(value)]
    return [values] if isinstance(values, torch.Tensor) else []


def is_plain(tensor: torch.Tensor) -> bool:
    return tensor.layout is torch.strided and tensor.dtype in _DTYPE_NAMES and not tensor.is_nested


def describe(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        if not is_plain(value):
            return Opaque(f"{value.layout} {value.dtype} tensor")
        device = "cpu" if value.is_cpu else str(value.device)
        return TensorMeta(tuple(value.shape), value.stride(), _DTYPE_NAMES[value.dtype], device)
    if isinstance(value, (list, tuple)):
        return tuple([describe(item) for item in value])
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, (torch.dtype, torch.memory_format, torch.device)):
        return str(value).removeprefix("torch.")
    return Opaque(type(value).__name__)


def bind(schema: Schema, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
    """One value per argument, defaults included, each of the type that a kernel would get."""
    given = (
        args[at] if at < len(args) else kwargs.get(argument.name, argument.default)
        for at, argument in enumerate(schema.arguments)
    )
    return tuple(_coerced(v, a.type, a.length) for v, a in zip(given, schema.arguments))


def _coerced(value: Any, type: SchemaType, length: int | None) -> Any:
    if value is None or type.name == "optional":
        return None if value is None else _coerced(value, type.parts[0], length)
    if type.name == "list":
        items = [value] * length if length and isinstance(value, (int, float)) else value
        return [_coerced(item, type.parts[0], None) for item in items]
    if isinstance(value, (torch.SymInt, torch.SymFloat, torch.SymBool)):
        return value
    match type.name:
        case "int" | "SymInt":
            return _code_of(value) if isinstance(value, torch.dtype) else operator.index(value) + 0
        case "float":
            return float(value)
        case "bool" | "SymBool":
            return bool(value)
        case "ScalarType" if isinstance(value, int):
            return getattr(torch, _DTYPE_CODES[value])
        case "MemoryFormat" if isinstance(value, int):
            return getattr(torch, list(MEMORY_FORMATS)[value])
        case "Device":
            return torch.device(value)
        case "Scalar" if isinstance(value, torch.Tensor):
            return value.item()
    return value


def _code_of(dtype: torch.dtype) -> int:
    return DTYPES[_DTYPE_NAMES[dtype]].code


def split(schema: Schema, values: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
    """The reverse of `bind`."""
    pairs = list(zip(schema.arguments, values))
    return [v for a, v in pairs if not a.keyword_only], {
        a.name: v for a, v in pairs if a.keyword_only
    }


def results_of(schema: Schema, returned: Any) -> list[Any]:
    """One value per result. Anything of another shape is kept, for a comparison to find."""
    if len(schema.returns) != 1 and isinstance(returned, (tuple, list)):
        return list(returned)
    return [returned] if schema.returns or returned is not None else []


def constant(value: Any, argument: Argument, observed: Any) -> Any:
    """The torch value for metadata that is not a tensor."""
    if isinstance(value, Opaque):
        return torch.strided if observed is None and argument.type.base == "Layout" else observed
    if isinstance(value, str) and argument.type.base != "str":
        return torch.device(value) if argument.type.base == "Device" else getattr(torch, value)
    return value


def copy_of(value: Any) -> Any:
    """A copy with the same strides, which nothing that a kernel does to it reaches back from."""
    if isinstance(value, (list, tuple)):
        return [copy_of(item) for item in value]
    if not isinstance(value, torch.Tensor):
        return value
    if not is_plain(value):
        return value.detach().clone()
    with torch.inference_mode(False):
        raw = bytes_of(value).clone()
        return raw.view(value.dtype).as_strided(value.shape, value.stride())


def bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    """The memory that `tensor` spans. Many operations fail on fp8, fp4 and int4; none on bytes."""
    span = 1 + sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride()))
    size = tensor.element_size()
    raw = torch.empty(0, dtype=torch.uint8, device=tensor.device)
    storage: Any = tensor.untyped_storage()
    offset = int(tensor.storage_offset()) * size
    return raw.set_(storage, offset, (span * size if tensor.numel() else 0,), (1,))


def changed(before: Sequence[Any], after: Sequence[Any]) -> tuple[int, ...]:
    """The positions of the arguments whose tensors differ."""

    def same(a: torch.Tensor, b: torch.Tensor) -> bool:
        return not is_plain(a) or (a.shape == b.shape and torch.equal(bytes_of(a), bytes_of(b)))

    pairs = enumerate(zip(before, after))
    return tuple(i for i, (a, b) in pairs if not all(map(same, tensors_in(a), tensors_in(b))))


def aliases(arguments: Sequence[Any], results: Sequence[Any]) -> tuple[tuple[int, int, bool], ...]:
    owners: dict[int, tuple[int, torch.Tensor]] = {}
    for position, value in enumerate(arguments):
        owners |= {private.storage_of(t): (position, t) for t in tensors_in(value) if is_plain(t)}
    found = []
    for index, value in enumerate(results):
        for tensor in filter(is_plain, tensors_in(value)):
            position, other = owners.setdefault(private.storage_of(tensor), (-1, tensor))
            if other is not tensor or position >= 0:
                same = other is tensor or (
                    tensor.dtype == other.dtype
                    and not private.is_traced(tensor)
                    and tensor.is_set_to(other)
                )
                found.append((index, position, same))
    return tuple(found)


def outcome_of(arguments: Sequence[Any], results: Sequence[Any], copies_aliases: bool) -> Outcome:
    """With `copies_aliases`, the results are described as a twin would return them."""
    found = aliases(arguments, results)
    if copies_aliases:
        seen = {private.storage_of(t) for t in tensors_in(arguments) if is_plain(t)}

        def fresh(tensor: torch.Tensor) -> torch.Tensor:
            if is_plain(tensor) and (private.storage_of(tensor) in seen or tensor.storage_offset()):
                return torch.empty_like(tensor)
            seen.add(private.storage_of(tensor) if is_plain(tensor) else 0)
            return tensor

        results = private.pytree.tree_map_only(torch.Tensor, fresh, list(results))
    return Outcome(Status.RETURNED, describe(results), aliases=found)
