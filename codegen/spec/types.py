"""The types of the rule language."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from codegen.spec.schema import SchemaType


class Type(NamedTuple):
    """`kind` is a base type, or `list` or `optional` of `item`.

    A `symbolic` value may be a SymInt, SymFloat or SymBool, so code must not branch on it.
    `aliases` names the arguments that a tensor may be, or be a view of; "" is a new tensor.
    It is a tuple because checking a spec is mostly comparing and hashing types.
    """

    kind: str
    item: Type | None = None
    symbolic: bool = False
    aliases: frozenset[str] = frozenset()

    @property
    def plain(self) -> Type:
        """The type alone, for comparing."""
        return Type(self.kind, self.item) if self.symbolic or self.aliases else self

    @property
    def inner(self) -> Type:
        """The type of a list's item, or of an optional's value."""
        assert self.item is not None
        return self.item.like(self)

    def like(self, *others: Type) -> Type:
        """This type, for a value that may come from any of `others`."""
        return _like(self, others)

    @property
    def base(self) -> str:
        """The kind under any lists and optionals."""
        return self.item.base if self.item else self.kind

    def __str__(self) -> str:
        return f"{self.item}{'[]' if self.kind == 'list' else '?'}" if self.item else self.kind


INT, FLOAT, BOOL, STR, NONE = map(Type, ("int", "float", "bool", "str", "None"))
DTYPE, DEVICE, MEMORY_FORMAT = map(Type, ("dtype", "device", "memory_format"))
#: The item of an empty list, which fits any type.
NOTHING = Type("nothing")

_SCHEMA_KINDS = {
    **{name: name for name in ("Tensor", "int", "float", "bool", "str")},
    **{"SymInt": "int", "SymBool": "bool", "Scalar": "float", "NoneType": "None"},
    **{"ScalarType": "dtype", "Device": "device", "MemoryFormat": "memory_format"},
}


@lru_cache(maxsize=4096)
def _like(type: Type, others: tuple[Type, ...]) -> Type:
    symbolic = any(other.symbolic for other in others) and type.base in ("int", "float", "bool")
    aliases = [other.aliases for other in others if type.base == "Tensor"]
    return Type(type.kind, type.item, symbolic, frozenset[str]().union(*aliases))


def list_of(item: Type) -> Type:
    """Returns the type of a list of `item`."""
    return Type("list", item.plain, item.symbolic, item.aliases)


def optional(item: Type) -> Type:
    """Returns the type that holds `item` or None."""
    if item.kind in ("optional", "None"):
        return item
    return Type("optional", item.plain, item.symbolic, item.aliases)


def settled(type: Type) -> Type:
    """The type of a value that nothing more is known about: an empty list holds ints."""
    if type.item is None:
        return INT if type == NOTHING else type
    return type._replace(item=settled(type.item))


@lru_cache(maxsize=4096)
def from_schema(type: SchemaType) -> Type:
    """Returns a schema type as a rule sees it. One such as a Generator is `opaque`."""
    if type.name in ("list", "optional"):
        return (list_of if type.name == "list" else optional)(from_schema(type.parts[0]))
    symbolic = type.name.startswith("Sym") or type.name == "Scalar"
    return Type(_SCHEMA_KINDS.get(type.name, "opaque"), symbolic=symbolic)


def parse_type(text: str) -> Type:
    """A type in a built-in's signature, such as `SymInt[]` or `dtype?`."""
    if text.endswith("[]"):
        return list_of(parse_type(text[:-2]))
    if text.endswith("?"):
        return optional(parse_type(text[:-1]))
    symbolic = text.startswith("Sym")
    return Type(text[3:].lower() if symbolic else text, symbolic=symbolic)


@lru_cache(maxsize=4096)
def join(a: Type, b: Type) -> Type | None:
    """The narrowest type that holds both, if there is one."""
    if a.plain == b.plain or b == NOTHING:
        return a.like(a, b)
    if a == NOTHING:
        return b
    if NONE in (a, b):
        return optional(b if a == NONE else a)
    if "optional" in (a.kind, b.kind):
        inner = join(*(t.inner if t.kind == "optional" else t for t in (a, b)))
        return inner and optional(inner)
    if a.kind == b.kind == "list":
        inner = join(a.inner, b.inner)
        return inner and list_of(inner)
    kinds = {a.kind, b.kind}
    if kinds <= {"bool", "int", "float"}:
        return (FLOAT if "float" in kinds else INT).like(a, b)
    return DEVICE if kinds == {"str", "device"} else None
