"""The typed tree as Python."""

from collections.abc import Iterator, Sequence

from codegen.emit.writer import Code, Writer, avoiding, called_names
from codegen.files.escaping import python_string
from codegen.spec import tree
from codegen.spec.builtin import Builtin, Precedence
from codegen.spec.overloads import BUILTINS
from codegen.spec.types import Type

_ANNOTATIONS = {
    **{"Tensor": "Tensor", "dtype": "torch.dtype", "device": "torch.device"},
    **{"memory_format": "torch.memory_format", "opaque": "object", "nothing": "int"},
}


def spelling(builtin: Builtin, symbolic: bool = False) -> str:
    """Returns a built-in's Python: a name, a `.method`, an `@attribute` or a format string.

    `symbolic` asks for the form that takes symbolic arguments, if it has one.
    """
    return (symbolic and builtin.symbolic) or builtin.python or builtin.name


_SPELLINGS = [spelling(b, s) for group in BUILTINS.values() for b in group for s in (False, True)]
RESERVED = called_names(s for s in _SPELLINGS if s[0] != "@") | {
    *("require", "assume", "in_domain", "no_case", "no_rule", "call_own", "choose", "both"),
    *("either", "enumerate", "zip", "list", "tuple", "Tensor", "Sequence", "__debug"),
}


def annotation(type: Type, container: str = "Sequence") -> str:
    """Returns the Python annotation of a type. A list is a `container`."""
    if type.item:
        item = annotation(type.item, container)
        return f"{container}[{item}]" if type.kind == "list" else f"{item} | None"
    return _ANNOTATIONS.get(type.kind, type.kind)


