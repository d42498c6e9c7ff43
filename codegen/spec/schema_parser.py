"""Parses a schema as `torch._C.parse_schema` does, without torch."""

import cmath
import re
from dataclasses import replace

from codegen.diagnostics.document import suggestion
from codegen.spec.devices import is_device
from codegen.spec.problem import Problem
from codegen.spec.schema import Alias, Argument, Default, Schema, SchemaType

MAX_LENGTH = 20_000
MAX_DEPTH = 16
MAX_LIST_LENGTH = 1024

_TOKEN = re.compile(
    r"""[A-Za-z_][A-Za-z_0-9]*|(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?j?"""
    r"""|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|->|::|\.\.\.|\S"""
)
_BASE_TYPES = (
    *("Tensor", "int", "SymInt", "float", "bool", "SymBool", "complex", "str", "Scalar"),
    *("ScalarType", "Layout", "MemoryFormat", "Device", "Generator", "Storage", "Stream"),
    *("QScheme", "NoneType", "Capsule", "Any", "AnyClassType", "AnyEnumType", "PyObject"),
)
# torch reads a schema with TorchScript's lexer, and `define` would abort while loading.
_KEYWORDS = """
    and as assert break class continue def del elif else for global if import in is not or pass
    raise return while with Ellipsis False None NoneType True
""".split()
_LISTS_WITH_DEFAULTS = ("int[]", "SymInt[]", "float[]", "complex[]", "bool[]")
_SYNONYMS = {"DeviceIndex": "int", "Dimname": "str", "None": "NoneType"}
_GENERICS = {"Dict": 2, "Future": 1, "RRef": 1, "Await": 1, "Union": None}
_NAMED_DEFAULTS: dict[str, Default] = {
    **{"None": None, "True": True, "False": False},
    **{"Mean": 1, "strided": 0, "contiguous_format": 0},
    **{"uint8": 0, "int8": 1, "int16": 2, "short": 2, "int32": 3, "int": 3},
    **{"int64": 4, "long": 4, "float16": 5, "half": 5, "float32": 6, "float": 6},
    **{"float64": 7, "double": 7, "complex": 9, "bool": 11, "bfloat16": 15},
}
_UNESCAPED = dict(zip("abfnrtv", "\a\b\f\n\r\t\v"))


