"""An expression's text and its Python syntax tree. Nothing here is ever run."""

from __future__ import annotations

import ast
import itertools
import re
import warnings
from dataclasses import dataclass

from codegen.files.yaml_nodes import YamlNode
from codegen.spec.problem import Problem

MAX_LENGTH = 4000
MAX_DEPTH = 48

_OPENING_TOKEN = re.compile(r"\w+|[^\w\s)\]]")
_MAY_NOT_PRINT = re.compile(r"""0[xX]|[fFrR]["']""")
_QUOTES = str.maketrans("‘’“”−", "''\"\"-")


@dataclass(frozen=True)
class Syntax:
    """`node` is all or part of `text`, which is the text of `origin` if it came from a file."""

    text: str
    node: ast.expr
    origin: YamlNode | None = None

    @classmethod
    def parse(cls, text: str, origin: YamlNode | None = None) -> Syntax:
        """Parses one Python expression. Raises Problem if it is invalid, too long or too deep."""
        if len(text) > MAX_LENGTH:
            raise Problem("limit-exceeded", f"an expression has at most {MAX_LENGTH:,} characters")
        node: ast.expr | None
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                # The parentheses let it span lines.
                node = ast.parse(f"({text}\n)", mode="eval").body
                if _closes_early(text):
                    ast.parse(f"[{text}\n]", mode="eval")
        except SyntaxError as error:
            lines = text.split("\n")[: (error.lineno or 1) - 1]
            offset = sum(len(line) + 1 for line in lines) + (error.offset or 1) - 1 - (not lines)
            hint = "use plain quotes and minus signs" if text != text.translate(_QUOTES) else ""
            offset = max(0, min(offset, len(text) - 1))
            raise Problem("invalid-expression", error.msg, offset, hint=hint) from None
        except ValueError as error:
            raise Problem("invalid-expression", str(error)) from None
        except (RecursionError, MemoryError):
            node = None
        if node is None or _is_too_deep(text, node):
            raise Problem("limit-exceeded", f"an expression is at most {MAX_DEPTH} levels deep")
        syntax = cls(text, node, origin)
        if _MAY_NOT_PRINT.search(text):
            syntax._check_literals()
        return syntax

    def _check_literals(self) -> None:
        """`ast.unparse`, which messages use, raises on some f-strings and on huge numbers."""
        for node in ast.walk(self.node):
            match node:
                case ast.JoinedStr():
                    detail = "an f-string is outside the rule language"
                    raise self.problem(node, "invalid-expression", detail)
                case ast.Constant(int(value)) if value.bit_length() > 64:
                    raise self.problem(node, "limit-exceeded", "this number is too large")

    def at(self, node: ast.expr) -> Syntax:
        """Returns the Syntax of a subexpression, which keeps its place in the same text."""
        return Syntax(self.text, node, self.origin)

    def span(self, node: ast.expr) -> tuple[int, int]:
        """The start and end of `node` in `text`, in characters."""
        lines = f"({self.text}\n)".split("\n")

        def offset(line: int, column: int) -> int:
            before = sum(len(text) + 1 for text in lines[: line - 1])
            characters = len(lines[min(line, len(lines)) - 1].encode()[:column].decode())
            return max(0, min(before + characters - 1, len(self.text)))

        end = offset(node.end_lineno or 1, node.end_col_offset or 0)
        return offset(node.lineno, node.col_offset), end

    def problem(self, node: ast.expr, rule: str, detail: str, hint: str = "") -> Problem:
        """Returns a Problem of the failure rule `rule`, which points at `node` in the text."""
        start, end = self.span(node)
        return Problem(rule, detail, start, end - start, hint)

    def conjuncts(self) -> list[Syntax]:
        """`a and b` as `a`, `b`."""
        if isinstance(self.node, ast.BoolOp) and isinstance(self.node.op, ast.And):
            return [part for value in self.node.values for part in self.at(value).conjuncts()]
        return [self]

    def names(self) -> list[str]:
        """The names that it reads from outside, in order of appearance."""
        return list(dict.fromkeys(_free_names(self.node)))

    def __str__(self) -> str:
        """Returns the expression with normalised spacing and quoting."""
        return ast.unparse(self.node)


def _closes_early(text: str) -> bool:
    """Whether a `)` has no `(` before it, as in `a) + (b`, which parses between parentheses."""
    steps = [1 if mark == "(" else -1 for mark in re.findall(r"[()]", text)]
    return min(itertools.accumulate(steps, initial=0)) < 0


def _is_too_deep(text: str, node: ast.AST) -> bool:
    # Each level but the last has a token of its own, and counting those is the cheaper test.
    if len(_OPENING_TOKEN.findall(text)) < MAX_DEPTH - 2:
        return False
    level = [node]
    for _ in range(MAX_DEPTH):
        level = [child for parent in level for child in ast.iter_child_nodes(parent)]
    return bool(level)


def _free_names(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Name):
        return [node.id]
    parts = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
        parts.remove(node.func)
    names = [name for part in parts for name in _free_names(part)]
    if isinstance(node, (ast.ListComp, ast.GeneratorExp)):
        bound = {name for clause in node.generators for name in _free_names(clause.target)}
        return _free_names(node.generators[0].iter) + [n for n in names if n not in bound]
    return names
