"""The built-ins that each back end implements for itself."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from codegen.spec import dtypes, metadata
from codegen.spec.builtin import Builtin, Precedence
from codegen.spec.dtypes import DTYPES
from codegen.spec.problem import Refusal

MAX_ITEMS = 1_000_000

_OPTIONS = "*, dtype: dtype? = None, device: device? = None"
_FORMAT = "memory_format: memory_format? = None"


def _infix(
    symbol: str, types: str, evaluate: Callable[..., Any], precedence: Precedence, cpp: str = ""
) -> Builtin:
    operand, _, result = types.partition(" -> ")
    signature, text = f"{symbol}(a: {operand}, b: {operand}) -> {result}", f"{{0}} {symbol} {{1}}"
    return Builtin(signature, "", evaluate, text, cpp=cpp or text, precedence=precedence)


def _operators() -> Iterator[Builtin]:
    for t in ("int", "float"):
        yield _infix("+", f"{t} -> {t}", operator.add, Precedence.SUM)
        yield _infix("-", f"{t} -> {t}", operator.sub, Precedence.SUM)
        yield _infix("*", f"{t} -> {t}", operator.mul, Precedence.PRODUCT)
        yield Builtin(
            f"neg(a: {t}) -> {t}", "", operator.neg, "-{0}", cpp="-{0}", precedence=Precedence.UNARY
        )
        for symbol, name in zip(("==", "!=", "<", "<=", ">", ">="), "eq ne lt le gt ge".split()):
            yield _infix(symbol, f"{t} -> bool", getattr(operator, name), Precedence.COMPARISON)
    yield _infix("//", "int -> int", operator.floordiv, Precedence.PRODUCT, "floor_div")
    yield _infix("%", "int -> int", operator.mod, Precedence.PRODUCT)
    yield _infix("/", "float -> float", operator.truediv, Precedence.PRODUCT)
    for t in ("dtype", "str", "device", "memory_format"):
        yield _infix("==", f"{t} -> bool", operator.eq, Precedence.COMPARISON)
        yield _infix("!=", f"{t} -> bool", operator.ne, Precedence.COMPARISON)


def _power(base: int, exponent: int) -> int:
    if exponent < 0 or (abs(base) > 1 and exponent * math.log2(abs(base)) >= 63):
        raise Refusal(f"{base} ** {exponent} is not a 64-bit integer")
    return int(base**exponent)


def _bounded(count: int) -> int:
    if count > MAX_ITEMS:
        raise Refusal(f"a list of {count} items is too long")
    return count


def _range(*bounds: int) -> tuple[int, ...]:
    return tuple(range(*bounds)[: _bounded(len(range(*bounds)))])


def _broadcast(shapes: Sequence[Sequence[int]]) -> tuple[int, ...]:
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for back, size in enumerate(reversed(shape), 1):
            if size < 0 or (size != 1 and result[-back] not in (1, size)):
                raise Refusal(f"the shapes {list(shapes)} do not broadcast")
            result[-back] = result[-back] if size == 1 else size
    return tuple(result)


def _extreme(name: str, choose: Callable[..., Any]) -> Iterator[Builtin]:
    for t in ("int", "float"):
        yield Builtin(f"{name}(a: {t}, b: {t}) -> {t}", "", choose, symbolic=f"sym_{name}")
    yield Builtin(
        f"{name}(values: int[], *, default: int? = None) -> int",
        "Of a list, or of the arguments. It does not guard on a symbolic size.",
        lambda values, default: choose(values) if values or default is None else default,
        symbolic=f"{name}_of",
        cpp=f"{name}_of",
        spread=True,
    )


# fmt: off
PRIMITIVES = (
    *_operators(),
    Builtin("**(a: int, b: int) -> int", "", _power, "power", cpp="power"),
    Builtin("==(a: T, b: T) -> bool", "", operator.eq, "equal", cpp="equal"),
    Builtin("in(a: T, b: T[]) -> bool", "", lambda a, b: a in b, "{0} in {1}", "one_of", "one_of",
            Precedence.COMPARISON),
    Builtin("not(a: bool) -> bool", "", operator.not_, "not {0}", "sym_not", "!{0}",
            Precedence.NOT),
    Builtin("is(a: T?) -> bool!", "", lambda a: a is None, "{0} is None", cpp="is_none",
            precedence=Precedence.COMPARISON),
    Builtin("is not(a: T?) -> bool!", "", lambda a: a is not None, "{0} is not None",
            cpp="{0}.has_value()", precedence=Precedence.COMPARISON),
    Builtin("to value(a: T?) -> T", "", lambda a: a, "{0}", cpp="{0}.value()", view=True),
    Builtin("to optional(a: T) -> T?", "", lambda a: a, "{0}", cpp="some", view=True),
    Builtin("to float(a: int) -> float", "", float, "float", "sym_float", "to_float"),
    Builtin("[](a: T[], index: int) -> T", "", operator.getitem, "{0}[{1}]", cpp="item", view=True),
    Builtin("[:](a: T[], start: int?, stop: int?, step: int?) -> T[]", "",
            lambda a, *bounds: a[slice(*bounds)], "{0}[{1}:{2}:{3}]", cpp="slice", view=True),
    Builtin("*(a: T[], count: int) -> T[]", "", lambda a, n: a * min(n, _bounded(n * len(a))),
            "repeat", cpp="repeat", view=True),
    Builtin("to flat(a: T[][]) -> T[]", "", lambda a: sum(a, ()), "flatten", cpp="flatten",
            view=True),

    Builtin("len(values: T[]) -> int!", "The length of a list.", len),
    Builtin("range(stop: int) -> int[]!", "As in Python. It specialises a symbolic bound.", _range),
    Builtin("range(start: int, stop: int) -> int[]!", "", _range),
    Builtin("range(start: int, stop: int, step: int) -> int[]!", "", _range),
    Builtin("reversed(values: T[]) -> T[]", "As in Python.", lambda a: a[::-1], "{0}[::-1]",
            view=True),
    Builtin("sorted(values: int[]) -> int[]", "As in Python.", lambda a: tuple(sorted(a))),
    Builtin("sum(values: int[], start: int = 0) -> int", "As in Python.", sum),
    Builtin("prod(values: int[]) -> int", "The product; also `math.prod`.", math.prod, "math.prod"),
    Builtin("all(values: bool[]) -> bool", "As in Python, but every item is computed.", all,
            symbolic="all_of", cpp="all_of"),
    Builtin("any(values: bool[]) -> bool", "As in Python, but every item is computed.", any,
            symbolic="any_of", cpp="any_of"),
    *_extreme("min", min),
    *_extreme("max", max),
    Builtin("int(a: int) -> int", "", int, "{0}", cpp="Int"),
    Builtin("int(a: float) -> int", "Rounds towards zero.", int, symbolic="sym_int", cpp="trunc"),
    Builtin("float(a: float) -> float", "An int as a float.", float, "{0}", cpp="Float"),
    Builtin("bool(a: bool) -> bool", "", bool, "{0}", cpp="Bool"),
    Builtin("math.floor(a: float) -> int", "Rounds down.", math.floor),
    Builtin("math.ceil(a: float) -> int", "Rounds up.", math.ceil),
    Builtin(".bit_length(self: int) -> int!", "As in Python. It guards on a range of the size.",
            int.bit_length, symbolic="bit_length", cpp="bit_length"),
    Builtin("dynamic(min: int = 0, max: int? = None) -> SymInt",
            "A size that depends on the data. Both bounds are inclusive.", cpp="call.dynamic"),

    Builtin("@shape(self: Tensor) -> SymInt[]", "The sizes.", operator.attrgetter("shape")),
    Builtin(".size(self: Tensor) -> SymInt[]", "", operator.attrgetter("shape"), cpp="{0}.shape()"),
    Builtin(".size(self: Tensor, dim: int) -> SymInt", "One size.", lambda t, d: t.shape[d]),
    Builtin(".stride(self: Tensor) -> SymInt[]", "The strides.", operator.attrgetter("strides")),
    Builtin(".stride(self: Tensor, dim: int) -> SymInt", "One stride.", lambda t, d: t.strides[d]),
    Builtin("@ndim(self: Tensor) -> int!", "The rank; also `x.dim()`.", lambda t: len(t.shape)),
    Builtin(".dim(self: Tensor) -> int!", "", lambda t: len(t.shape), cpp="{0}.ndim()"),
    Builtin(".numel(self: Tensor) -> SymInt", "The number of elements.", lambda t: t.numel),
    Builtin(".numel(self: int[]) -> int", "", math.prod, "math.prod", cpp="prod"),
    Builtin("@dtype(self: Tensor) -> dtype", "The dtype.", operator.attrgetter("dtype")),
    Builtin("@device(self: Tensor) -> device", "The device.", operator.attrgetter("device")),
    Builtin("@type(self: device) -> str", "Such as `\"cuda\"`.", lambda d: d.partition(":")[0],
            cpp="device_type"),
    Builtin("torch.device(name: device) -> device", "A device; a string will do too.", str, "{0}",
            cpp="{0}"),
    Builtin(".is_contiguous(self: Tensor, *, memory_format: memory_format = 'contiguous_format')"
            " -> bool!", "As in torch.", metadata.TensorMeta.is_contiguous),
    Builtin(".dim_order(self: Tensor) -> int[]!",
            "The dims from the outermost in memory: the order that a pointwise op keeps.",
            metadata.TensorMeta.dim_order, "dim_order", cpp="dim_order"),
    Builtin("shared_order(tensors: Tensor[]) -> int[]!",
            "The `dim_order` of the result of a pointwise op on these tensors.",
            lambda ts: metadata.pointwise_order(_broadcast([t.shape for t in ts]), ts)),

    Builtin("@itemsize(self: dtype) -> int!", "Bytes per element.", lambda d: DTYPES[d].itemsize,
            cpp="itemsize"),
    Builtin("@is_floating_point(self: dtype) -> bool!", "As in torch.",
            lambda d: DTYPES[d].category == dtypes.FLOATING, cpp="is_floating"),
    Builtin("@is_complex(self: dtype) -> bool!", "As in torch.",
            lambda d: DTYPES[d].category == dtypes.COMPLEX, cpp="is_complex_type"),
    Builtin(".to_real(self: dtype) -> dtype", "The type of a complex dtype's parts.",
            dtypes.to_real, cpp="to_real"),
    Builtin(".to_complex(self: dtype) -> dtype", "The complex dtype with such parts.",
            dtypes.to_complex, cpp="to_complex"),
    Builtin("torch.promote_types(a: dtype, b: dtype) -> dtype", "As in torch.", dtypes.promote),
    Builtin("torch.get_default_dtype() -> dtype", "As in torch.", lambda: "float32",
            cpp="default_dtype"),
    Builtin("torch.broadcast_shapes(shapes: int[][]) -> int[]", "As in torch.", _broadcast,
            "broadcast_shapes", spread=True),

    Builtin(f".new_empty(self: Tensor, size: int[], {_OPTIONS}) -> Tensor",
            "A contiguous result, by default of this tensor's dtype and device.",
            lambda t, size, dtype, to: metadata.empty(size, dtype or t.dtype, to or t.device),
            spread=True),
    Builtin(f".new_empty_strided(self: Tensor, size: int[], stride: int[], {_OPTIONS}) -> Tensor",
            "A result with these strides.",
            lambda t, size, stride, dtype, to:
                metadata.strided(size, stride, dtype or t.dtype, to or t.device)),
    Builtin(f"torch.empty_like(input: Tensor, {_OPTIONS}, {_FORMAT}) -> Tensor",
            "A result with the input's sizes and, by default, its order in memory.",
            metadata.empty_like),
    Builtin(f"torch.empty(size: int[], {_OPTIONS}, {_FORMAT}) -> Tensor",
            "A result that is on the CPU unless `device` is given.", metadata.empty, spread=True),
    Builtin(f"torch.empty_strided(size: int[], stride: int[], {_OPTIONS}) -> Tensor",
            "The same, with strides.",
            lambda size, stride, dtype, to:
                metadata.strided(size, stride, dtype or "float32", to or "cpu")),
    Builtin(".as_strided(self: Tensor, size: int[], stride: int[]) -> Tensor", "A view.",
            lambda t, size, stride: metadata.strided(size, stride, t.dtype, t.device), view=True),
)
# fmt: on
