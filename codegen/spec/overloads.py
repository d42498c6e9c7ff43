"""Choosing a built-in's overload, and the conversions that let a value fit a type."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from codegen.spec import types
from codegen.spec.builtin import Builtin, Parameter
from codegen.spec.derived import DERIVED
from codegen.spec.devices import is_device
from codegen.spec.primitives import PRIMITIVES
from codegen.spec.tree import Apply, Comprehension, Conditional, Display, Expression, Literal, Name
from codegen.spec.types import BOOL, DEVICE, FLOAT, INT, NONE, NOTHING, STR, Type

_ALL = (*PRIMITIVES, *DERIVED)
BUILTINS: Mapping[str, tuple[Builtin, ...]] = {
    name: tuple(b for b in _ALL if b.name == name) for name in dict.fromkeys(b.name for b in _ALL)
}


def resolve(
    name: str, arguments: Sequence[Expression], keywords: Mapping[str, Expression] | None = None
) -> Expression | None:
    """The first overload of `name` that takes these arguments, applied to them."""
    for builtin in BUILTINS[name]:
        forms = [arguments]
        if builtin.spread:
            last = sum(not p.keyword_only for p in builtin.parameters) - 1
            rest = display([(False, item) for item in arguments[last:]])
            forms += [[*arguments[:last], rest]] if rest and arguments[last:] else []
        for form in forms:
            if result := _bind(builtin, form, keywords or {}):
                return result
    return None


def apply(name: str, *arguments: Expression) -> Expression:
    """`resolve`, for arguments that are known to fit."""
    result = resolve(name, arguments)
    assert result is not None, name
    return result


def display(items: Sequence[tuple[bool, Expression]]) -> Expression | None:
    """A list of `items`, if they have a type in common."""
    joined: Type | None = NOTHING
    for starred, item in items:
        joined = joined and types.join(joined, item.type.inner if starred else item.type)
    if joined is None or joined == NONE:
        return None
    return _fill(items, types.list_of(joined))


def convert(value: Expression, wanted: Type) -> Expression | None:
    """`value` as a `wanted`, where Python would take one for the other."""
    have, wanted = value.type.plain, wanted.plain
    if have == wanted:
        return value
    if isinstance(value, Conditional):
        then, otherwise = convert(value.then, wanted), convert(value.otherwise, wanted)
        if then and otherwise:
            return Conditional(wanted.like(value.type), value.test, then, otherwise)
    if wanted.kind == "optional" and have.kind != "optional":
        inner = None if have == NONE else convert(value, wanted.inner)
        return Literal(wanted, None) if have == NONE else inner and apply("to optional", inner)
    if have.base == "nothing" and wanted == types.settled(have) and not isinstance(value, Display):
        # Both back ends already hold it so.
        return replace(value, type=wanted)
    if wanted.kind == have.kind == "list":
        if isinstance(value, Display):
            return _fill(value.items, wanted.like(value.type))
        element = convert(Name(value.type.inner, "each"), wanted.inner)
        return element and Comprehension(wanted.like(value.type), element, ("each",), (value,))
    if isinstance(value, Literal):
        if have == STR and wanted == DEVICE:
            return Literal(DEVICE, value.value) if is_device(str(value.value)) else None
        if isinstance(value.value, int) and wanted in (INT, FLOAT):
            return Literal(wanted, (int if wanted == INT else float)(value.value))
    if have == BOOL and wanted in (INT, FLOAT):
        number = Conditional(INT.like(value.type), value, Literal(INT, 1), Literal(INT, 0))
        return convert(number, wanted)
    return apply("to float", value) if (have, wanted) == (INT, FLOAT) else None


def _fill(items: Sequence[tuple[bool, Expression]], type: Type) -> Expression | None:
    converted = []
    for starred, item in items:
        fitted = convert(item, type if starred else type.inner)
        if fitted is None:
            return None
        converted.append((starred, fitted))
    return Display(type, tuple(converted))


def _bind(
    builtin: Builtin, arguments: Sequence[Expression], keywords: Mapping[str, Expression]
) -> Expression | None:
    given = [*arguments, *keywords.values()]
    binding = _binding(builtin, tuple([value.type for value in given]), tuple(keywords))
    if binding is None:
        return None
    bound = []
    for parameter, position, wanted in binding[1]:
        value = _fit(None if position is None else given[position], parameter, wanted)
        if value is None:
            return None
        bound.append(value)
    result = _result_type(builtin, tuple([value.type for value in bound]), binding[0])
    return Apply(result, builtin, tuple(bound))


@lru_cache(maxsize=4096)
def _binding(
    builtin: Builtin, given: tuple[Type, ...], keywords: tuple[str, ...]
) -> tuple[Type, list[tuple[Parameter, int | None, Type]]] | None:
    """What `T` stands for, and each parameter with its place in `given` and the type it wants."""
    names, count = [p.name for p in builtin.parameters if not p.keyword_only], len(given)
    positions = {name: at for at, name in enumerate([*names[: count - len(keywords)], *keywords])}
    parameters = [p for p in builtin.parameters if p.name in positions or not p.required]
    unknown = positions.keys() - {p.name for p in parameters}
    if len(positions) < count or len(parameters) < len(builtin.parameters) or unknown:
        return None
    variable: Type | None = NOTHING
    for parameter in parameters:
        if parameter.type.base == "T":
            found = _match(parameter.type, given[positions[parameter.name]])
            variable = variable and found and types.join(variable, found)
    if variable is None or variable == NONE:
        return None
    variable = INT if variable == NOTHING else variable.plain
    return variable, [(p, positions.get(p.name), _substitute(p.type, variable)) for p in parameters]


def _fit(value: Expression | None, parameter: Parameter, wanted: Type) -> Expression | None:
    if value is None:
        return Literal(wanted.plain, parameter.default)
    # torch takes one dim wherever it takes a list of them.
    if parameter.name == "dims" and value.type.kind == "int":
        return display([(False, value)])
    return convert(value, wanted)


@lru_cache(maxsize=4096)
def _result_type(builtin: Builtin, bound: tuple[Type, ...], variable: Type) -> Type:
    result = _substitute(builtin.result, variable)
    if builtin.view:
        return result.like(bound[0])
    if result.base == "Tensor":
        return result._replace(aliases=frozenset({""}))
    return result if builtin.is_concrete else result.like(result, *bound)


def _match(pattern: Type, actual: Type) -> Type | None:
    if pattern.item is None:
        return actual.plain
    return (
        _match(pattern.item, actual.item) if actual.item and actual.kind == pattern.kind else None
    )


def _substitute(pattern: Type, variable: Type) -> Type:
    if pattern.base != "T":
        return pattern
    return pattern._replace(item=_substitute(pattern.item, variable)) if pattern.item else variable
