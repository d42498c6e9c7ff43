"""Converts between torch's values and their metadata, and finds writes and aliases."""

import ctypes
import operator
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from codegen.evidence.capture import Data
from codegen.evidence.probes import Opaque, Outcome, Status
from codegen.observe import private
from codegen.observe.capture import hazards
from codegen.spec.dtypes import DTYPES, MEMORY_FORMATS
from codegen.spec.metadata import TensorMeta
from codegen.spec.schema import Argument, Schema, SchemaType

_DTYPE_NAMES = {getattr(torch, name): name for name in DTYPES if hasattr(torch, name)}
_DTYPE_CODES = {dtype.code: name for name, dtype in DTYPES.items()}


def tensors_in(values: Any) -> list[torch.Tensor]:
    """Returns the tensors in a value, looking into lists and tuples."""
    if isinstance(values, (list, tuple)):
        return [tensor for value in values for tensor in tensors_in(value)]
    return [values] if isinstance(values, torch.Tensor) else []


def is_plain(tensor: torch.Tensor) -> bool:
    """Returns whether TensorMeta can describe it: strided, not nested, and of a known dtype."""
    return tensor.layout is torch.strided and tensor.dtype in _DTYPE_NAMES and not tensor.is_nested


def describe(value: Any, number: Callable[[Any], Any] | None = None) -> Any:
    """Returns a value's metadata. `number`, if given, converts each size and symbolic number."""
    if isinstance(value, Data):
        return value.meta
    if isinstance(value, torch.Tensor):
        if not is_plain(value):
            return Opaque(f"{value.layout} {value.dtype} tensor")
        shape, strides = tuple(value.shape), value.stride()
        if number:
            shape, strides = tuple(map(number, shape)), tuple(map(number, strides))
        device = "cpu" if value.is_cpu else str(value.device)
        return TensorMeta(shape, strides, _DTYPE_NAMES[value.dtype], device)
    if isinstance(value, (list, tuple)):
        return tuple([describe(item, number) for item in value])
    if value is None or type(value) in (bool, int, float, str):
        return value
    if number and isinstance(value, private.SYMBOLIC):
        return number(value)
    if isinstance(value, (torch.dtype, torch.memory_format, torch.device)):
        return str(value).removeprefix("torch.")
    return Opaque(type(value).__name__)