def parse_schema(text: str) -> Schema:
    """Parses an op's schema. Raises Problem, with an offset into `text`, if it is invalid."""
    if len(text) > MAX_LENGTH:
        raise Problem("limit-exceeded", f"a schema has at most {MAX_LENGTH:,} characters")
    return _Parser(text).schema()


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens: list[str] = [*_TOKEN.findall(text), ""]
        self.at = 0
        self.unnamed_sets = 0

    def fail(self, detail: str, hint: str = "", back: int = 0) -> Problem:
        spans = [match.span() for match in _TOKEN.finditer(self.text)]
        start, end = [*spans, (len(self.text), len(self.text))][self.at - back]
        return Problem("invalid-schema", detail, start, end - start, hint)

    def expected(self, what: str) -> Problem:
        token = self.tokens[self.at]
        return self.fail(f"expected {what}, found {f'`{token}`' if token else 'the end'}")

    def accept(self, token: str) -> bool:
        found = self.tokens[self.at] == token
        self.at += found
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.expected(f"`{token}`")

    def at_name(self) -> bool:
        return self.tokens[self.at].isidentifier() and self.tokens[self.at].isascii()

    def name(self, what: str) -> str:
        if not self.at_name():
            raise self.expected(what)
        if (token := self.tokens[self.at]) in _KEYWORDS and what != "a type":
            raise self.fail(f"torch does not allow `{token}` as {what}", f"write `{token}_`")
        self.at += 1
        return self.tokens[self.at - 1]

    def schema(self) -> Schema:
        namespace, name, overload = "", self.name("the op's name"), ""
        if self.accept("::"):
            namespace, name = name, self.name("the op's name")
        if self.accept("."):
            overload = self.name("an overload name")
            if overload == "default" or overload.startswith("__"):
                raise self.fail(f"`{overload}` cannot be an overload name", "leave it out", 1)
        self.expect("(")
        arguments, variadic = self.arguments(are_results=False)
        self.expect("->")
        if self.accept("("):
            returns, variadic_returns = self.arguments(are_results=True)
        elif self.accept("..."):
            returns, variadic_returns = (), True
        else:
            returns, variadic_returns = (self.argument(is_result=True),), False
        if self.tokens[self.at]:
            raise self.expected("the end of the schema")
        return Schema(namespace, name, overload, arguments, returns, variadic, variadic_returns)

    def arguments(self, are_results: bool) -> tuple[tuple[Argument, ...], bool]:
        arguments: list[Argument] = []
        keyword_only = variadic = defaults = False
        while not self.accept(")"):
            if not are_results and self.accept("*"):
                keyword_only = True
            elif self.accept("..."):
                variadic = True
            else:
                argument = self.argument(are_results)
                needs_default = defaults and not keyword_only and argument.type.name != "list"
                if needs_default and not argument.has_default:
                    raise self.fail(f"`{argument.name}` follows a default but has none", back=1)
                defaults |= argument.has_default
                arguments.append(replace(argument, keyword_only=True) if keyword_only else argument)
            if self.tokens[self.at] != ")":
                if variadic or not self.accept(","):
                    raise self.expected("`)`" if variadic else "`,` or `)`")
                if self.tokens[self.at] == ")":
                    raise self.expected("a type")
        return tuple(arguments), variadic

    def argument(self, is_result: bool) -> Argument:
        type, aliases, length = self.type(0)
        if is_result:
            return Argument(self.name("a name") if self.at_name() else "", type, aliases, length)
        name = self.name("the argument's name")
        if not self.accept("="):
            return Argument(name, type, aliases, length)
        return Argument(name, type, aliases, length, True, self.default(type, length))

    def type(self, depth: int) -> tuple[SchemaType, tuple[Alias, ...], int | None]:
        type = self.base_type(depth)
        aliases, length = self.alias(), None
        while self.tokens[self.at] in ("?", "["):
            depth += 1
            self.check_depth(depth)
            if self.accept("?"):
                type = type if type.name == "optional" else SchemaType("optional", (type,))
                # torch prints `Tensor(a!)?[]` as `Tensor?(a!)[]`.
                aliases += self.alias() if self.tokens[self.at] == "(" and not aliases else ()
                continue
            self.at += 1
            if (token := self.tokens[self.at]).isdigit() and token.isascii():
                if len(token) > 4 or int(token) > MAX_LIST_LENGTH:
                    raise self.fail(f"a list's fixed length is at most {MAX_LIST_LENGTH}")
                length, self.at = int(token), self.at + 1
            self.expect("]")
            type = SchemaType("list", (type,))
            # Of a list of lists, torch prints only the annotations of the two outer levels.
            aliases = (*(replace(alias, of_items=True) for alias in aliases[-1:]), *self.alias())
        return type, aliases, length

    def check_depth(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise self.fail(f"a type is nested at most {MAX_DEPTH} deep")

    def base_type(self, depth: int) -> SchemaType:
        self.check_depth(depth)
        name = "tuple" if self.tokens[self.at] == "(" else self.name("a type")
        if name == "tuple" and self.tokens[self.at] == "(" or name in _GENERICS:
            self.expect("(")
            parts: list[SchemaType] = []
            while not self.accept(")"):
                if parts:
                    self.expect(",")
                parts.append(self.type(depth + 1)[0])
            if _GENERICS.get(name) not in (None, len(parts)):
                raise self.fail(f"`{name}` takes {_GENERICS[name]} types", back=1)
            return SchemaType(name, tuple(parts))
        if self.tokens[self.at] == ".":
            while self.accept("."):
                name += "." + self.name("a class name")
            return SchemaType(name)
        name = _SYNONYMS.get(name, name)
        # torch reads any other lower-case name as a type variable, which hides typing errors.
        if name not in _BASE_TYPES and not re.fullmatch(r"t[0-9]?|t[A-Z]\w*", name):
            cpp = {"int64_t": "int", "double": "float", "string": "str"}.get(name, name)
            raise self.fail(f"`{name}` is not a schema type", suggestion(cpp, _BASE_TYPES), 1)
        return SchemaType(name)

    def alias(self) -> tuple[Alias, ...]:
        if self.accept("!"):
            unnamed = (f"${self.unnamed_sets}",)
            self.unnamed_sets += 1
            return (Alias(unnamed, (), True),)
        if not self.accept("("):
            return ()
        before, writes = self.alias_sets(), self.accept("!")
        after = self.alias_sets() if self.accept("->") else before
        self.expect(")")
        return (Alias(before, after, writes),)

    def alias_sets(self) -> tuple[str, ...]:
        sets: list[str] = []
        while not sets or self.accept("|"):
            if self.accept("$") and self.tokens[self.at].isdigit():
                # torch prints `Tensor!` as `Tensor($0! -> )`, and people paste what it prints.
                sets.append(f"${self.tokens[self.at]}")
                self.at += 1
            elif self.tokens[self.at - 1 : self.at + 1] == ["->", ")"]:
                break
            else:
                sets.append("*" if self.accept("*") else self.name("an alias set"))
        return tuple(sets)

    def default(self, type: SchemaType, length: int | None) -> Default:
        inner = type.parts[0] if type.name == "optional" else type
        if type.name != "list" or self.tokens[self.at] == "None":
            # torch keeps a whole number as an int when the float is optional.
            return self.constant("Scalar" if str(type) == "float?" else inner.base)
        if str(type) not in _LISTS_WITH_DEFAULTS:
            raise self.fail(f"torch allows no default for a `{type}`")
        if not self.accept("["):
            if length is None:
                hint = "torch prints `[1, 1]` as `1`; write out the list that the op defines"
                raise self.fail(f"expected a list, found `{self.tokens[self.at]}`", hint)
            return (self.item(inner.base),) * length
        values: list[Default] = []
        while not self.accept("]"):
            if values:
                self.expect(",")
            values.append(self.item(inner.base))
        return tuple(values)

    def item(self, base: str) -> Default:
        """Parses one item of a list default. Unlike a single default, it must be a `base`."""
        value = self.constant(base)
        if type(value).__name__ != base.removeprefix("Sym").lower():
            raise self.fail(f"`{self.tokens[self.at - 1]}` cannot be in a `{base}[]`", back=1)
        return value

    def constant(self, base: str) -> Default:
        sign = -1 if self.accept("-") else 1
        token = self.tokens[self.at]
        value: Default
        if re.match(r"\.?[0-9]", token):
            if token.isdigit() and (len(token) > 19 or not -(2**63) <= sign * int(token) < 2**63):
                raise self.fail("this number does not fit in 64 bits")
            number = int(token) if token.isdigit() else complex(token)
            if not cmath.isfinite(number):
                raise self.fail("this number does not fit in a double")
            as_written = "j" in token or (token.isdigit() and base != "float")
            value = sign * (number if as_written else float(number.real))
        elif sign > 0 and token in _NAMED_DEFAULTS:
            value = _NAMED_DEFAULTS[token]
        elif sign > 0 and len(token) > 1 and token[0] in "\"'":
            value = _unescape(token[1:-1])
        elif base == "Device" and self.at_name():
            # torch prints a device without quotes, and people paste what it prints.
            value = token
            if self.tokens[self.at + 1] == ":" and self.tokens[self.at + 2].isdigit():
                value, self.at = f"{token}:{self.tokens[self.at + 2]}", self.at + 2
        else:
            raise self.expected("a default value")
        fits = isinstance(value, str) == (base in ("str", "Device")) and base != "Tensor"
        if value is not None and not (fits and (base != "Device" or is_device(str(value)))):
            raise self.fail(f"`{token}` cannot be the default of a `{base}`")
        self.at += 1
        return value


def _unescape(text: str) -> str:
    def character(match: re.Match[str]) -> str:
        code = match[1]
        return chr(int(code, 8) % 256) if len(code) == 3 else _UNESCAPED.get(code, code)

    data = re.sub(r"\\([0-7]{3}|.)", character, text.encode("utf-8", "replace").decode("latin-1"))
    return data.encode("latin-1").decode("utf-8", "surrogateescape")
