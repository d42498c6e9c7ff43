"""Nodes as Python syntax: for the spec's checker, and as text once a rule is final."""

import ast
import json
from collections.abc import Sequence
from typing import Any

from codegen.infer.grammar.nodes import Form, Node
from codegen.spec.checker import OPERATORS
from codegen.spec.syntax import Syntax

_CLASSES = {symbol: kind for kind, symbol in reversed(list(OPERATORS.items()))}
_CLASSES |= {"is": ast.Is, "is not": ast.IsNot, "not in": ast.NotIn, "and": ast.And, "or": ast.Or}


class Printer:
    """Prints nodes, with `names` for the arguments."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names

    def name(self, variable: Node) -> str:
        """Returns the name of `variable`, with underscores added if an argument has that name."""
        if variable.form is Form.ARGUMENT:
            return str(self._names[variable.label])
        name = f"hole{variable.label}" if variable.form is Form.HOLE else str(variable.label)
        while name in self._names:
            name += "_"
        return name

    def syntax(self, node: Node) -> Syntax:
        """Returns `node` as a syntax tree for the spec's checker."""
        return Syntax("", ast.fix_missing_locations(self._tree(node, is_text=False)))

    def text(self, node: Node) -> str:
        """Returns `node` as it is written in a spec."""
        return ast.unparse(self._tree(node, is_text=True))

    def _tree(self, node: Node, is_text: bool) -> ast.expr:
        """Returns `node` as an `ast` tree.

        For text, a Name holds the source wherever `ast.unparse` has other quotes or brackets than
        black.
        """
        label, parts = node.label, list[Any](self._tree(part, is_text) for part in node.parts)
        match node.form:
            case Form.LITERAL if is_text and isinstance(label, str):
                return ast.Name(json.dumps(label, ensure_ascii=False))
            case Form.LITERAL:
                return ast.Constant(label)
            case Form.TORCH:
                return ast.Attribute(ast.Name("torch"), label)
            case Form.FUNCTION:
                module, _, name = label.rpartition(".")
                return ast.Attribute(ast.Name(module), name) if module else ast.Name(name)
            case Form.ATTRIBUTE:
                return ast.Attribute(parts[0], label)
            case Form.CALL if is_text and node.parts[-1].form is Form.LOOP and len(parts) == 2:
                return ast.Call(parts[0], [ast.Name(ast.unparse(parts[1])[1:-1])], [])
            case Form.CALL:
                given = list(zip(node.parts, parts))[1:]
                named = [ast.keyword(n.label, p) for n, p in given if n.form is Form.KEYWORD]
                return ast.Call(parts[0], parts[1 : len(parts) - len(named)], named)
            case Form.KEYWORD:
                return self._tree(node.parts[0], is_text)
            case Form.ITEM:
                return ast.Subscript(*parts)
            case Form.SLICE:
                bounds = zip(node.parts, parts)
                return ast.Slice(*(None if n.label is None else p for n, p in bounds))
            case Form.ARITHMETIC:
                return ast.BinOp(parts[0], _CLASSES[label](), parts[1])
            case Form.COMPARISON:
                return ast.Compare(parts[0], [_CLASSES[label]() for _ in parts[1:]], parts[1:])
            case Form.NOT:
                return ast.UnaryOp(ast.Not(), parts[0])
            case Form.LOGICAL:
                return ast.BoolOp(_CLASSES[label](), parts) if parts[1:] else parts[0]
            case Form.IF:
                return ast.IfExp(*parts)
            case Form.TUPLE | Form.LIST:
                return (ast.Tuple if node.form is Form.TUPLE else ast.List)(parts)
            case Form.STAR:
                return ast.Starred(parts[0])
            case Form.LOOP:
                element, targets, source, *tests = parts
                if is_text or len(targets.elts) == 1:
                    targets = ast.Name(", ".join(name.id for name in targets.elts))
                return ast.ListComp(element, [ast.comprehension(targets, source, tests, 0)])
        return ast.Name(self.name(node))