def bind(schema: Schema, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
    """Returns one value per argument, defaults included, of the types that a kernel gets."""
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
    if isinstance(value, private.SYMBOLIC):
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
    """Splits one value per argument into args and kwargs. It is the reverse of `bind`."""
    pairs = list(zip(schema.arguments, values))
    named = {argument.name: value for argument, value in pairs if argument.keyword_only}
    return [value for argument, value in pairs if not argument.keyword_only], named


def results_of(schema: Schema, returned: Any) -> list[Any]:
    """Returns one value per result. A wrong number of them is kept, for a comparison to find."""
    if len(schema.returns) != 1 and isinstance(returned, (tuple, list)):
        return list(returned)
    return [returned] if schema.returns or returned is not None else []


def constant(value: Any, argument: Argument, observed: Any) -> Any:
    """Returns the torch value for metadata that is not a tensor."""
    if isinstance(value, Opaque):
        is_default = observed is None and argument.type.base == "Layout"
        return torch.strided if is_default else thawed(observed)
    if isinstance(value, str) and argument.type.base != "str":
        return torch.device(value) if argument.type.base == "Device" else getattr(torch, value)
    return value


def _memory(tensor: torch.Tensor) -> Any:
    """Returns the bytes that a tensor spans, not copied if they are the CPU's."""
    size, steps = tensor.element_size(), zip(tensor.shape, tensor.stride())
    span = 1 + sum((n - 1) * step for n, step in steps) if tensor.numel() else 0
    storage = tensor.untyped_storage().cpu()  # type: ignore[no-untyped-call]
    view = (ctypes.c_char * (span * size)).from_address(
        storage.data_ptr() + int(tensor.storage_offset()) * size
    )
    vars(view)["storage"] = storage
    return view


def frozen(value: Any) -> Any:
    """Returns a copy of `value` with Data for each plain tensor.

    Data holds bytes, because many operations fail on fp8 and int4.
    """
    if isinstance(value, (list, tuple)):
        return [frozen(item) for item in value]
    if not isinstance(value, torch.Tensor):
        return value.copy() if type(value) is np.ndarray else value
    return (
        Data(describe(value), bytes(_memory(value))) if is_plain(value) else value.detach().clone()
    )


def checksums(arguments: Sequence[Any]) -> list[list[tuple[TensorMeta, int]]]:
    """Returns the metadata and a CRC of each argument's tensors, frozen or not, to show writes."""

    def of(value: Any) -> list[tuple[TensorMeta, int]]:
        if isinstance(value, Data):
            return [(value.meta, zlib.crc32(value.raw))]
        if isinstance(value, (list, tuple)):
            return [each for item in value for each in of(item)]
        is_tensor = isinstance(value, torch.Tensor) and is_plain(value)
        return [(describe(value), zlib.crc32(_memory(value)))] if is_tensor else []

    return list(map(of, arguments))


def are_equal(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Returns whether two tensors have the same bits. False if that cannot be seen."""
    is_readable = all(is_plain(t) and private.has_data(t) for t in (first, second))
    return is_readable and checksums([first]) == checksums([second])


def thawed(value: Any, device: str = "") -> Any:
    """Rebuilds the tensors of a `frozen` value, in new memory."""
    if not isinstance(value, Data):
        if isinstance(value, list):
            return [*map(thawed, value)]
        return value.clone() if isinstance(value, torch.Tensor) else value
    shape, strides, dtype, home = value.meta
    with torch.inference_mode(False):
        raw = torch.empty(len(value.raw), dtype=torch.uint8, device="cpu")
        ctypes.memmove(raw.data_ptr(), value.raw, len(value.raw))
        return raw.to(device or home).view(getattr(torch, dtype)).as_strided(shape, strides)


def copy_of(value: Any) -> Any:
    """Returns a copy of `value` whose tensors have the same strides and new memory."""
    return thawed(frozen(value))


def autocast(device: str, dtype: torch.dtype | None) -> Any:
    """Returns an autocast context for `device`, which is disabled if `dtype` is None."""
    if dtype not in (None, torch.float16, torch.bfloat16):
        raise ValueError("autocast takes only a half-precision dtype")
    return torch.autocast(torch.device(device).type, dtype, enabled=dtype is not None)


def gradients(results: Any, inputs: Sequence[torch.Tensor]) -> Sequence[torch.Tensor | None]:
    """Returns the gradient of `results` for each input; empty if no result needs one."""
    outputs = [tensor for tensor in tensors_in(results) if tensor.requires_grad]
    seeds = [cotangent(output) for output in outputs]
    return (
        torch.autograd.grad(outputs, inputs, seeds, allow_unused=True) if outputs and inputs else ()
    )


def cotangent(output: torch.Tensor) -> torch.Tensor:
    """Returns a fixed, uneven gradient for a result.

    With ones, all that precedes a softmax would get zeros.
    """
    if not (is_plain(output) and private.has_data(output)):
        return torch.ones_like(output)
    wave = torch.arange(output.numel(), dtype=torch.float32, device="cpu").mul(1.7).cos().add(0.25)
    return wave.view(output.shape).to(output.device, output.dtype)


def _lenders(arguments: Sequence[Any], results: Sequence[Any]) -> list[torch.Tensor]:
    tensors = tensors_in([*arguments, *results])
    return [t for t in tensors if is_plain(t) and not private.is_traced(t)]


def aliases(arguments: Sequence[Any], results: Sequence[Any]) -> tuple[tuple[int, int, bool], ...]:
    """Returns the results that share memory, in the form of `Outcome.aliases`."""
    owners: dict[int, tuple[int, torch.Tensor]] = {}
    for position, value in enumerate(arguments):
        owners |= {private.storage_of(t): (position, t) for t in tensors_in(value) if is_plain(t)}
    found, lenders = [], _lenders(arguments, results)
    for index, value in enumerate(results):
        for tensor in filter(is_plain, tensors_in(value)):
            is_taken = (storage := private.storage_of(tensor, lenders)) in owners
            position, other = owners.setdefault(storage, (-1, tensor))
            if is_taken:
                is_real = tensor.dtype == other.dtype and not private.is_traced(tensor)
                same = other is tensor or (is_real and tensor.is_set_to(other))
                found.append((index, position, same))
    return tuple(found)


def shifted(results: Sequence[Any]) -> tuple[int, ...]:
    """Returns the results that start inside their storage."""
    tensors = ((index, t) for index, value in enumerate(results) for t in tensors_in(value))
    starts = ((i, private.evaluated(t.storage_offset(), {})) for i, t in tensors if is_plain(t))
    return tuple(dict.fromkeys(index for index, start in starts if start))


def writes(before: Sequence[Any], after: Sequence[Any]) -> tuple[int, ...]:
    """Returns the positions of the arguments whose checksums differ from `before`."""
    return tuple(at for at, (old, new) in enumerate(zip(before, checksums(after))) if old != new)


def outcome_of(
    written: tuple[int, ...], after: Sequence[Any], results: list[Any], writable: Collection[int]
) -> Outcome:
    """Returns the outcome of a call that has returned `results`.

    `after` are the arguments after the call. `writable` are known to be written.
    """
    # A rule would hold an address as a constant.
    for index in hazards.addresses(describe(results)):
        results = [*results[:index], ctypes.c_void_p(), *results[index + 1 :]]
    outcome = Outcome(Status.ACCEPTED, describe(results), written=written)
    outcome = outcome._replace(aliases=aliases(after, results), shifted=shifted(results))
    if not outcome.aliases and not outcome.shifted:
        return outcome
    seen = {private.storage_of(t) for t in tensors_in(after) if is_plain(t)}
    lenders = _lenders(after, results)

    def fresh(tensor: torch.Tensor) -> Any:
        if is_plain(tensor):
            storage = private.storage_of(tensor, lenders)
            if storage in seen or tensor.storage_offset():
                return torch.empty_like(tensor)
            seen.add(storage)
        return tensor

    # A wrapper op returns an argument that it writes, and copies any other.
    same = (a for a in outcome.aliases if a[2] and a[1] in (*writable, *written))
    kept = {i for i, at, _ in same if torch.is_tensor(results[i]) and torch.is_tensor(after[at])}
    copies = [
        r if i in kept else private.pytree.tree_map_only(torch.Tensor, fresh, r)
        for i, r in enumerate(results)
    ]
    return outcome._replace(copies=describe(copies))
