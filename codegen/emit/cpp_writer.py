"""The typed tree as C++, over the value types of Runtime.h."""

import functools
import itertools
import re
from collections.abc import Iterator, Sequence

from codegen.emit.writer import Code, Writer, avoiding, called_names
from codegen.files.escaping import cpp_string
from codegen.spec import tree
from codegen.spec.builtin import Builtin, Precedence
from codegen.spec.dtypes import DTYPES, MEMORY_FORMATS
from codegen.spec.overloads import BUILTINS
from codegen.spec.types import Type

_TYPES = {
    **{"int": "Int", "float": "Float", "bool": "Bool", "str": "Str", "Tensor": "Tensor"},
    **{"dtype": "ScalarType", "device": "Device", "memory_format": "MemoryFormat"},
    **{"nothing": "Int", "opaque": "Opaque", "None": "Opaque"},
}
# Any name in capitals may be a macro, and the rest of these are the compiler's.
_UNSAFE_NAME = re.compile(r"[A-Z][A-Z0-9_]+$|_[A-Z_]|arg_")
_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t
    char32_t class compl concept const consteval constexpr constinit const_cast continue co_await
    co_return co_yield decltype default delete do double dynamic_cast else enum explicit export
    extern false float for friend goto if inline int long mutable namespace new noexcept not not_eq
    nullptr operator or or_eq private protected public register reinterpret_cast requires return
    short signed sizeof static static_assert static_cast struct switch template this thread_local
    throw true try typedef typeid typename typeof union unsigned using virtual void volatile wchar_t
    while xor xor_eq errno linux unix stdin stdout stderr math_errhandling I std at c10 torch
