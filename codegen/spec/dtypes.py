"""torch's dtypes, known without importing torch. A dtype is its name, such as `float32`."""

from collections.abc import Mapping
from dataclasses import dataclass

from codegen.spec.problem import Refusal

BOOLEAN, INTEGRAL, FLOATING, COMPLEX = range(4)


@dataclass(frozen=True)
class DType:
    """A dtype's name and number in `c10::ScalarType`, its size in bytes, and its category."""

    cpp: str
    code: int
    itemsize: int
    category: int


DTYPES: Mapping[str, DType] = {
    "bool": DType("Bool", 11, 1, BOOLEAN),
    "uint8": DType("Byte", 0, 1, INTEGRAL),
    "int8": DType("Char", 1, 1, INTEGRAL),
    "int16": DType("Short", 2, 2, INTEGRAL),
    "int32": DType("Int", 3, 4, INTEGRAL),
    "int64": DType("Long", 4, 8, INTEGRAL),
    "uint16": DType("UInt16", 27, 2, INTEGRAL),
    "uint32": DType("UInt32", 28, 4, INTEGRAL),
    "uint64": DType("UInt64", 29, 8, INTEGRAL),
    "uint4": DType("UInt4", 33, 1, INTEGRAL),
    "int4": DType("Int4", 40, 1, INTEGRAL),
    "float16": DType("Half", 5, 2, FLOATING),
    "bfloat16": DType("BFloat16", 15, 2, FLOATING),
    "float32": DType("Float", 6, 4, FLOATING),
    "float64": DType("Double", 7, 8, FLOATING),
    "float8_e5m2": DType("Float8_e5m2", 23, 1, FLOATING),
    "float8_e4m3fn": DType("Float8_e4m3fn", 24, 1, FLOATING),
    "float8_e5m2fnuz": DType("Float8_e5m2fnuz", 25, 1, FLOATING),
    "float8_e4m3fnuz": DType("Float8_e4m3fnuz", 26, 1, FLOATING),
    "float8_e8m0fnu": DType("Float8_e8m0fnu", 44, 1, FLOATING),
    "float4_e2m1fn_x2": DType("Float4_e2m1fn_x2", 45, 1, FLOATING),
    "complex32": DType("ComplexHalf", 8, 4, COMPLEX),
    "complex64": DType("ComplexFloat", 9, 8, COMPLEX),
    "complex128": DType("ComplexDouble", 10, 16, COMPLEX),
}
SYNONYMS = {
    **{"half": "float16", "float": "float32", "double": "float64"},
    **{"short": "int16", "int": "int32", "long": "int64"},
    **{"chalf": "complex32", "cfloat": "complex64", "cdouble": "complex128"},
}
#: In the order of torch's enum, with the C++ name of each.
MEMORY_FORMATS = {
    "contiguous_format": "Contiguous",
    "preserve_format": "Preserve",
    "channels_last": "ChannelsLast",
    "channels_last_3d": "ChannelsLast3d",
}

_COMPLEX_OF = {"float16": "complex32", "float32": "complex64", "float64": "complex128"}
_REAL_OF = {complex_: real for real, complex_ in _COMPLEX_OF.items()}
_PROMOTABLE = {"bool", "uint8", "int8", "int16", "int32", "int64", "bfloat16"}


def to_real(dtype: str) -> str:
    """Returns the dtype of a complex dtype's parts. Any other dtype is returned as it is."""
    return _REAL_OF.get(dtype, dtype)


def to_complex(dtype: str) -> str:
    """Returns the complex dtype for `dtype`, as torch does. Raises Refusal if it has none."""
    real = "float32" if dtype == "bfloat16" else to_real(dtype)
    if real not in _COMPLEX_OF:
        raise Refusal(f"{dtype} has no complex form")
    return _COMPLEX_OF[real]


def promote(a: str, b: str) -> str:
    """Returns what `torch.promote_types` does. Raises Refusal where that raises."""
    if a == b:
        return a
    low, high = sorted((a, b), key=lambda d: (DTYPES[d].category, DTYPES[d].itemsize))
    unsigned_into_float = low.startswith("uint") and high in (*_COMPLEX_OF, "bfloat16")
    if not ({a, b} <= {*_PROMOTABLE, *_COMPLEX_OF, *_REAL_OF} or unsigned_into_float):
        raise Refusal(f"torch does not promote {a} and {b}")
    if DTYPES[high].category == COMPLEX:
        return to_complex(promote(to_real(low), to_real(high)))
    # In these two pairs, neither dtype holds all values of the other.
    if {a, b} == {"int8", "uint8"}:
        return "int16"
    if {a, b} == {"bfloat16", "float16"}:
        return "float32"
    return high
