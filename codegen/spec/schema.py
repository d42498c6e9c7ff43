"""Operator schemas. `str` gives the form that torch prints."""

from __future__ import annotations

import keyword
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Union

Default = Union[None, bool, int, float, complex, str, tuple["Default", ...]]

_ESCAPES = dict(zip("\\'\"\a\b\f\n\r\t\v", (f"\\{c}" for c in "\\'\"abfnrtv")))
_GENERICS = ("Dict", "Future", "RRef", "Await", "Union")


@dataclass(frozen=True)
class SchemaType:
    """`name` is a base type, or `list`, `optional`, `tuple` or a generic over `parts`."""

    name: str
    parts: tuple[SchemaType, ...] = ()

    @property
    def base(self) -> str:
        """The type under any lists and optionals."""
        return self.parts[0].base if self.name in ("list", "optional") else self.name

    def with_base(self, name: str) -> SchemaType:
        """Returns the type with another base, under the same lists and optionals."""
        if self.name in ("list", "optional"):
            return SchemaType(self.name, (self.parts[0].with_base(name),))
        return SchemaType(name)

    def __str__(self) -> str:
        if self.name in ("list", "optional"):
            return f"{self.parts[0]}{'[]' if self.name == 'list' else '?'}"
        if self.name == "tuple" or self.name in _GENERICS:
            return f"{self.name.removeprefix('tuple')}({', '.join(map(str, self.parts))})"
        return self.name


@dataclass(frozen=True)
class Alias:
    """An annotation such as `(a!)`. On a list, `of_items` says that it precedes the `[]`."""

    before: tuple[str, ...]
    after: tuple[str, ...]
    writes: bool
    of_items: bool = False

    def __str__(self) -> str:
        after = f" -> {'|'.join(self.after)}" if set(self.after) != set(self.before) else ""
        return f"({'|'.join(self.before)}{'!' if self.writes else ''}{after})"


@dataclass(frozen=True)
class Argument:
    """An argument or a result."""

    name: str
    type: SchemaType
    aliases: tuple[Alias, ...] = ()
    length: int | None = None
    has_default: bool = False
    default: Default = None
    keyword_only: bool = False

    @property
    def is_written(self) -> bool:
        """Whether its alias annotation declares a write, as `Tensor(a!)` does."""
        return any(alias.writes for alias in self.aliases)

    def __str__(self) -> str:
        return self._declaration + (f"={self._default_text()}" if self.has_default else "")

    @property
    def definition(self) -> str:
        """The argument in a form that torch parses. It cannot parse all that it prints."""
        text = self._declaration
        if self.aliases:
            text = re.sub(r"\(\$[0-9]+! -> \)", "!", text)
            text = re.sub(r"\?(!|\([^()]*\))\[", r"\1?[", text)
        if not self.has_default:
            return text
        if isinstance(self.default, complex):
            return f"{text}={self.default.imag!r}j"
        if isinstance(self.default, tuple) and self.type.base == "complex":
            items = (f"{item.imag!r}j" for item in self.default if isinstance(item, complex))
            return f"{text}=[{', '.join(items)}]"
        if isinstance(self.default, str):
            # torch prints a carriage return as an escape that it does not read.
            escaped = re.sub(r"\\.", lambda m: m[0].replace("r", "015"), _value_text(self.default))
            return f"{text}={escaped}"
        is_sized = isinstance(self.default, tuple) and self.length == len(self.default)
        return f"{text}={self._default_text() if is_sized else _value_text(self.default)}"

    @property
    def _declaration(self) -> str:
        optional = self.type.name == "optional"
        inner = self.type.parts[0] if optional else self.type
        text = str(inner)
        if inner.name == "list":
            text = str(inner.parts[0]) + "".join(str(a) for a in self.aliases if a.of_items)
            text += f"[{'' if self.length is None else self.length}]"
        if self.aliases:
            text += "".join(str(a) for a in self.aliases if not a.of_items)
        if optional:
            text += "?"
        return f"{text} {self.name}" if self.name else text

    def _default_text(self) -> str:
        value = self.default
        repeated = isinstance(value, tuple) and len(value) > 1 and len(set(value)) == 1
        if isinstance(value, tuple) and repeated and str(self.type) == "int[]":
            return _value_text(value[0])
        return str(value) if self.type.base == "Device" else _value_text(value)


@dataclass(frozen=True)
class Schema:
    """An op's name, arguments and results, like torch's `FunctionSchema`."""

    namespace: str
    name: str
    overload: str
    arguments: tuple[Argument, ...]
    returns: tuple[Argument, ...]
    variadic_arguments: bool = False
    variadic_returns: bool = False

    @property
    def op(self) -> str:
        """The full name, such as `vendor::pool.out`."""
        namespace = f"{self.namespace}::" if self.namespace else ""
        return namespace + self.name + (f".{self.overload}" if self.overload else "")

    @property
    def needs_no_fake(self) -> bool:
        """Whether torch makes the op's fake itself: it declares a write and returns nothing."""
        return not self.returns and any(argument.is_written for argument in self.arguments)

    @cached_property
    def rule_names(self) -> tuple[str, ...]:
        """The arguments' names in a rule: `lambda` is `lambda_`, and a second `x` is `x_`."""
        declared = {argument.name for argument in self.arguments}
        names: dict[str, None] = {}
        latest: dict[str, str] = {}
        for argument in self.arguments:
            name = latest.get(argument.name, argument.name)
            while keyword.iskeyword(name) or name in names:
                name += "_"
                while name in declared:
                    name += "_"
            names[name], latest[argument.name] = None, name
        return tuple(names)

    @cached_property
    def signature(self) -> str:
        """The schema from its opening parenthesis on."""
        return self._signature(str)

    def _signature(self, text: Callable[[Argument], str]) -> str:
        arguments = list(map(text, self.arguments))
        star = next((i for i, a in enumerate(self.arguments) if a.keyword_only), None)
        if star is not None:
            arguments.insert(star, "*")
        if self.variadic_arguments:
            arguments.append("...")
        results = [*map(text, self.returns), *(["..."] if self.variadic_returns else [])]
        returns = ", ".join(results)
        if len(results) != 1 or returns.startswith("("):
            returns = f"({returns})"
        return f"({', '.join(arguments)}) -> {returns}"

    @cached_property
    def definition(self) -> str:
        """The schema in a form that torch parses. It cannot parse all that it prints."""
        return self.op + self._signature(lambda argument: argument.definition)

    def __str__(self) -> str:
        return self.op + self.signature


def _value_text(value: Default) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_value_text, value))}]"
    if isinstance(value, str):
        data = value.encode("utf-8", "surrogateescape").decode("latin-1")
        escaped = (_ESCAPES.get(c) or (c if " " <= c <= "~" else f"\\{ord(c):03o}") for c in data)
        return f'"{"".join(escaped)}"'
    if isinstance(value, complex):
        sign = "-" if value.imag < 0 else "+"
        return f"{_value_text(value.real)}{sign}{_value_text(abs(value.imag))}j"
    if isinstance(value, float):
        whole = math.isfinite(value) and abs(value) < 2**63 and value == int(value)
        return f"{int(value)}." if whole else f"{value:.17g}"
    return str(value)