""".split()


@functools.cache
def spelling(builtin: Builtin) -> str:
    """Returns a built-in's C++: a function's name, a `.method`, or a format string."""
    is_member = builtin.name[0] in "@." and builtin.evaluate
    return builtin.cpp or ("." if is_member else "") + builtin.identifier


RESERVED = called_names(spelling(b) for group in BUILTINS.values() for b in group) | {
    *_KEYWORDS,
    *_TYPES.values(),
    *("call", "require", "assume", "in_domain", "no_case", "no_rule", "choose", "both", "either"),
    *("collect", "collect_if", "concat", "none", "List", "Optional", "Ints"),
}


@functools.cache
def cpp_type(type: Type) -> str:
    """Returns the type of Runtime.h that holds a value of this type."""
    if type.item is None:
        return _TYPES[type.kind]
    text = f"{'List' if type.kind == 'list' else 'Optional'}<{cpp_type(type.item)}>"
    return "Ints" if text == "List<Int>" else text


class CppWriter(Writer):
    """Writes a rule's expressions and statements as C++."""

    def name(self, name: str) -> str:
        """Returns the name, changed if it is reserved or could be a macro."""
        if _UNSAFE_NAME.match(name):
            return f"arg_{name}"
        return avoiding(RESERVED, name)

    def literal(self, node: tree.Literal) -> Code:
        """Returns a constant. A dtype or a memory format is its enumerator."""
        value, kind = node.value, node.type.kind
        if value is None or isinstance(value, bool):
            return Code("none" if value is None else str(value).lower())
        if not isinstance(value, str):
            return Code(repr(value), Precedence.UNARY if value < 0 else Precedence.ATOM)
        if kind == "dtype":
            return Code(f"ScalarType::{DTYPES[value].cpp}")
        if kind == "memory_format":
            return Code(f"MemoryFormat::{MEMORY_FORMATS[value]}")
        return Code(f"Device({cpp_string(value)})" if kind == "device" else f"{cpp_string(value)}s")

    def typed(self, node: tree.Expression) -> Code:
        """The expression with exactly its type, where C++ deduces one."""
        if isinstance(node, tree.Literal) and node.value is None:
            return Code(f"{cpp_type(node.type)}()")
        code, is_number = self.write(node), node.type.kind in ("int", "float", "bool")
        if isinstance(node, tree.Literal) and is_number:
            return Code(f"{cpp_type(node.type)}({code.text})")
        is_bool = node.type.kind == "bool" and not isinstance(node, tree.Name)
        return Code(f"Bool({code.text})") if is_bool else code

    def apply(self, node: tree.Apply) -> Code:
        """Returns a built-in's call or operator, without a primitive's trailing `none`s."""
        builtin, template = node.builtin, spelling(node.builtin)
        # Arithmetic on two C++ literals would be C++'s, not Python's.
        constant = "{" in template and all(isinstance(a, tree.Literal) for a in node.arguments)
        operands = [
            self.typed(argument) if constant or parameter.type.base == "T" else self.write(argument)
            for parameter, argument in zip(builtin.parameters, node.arguments)
        ]
        if "{" in template:
            return self.fill(template, builtin.precedence, operands)
        while len(operands) > 1 and operands[-1].text == "none" and builtin.evaluate:
            operands.pop()
        texts = [operand.text for operand in operands]
        if template[0] == ".":
            return Code(f"{operands[0].at(Precedence.ATOM)}{template}({', '.join(texts[1:])})")
        return Code(f"{template}({', '.join(texts)})")

    def display(self, node: tree.Display) -> Code:
        """Returns a braced list, or a `concat` of lists if an item is starred."""
        type = cpp_type(node.type)
        lists: list[str] = []
        for starred, group in itertools.groupby(node.items, key=lambda pair: pair[0]):
            texts = [self.text(item) for _, item in group]
            if starred:
                lists += texts
            else:
                lists.append(f"{type}{{{', '.join(texts)}}}")
        if len(lists) > 1:
            return Code(f"concat({', '.join(lists)})")
        return Code(lists[0] if lists else f"{type}()")

    def comprehension(self, node: tree.Comprehension) -> Code:
        """Returns a call of `collect` or `collect_if`, with lambdas for the element and test."""

        def function(body: tree.Expression) -> str:
            used = tree.names_in(body)
            parameters = []
            for at, (target, iterable) in enumerate(zip(node.targets, node.iterables), 1):
                is_read = target in used and target not in node.targets[at:]
                name = f" {self.name(target)}" if is_read else ""
                parameters.append(f"const {cpp_type(iterable.type.inner)}&{name}")
            return f"[&]({', '.join(parameters)}) {{ return {self.text(body)}; }}"

        functions = [function(body) for body in (node.element, node.condition) if body]
        arguments = ", ".join([*functions, *map(self.text, node.iterables)])
        name = "collect_if" if node.condition else "collect"
        return Code(f"{name}<{cpp_type(node.type.inner)}>({arguments})")

    def conditional(self, node: tree.Conditional) -> Code:
        """Returns `test ? a : b`, or a call of `choose` where that avoids a shape guard."""
        test = self.write(node.test)
        then, otherwise = self.typed(node.then), self.typed(node.otherwise)
        if node.stays_symbolic:
            branches = f"[&] {{ return {then.text}; }}, [&] {{ return {otherwise.text}; }}"
            return Code(f"choose({test.text}, {branches})")
        text = f"{test.at(Precedence.OR)} ? {then.at(Precedence.OR)} : {otherwise.text}"
        return Code(text, Precedence.CONDITIONAL)

    def logical(self, node: tree.Logical) -> Code:
        """Returns `&&` or `||`, or a call of `both` or `either` if the result is symbolic."""
        left, right = self.write(node.left), self.write(node.right)
        is_and = node.operator == "and"
        if node.type.symbolic:
            function = "both" if is_and else "either"
            return Code(f"{function}({left.text}, [&] {{ return {right.text}; }})")
        if is_and:
            return Code(f"{left.at(Precedence.AND)} && {right.at(Precedence.AND)}", Precedence.AND)
        # Compilers warn about `&&` inside `||` without parentheses.
        return Code(f"{left.at(Precedence.NOT)} || {right.at(Precedence.NOT)}", Precedence.OR)

    def statements(self, body: Sequence[tree.Statement], are_results: bool) -> Iterator[str]:
        """Yields the lines of `body`. With `are_results`, it returns an op's results to `call`."""
        for at, statement in enumerate(body, 1):
            match statement:
                case tree.Let(name, value):
                    unused = "[[maybe_unused]] " if name not in tree.names_in(*body[at:]) else ""
                    yield f"{unused}const {cpp_type(value.type)} {self.name(name)} = {self.text(value)};"
                case tree.Check(key, condition, text):
                    function = {
                        "requires": "require",
                        "domain": "in_domain",
                        "assume": "call.assume",
                    }
                    yield f"{function[key]}({self.text(condition)}, {cpp_string(text)});"
                case tree.Branch(test, inner):
                    yield f"if ({self.text(test)}) {{"
                    yield from (f"  {line}" for line in self.statements(inner, are_results))
                    yield "}"
                case tree.Return(values) if are_results:
                    texts = [self.typed(value).text for value in values]
                    if len(texts) > 1:
                        yield "return call.returns("
                        yield from (f"    {text}," for text in texts[:-1])
                        yield f"    {texts[-1]});"
                    else:
                        yield f"return call.returns({''.join(texts)});"
                case tree.Return(values):
                    yield f"return {self.text(values[0])};"
                case tree.NoCase():
                    yield "no_case();"