class PythonWriter(Writer):
    """Writes a rule's expressions and statements as Python."""

    def name(self, name: str) -> str:
        """Returns the name, changed if generated code uses it for something else."""
        return avoiding(RESERVED, name)

    def literal(self, node: tree.Literal) -> Code:
        """Returns a constant. A dtype, a memory format or a device is torch's object."""
        value, kind = node.value, node.type.kind
        if not isinstance(value, str):
            return Code(repr(value), Precedence.UNARY)
        if kind in ("dtype", "memory_format"):
            return Code(f"torch.{value}")
        text = python_string(value)
        return Code(f"torch.device({text})" if kind == "device" else text)

    def apply(self, node: tree.Apply) -> Code:
        """Returns a built-in's call or operator, without arguments that equal their defaults."""
        builtin, arguments = node.builtin, node.arguments
        symbolic = any(argument.type.symbolic for argument in arguments)
        # A list and a tuple of the same items are not equal in Python.
        symbolic |= builtin.name == "in" and "[]" in str(arguments[0].type)
        template, operands = spelling(builtin, symbolic), [self.write(a) for a in arguments]
        if builtin.name == "[:]":
            bounds = (o.at(Precedence.OR) if o.text != "None" else "" for o in operands[1:])
            return Code(f"{operands[0].at(Precedence.ATOM)}[{':'.join(bounds).removesuffix(':')}]")
        if "{" in template:
            return self.fill(template, builtin.precedence, operands)
        texts, by_name = [], False
        for parameter, argument, operand in zip(builtin.parameters, arguments, operands):
            is_default = isinstance(argument, tree.Literal) and argument.value == parameter.default
            if is_default and not parameter.required:
                by_name = True
            else:
                is_named = by_name or parameter.keyword_only
                texts.append(f"{parameter.name}={operand.text}" if is_named else operand.text)
        if template[0] not in "@.":
            call = f"{template}({', '.join(texts)})"
            return Code(f"tuple({call})" if template == "range" else call)
        member = f"{operands[0].at(Precedence.ATOM)}.{template[1:]}"
        return Code(member if template[0] == "@" else f"{member}({', '.join(texts[1:])})")

    def iterable(self, node: tree.Expression) -> str:
        """Returns the text after `in` in a comprehension, where a `range` needs no `tuple`."""
        text = self.write(node).at(Precedence.OR)
        is_range = isinstance(node, tree.Apply) and node.builtin.name == "range"
        return text[len("tuple(") : -1] if is_range else text

    def display(self, node: tree.Display) -> Code:
        """Returns a list display for tensors, and a tuple display for anything else."""
        items = [
            "*" + self.write(item).at(Precedence.SUM) if starred else self.text(item)
            for starred, item in node.items
        ]
        if node.type.base == "Tensor":
            return Code(f"[{', '.join(items)}]")
        return Code(f"({', '.join(items)}{',' if len(items) == 1 else ''})")

    def comprehension(self, node: tree.Comprehension) -> Code:
        """Returns a list comprehension. Several iterables go through `zip` or `enumerate`."""
        sources = [self.iterable(iterable) for iterable in node.iterables]
        source = sources[0] if len(sources) == 1 else f"zip({', '.join(sources)})"
        if len(sources) == 2 and sources[0] == f"range(len({sources[1]}))":
            source = f"enumerate({sources[1]})"
        condition = f" if {self.write(node.condition).at(Precedence.OR)}" if node.condition else ""
        targets = ", ".join(map(self.name, node.targets))
        return Code(f"[{self.text(node.element)} for {targets} in {source}{condition}]")

    def conditional(self, node: tree.Conditional) -> Code:
        """Returns `a if test else b`, or a call of `choose` where that avoids a shape guard."""
        test, then, otherwise = map(self.write, (node.test, node.then, node.otherwise))
        if node.stays_symbolic:
            return Code(f"choose({test.text}, lambda: {then.text}, lambda: {otherwise.text})")
        text = f"{then.at(Precedence.OR)} if {test.at(Precedence.OR)} else {otherwise.text}"
        return Code(text, Precedence.CONDITIONAL)

    def logical(self, node: tree.Logical) -> Code:
        """Returns `and` or `or`, or a call of `both` or `either` if the left side is symbolic."""
        left, right, is_and = self.write(node.left), self.write(node.right), node.operator == "and"
        if node.left.type.symbolic:
            return Code(f"{'both' if is_and else 'either'}({left.text}, lambda: {right.text})")
        precedence = Precedence.AND if is_and else Precedence.OR
        return Code(f"{left.at(precedence)} {node.operator} {right.at(precedence)}", precedence)

    def statements(self, body: Sequence[tree.Statement], are_results: bool) -> Iterator[str]:
        """Yields the lines of `body`. With `are_results`, what it returns are an op's results."""
        for statement in body:
            match statement:
                case tree.Let(name, value):
                    yield f"{self.name(name)} = {self.text(value)}"
                case tree.Check(present=present):
                    yield self.check(statement)
                    yield from (f"assert {self.name(name)} is not None" for name in present)
                case tree.Branch(test, inner):
                    yield f"if {self.text(test)}:"
                    yield from (f"    {line}" for line in self.statements(inner, are_results))
                case tree.Return(values):
                    texts = map(self.result if are_results else self.text, values)
                    yield f"return {', '.join(texts)}".rstrip()
                case tree.NoCase():
                    yield self.no_case()

    def check(self, statement: tree.Check) -> str:
        """Returns the line that enforces a `requires`, `domain` or `assume` condition."""
        function = {"requires": "require", "domain": "in_domain"}.get(statement.key, statement.key)
        return f"{function}({self.text(statement.condition)}, {python_string(statement.text)})"

    def no_case(self) -> str:
        """Returns the line that raises when no case matches."""
        return "raise no_case()"

    def result(self, node: tree.Expression) -> str:
        """Returns one of an op's results, as a `list` where the schema has one."""
        text = self.text(node)
        is_list = isinstance(node, (tree.Comprehension, tree.Display)) and text.startswith("[")
        return f"list({text})" if node.type.kind == "list" and not is_list else text
