"""The C++ declaration that the dispatcher expects of a schema's kernel."""

from codegen.emit.cpp_writer import CppWriter
from codegen.files.namespaces import NamespaceHelper
from codegen.spec.schema import Argument, Schema, SchemaType

_VALUES = {
    **{"int": "int64_t", "float": "double", "bool": "bool", "str": "std::string"},
    **{"complex": "c10::complex<double>", "SymInt": "c10::SymInt", "SymBool": "c10::SymBool"},
}


def declaration(schema: Schema, function: str, symbolic: bool) -> str:
    """Returns the C++ declaration of an op's kernel `function`, inside its namespace.

    A real kernel takes `int64_t` for a `SymInt` argument; a `symbolic` one, for Meta, does not.
    """
    name = NamespaceHelper.from_namespaced_entity(function, max_level=8)
    parameters = (
        f"{_parameter(argument, symbolic)} {CppWriter().name(rule_name)}"
        for rule_name, argument in zip(schema.rule_names, schema.arguments)
    )
    line = f"{_result(schema)} {name.entity_name}({', '.join(parameters)});"
    return "\n".join(filter(None, (name.prologue, line, name.epilogue)))


def reference(schema: Schema, function: str, symbolic: bool) -> str:
    """The function, told apart by its type from others of its name."""
    parameters = ", ".join(_parameter(argument, symbolic) for argument in schema.arguments)
    return f"(static_cast<{_result(schema)} (*)({parameters})>(::{function}))"


def _result(schema: Schema) -> str:
    results = [
        "at::Tensor&" if r.is_written and r.type.name == "Tensor" else _value(r.type)
        for r in schema.returns
    ]
    return f"std::tuple<{', '.join(results)}>" if len(results) > 1 else (results or ["void"])[0]


def _value(type: SchemaType) -> str:
    parts = ", ".join(_value(part) for part in type.parts)
    if parts:
        containers = {"list": "std::vector", "Dict": "c10::Dict"}
        return f"{containers.get(type.name, f'std::{type.name}')}<{parts}>"
    if "." in type.name or type.name == "Any":
        return "c10::IValue"
    return _VALUES.get(type.name, f"at::{type.name}")


def _parameter(argument: Argument, symbolic: bool) -> str:
    type = argument.type
    # The dispatcher makes only these concrete. Any other mismatch aborts while loading.
    if not symbolic and str(type) in ("SymInt", "SymInt?", "SymInt[]", "SymInt[]?"):
        type = type.with_base("int")
    if str(type) == "Tensor":
        return "at::Tensor&" if argument.is_written else "const at::Tensor&"
    if str(type) == "Tensor?[]":
        return "const c10::List<std::optional<at::Tensor>>&"
    inner = type.parts[0] if type.name == "optional" else type
    text = _value(inner)
    if inner.name == "list":
        item = _value(inner.parts[0])
        text = "c10::List<bool>" if item == "bool" else f"c10::ArrayRef<{item}>"
    elif inner.name == "str":
        text = "std::string_view"
    if type.name == "optional":
        is_sizes = inner.name == "list" and inner.base in ("int", "SymInt")
        text = (
            text.replace("::ArrayRef", "::OptionalArrayRef")
            if is_sizes
            else f"std::optional<{text}>"
        )
    return f"const {text}&" if inner.name in ("Tensor", "Scalar") else text
