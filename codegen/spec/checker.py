"""From Python syntax to the typed tree. Whatever is not listed here is outside the language."""

import ast
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from codegen.diagnostics.document import suggestion
from codegen.spec import types
from codegen.spec.dtypes import DTYPES, MEMORY_FORMATS, SYNONYMS
from codegen.spec.overloads import BUILTINS, apply, convert, display, resolve
from codegen.spec.problem import Problem
from codegen.spec.scope import Scope
from codegen.spec.syntax import Syntax
from codegen.spec.tree import (
    Comprehension,
    Conditional,
    Display,
    Expression,
    Literal,
    Logical,
    Name,
    height,
    names_in,
    uses,
    walk,
)
from codegen.spec.types import BOOL, DTYPE, FLOAT, INT, MEMORY_FORMAT, NONE, STR, Type

MAX_NODES = 2000
MAX_LEVELS = 64
MAX_LISTS = 16
MAX_INTEGER = 2**62

OPERATORS: Mapping[type, str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//"},
    **{ast.Mod: "%", ast.Pow: "**", ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<="},
    **{ast.Gt: ">", ast.GtE: ">=", ast.In: "in", ast.NotIn: "in", ast.Is: "==", ast.IsNot: "!="},
}
# A fake has no values, so what a tensor is filled with makes no difference.
_SPELLINGS = {
    **{"math.prod": "prod", "torch.sym_min": "min", "torch.sym_max": "max"},
    **{"torch.zeros": "torch.empty", "torch.zeros_like": "torch.empty_like"},
    **{"torch.ones": "torch.empty", "torch.ones_like": "torch.empty_like"},
    **{".new_zeros": ".new_empty", ".new_ones": ".new_empty", ".clone": "torch.empty_like"},
    **{".ndimension": ".dim", ".nelement": ".numel", "torch.numel": ".numel", "pow": "**"},
}
# In a list of nothing but None, only a `Tensor?[]` result makes sense.
_NO_TENSOR = Literal(types.optional(Type("Tensor")), None)
_COPIES = ("list", "tuple", "torch.Size")
_FUNCTIONS = [name for name in BUILTINS if all(p.isidentifier() for p in name.split("."))]


def check(syntax: Syntax, scope: Scope, wanted: Type | None = None) -> Expression:
    """The typed tree of `syntax`, as a `wanted` if that is given. Raises Problem."""
    checker = _Checker(syntax)
    if wanted == BOOL:
        return checker.shallow(syntax.node, checker.condition(syntax.node, scope))
    value = checker.shallow(syntax.node, checker.expression(syntax.node, scope))
    return checker.fit(syntax.node, value, wanted) if wanted else value


def _dotted(node: ast.expr) -> str:
    """`ast.unparse` of a name or of its attribute, in a tenth of the time."""
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


class _Checker:
    def __init__(self, syntax: Syntax) -> None:
        self.syntax = syntax
        self.problem = syntax.problem

    def outside(self, node: ast.expr, hint: str = "") -> Problem:
        detail = f"`{ast.unparse(node)[:60]}` is outside the rule language"
        return self.problem(node, "invalid-expression", detail, hint)

    def mismatch(self, node: ast.expr, detail: str, *values: Expression) -> Problem:
        optional = any(value.type.kind == "optional" for value in values)
        hint = "test it with `is None` first" if optional else ""
        return self.problem(node, "wrong-type", detail, hint)

    def fit(self, node: ast.expr, value: Expression, wanted: Type) -> Expression:
        result = convert(value, wanted)
        if result is None:
            raise self.mismatch(node, f"expected {wanted}, found {value.type}", value)
        return result

    def bounded(self, node: ast.expr, value: Expression) -> Expression:
        """Returns `value`, or raises if it has too many nodes. Some forms repeat an operand."""
        if next(itertools.islice(walk(value), MAX_NODES, None), None):
            raise self.problem(
                node, "limit-exceeded", f"an expression has at most {MAX_NODES} parts"
            )
        return value

    def shallow(self, node: ast.expr, value: Expression) -> Expression:
        """Returns `value`, or raises if it is too deep for the emitters, black or Python."""
        if str(value.type).count("[") > MAX_LISTS:
            raise self.problem(node, "limit-exceeded", f"lists nest at most {MAX_LISTS} deep")
        # `a or b or c` is flat as text, but each operand adds a level.
        if len(self.syntax.text) > MAX_LEVELS and height(value) > MAX_LEVELS:
            detail = f"an expression is at most {MAX_LEVELS} operations deep"
            raise self.problem(node, "limit-exceeded", detail, "name a part of it in `let`")
        return value

    def repeatable(self, node: ast.expr, value: Expression) -> Expression:
        if uses("dynamic", self.bounded(node, value)):
            raise self.outside(node, "name the `dynamic()` size in `let` first")
        return value

    def expression(self, node: ast.expr, scope: Scope) -> Expression:
        match node:
            case ast.Constant(value):
                return self.literal(node, value)
            case ast.Name(name):
                return self.name(node, name, scope)
            case ast.Attribute():
                return self.attribute(node, scope)
            case ast.Call():
                return self.call(node, scope)
            case ast.Subscript():
                return self.subscript(node, scope)
            case ast.Tuple(items) | ast.List(items):
                return self.display(node, items, scope)
            case ast.ListComp(element, clauses) | ast.GeneratorExp(element, clauses):
                return self.comprehension(element, clauses, scope)
            case ast.IfExp(test, then, otherwise):
                return self.conditional(
                    node,
                    self.condition(test, scope),
                    self.expression(then, scope.assuming(test, True)),
                    self.expression(otherwise, scope.assuming(test, False)),
                )
            case ast.BoolOp():
                return self.first_that_decides(node, scope)
            case ast.UnaryOp(ast.Not(), operand):
                return apply("not", self.condition(operand, scope))
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                number = self.expression(operand, scope)
                if isinstance(sign, ast.UAdd):
                    return self.builtin(node, "*", [number, Literal(INT, 1)])
                if isinstance(number, Literal) and isinstance(number.value, (int, float)):
                    return self.literal(node, -number.value)
                return self.builtin(node, "neg", [number])
            case ast.BinOp():
                return self.arithmetic(node, scope)
            case ast.Compare():
                return self.comparison(node, scope)
        raise self.outside(node)

    def literal(self, node: ast.expr, value: object) -> Expression:
        if value is None or isinstance(value, (bool, str)):
            return Literal(
                NONE if value is None else STR if isinstance(value, str) else BOOL, value
            )
        if isinstance(value, int) and abs(value) < MAX_INTEGER:
            return Literal(INT, value)
        if isinstance(value, float) and math.isfinite(value):
            return Literal(FLOAT, value)
        if isinstance(value, (int, float)):
            raise self.problem(node, "limit-exceeded", "this number is too large")
        raise self.outside(node)

    def name(self, node: ast.expr, name: str, scope: Scope) -> Expression:
        if name not in scope.names:
            hint = suggestion(name, [*scope.names, "True", "False", "None"])
            detail = f"`{name}` is not an argument of {scope.owner}"
            raise self.problem(node, "unknown-name", detail, hint)
        value = Name(scope.names[name], name)
        return apply("to value", value) if name in scope.present else value

    def attribute(self, node: ast.Attribute, scope: Scope) -> Expression:
        if not self.is_module(node.value, scope, node.attr):
            return self.member(node, "@", [self.expression(node.value, scope)], {})
        name = SYNONYMS.get(node.attr, node.attr)
        if _dotted(node.value) == "torch" and (name in DTYPES or name in MEMORY_FORMATS):
            return Literal(DTYPE if name in DTYPES else MEMORY_FORMAT, name)
        hint = suggestion(node.attr, [*DTYPES, *MEMORY_FORMATS])
        detail = f"`{ast.unparse(node)}` is not a dtype or a memory format"
        raise self.problem(node, "unknown-name", detail, hint)

    @staticmethod
    def is_module(node: ast.expr, scope: Scope, attribute: str) -> bool:
        if not (isinstance(node, ast.Name) and node.id in ("torch", "math")):
            return False
        is_member = f"@{attribute}" in BUILTINS or f".{attribute}" in BUILTINS
        return node.id not in scope.names or not is_member

    def member(
        self,
        node: ast.Attribute,
        mark: str,
        arguments: Sequence[Expression],
        keywords: Mapping[str, Expression],
    ) -> Expression:
        name = _SPELLINGS.get(mark + node.attr, mark + node.attr)
        if name in BUILTINS:
            return self.builtin(node, name, arguments, keywords)
        members = [
            name[1:] + ("()" if name[0] == "." else "") for name in BUILTINS if name[0] in "@."
        ]
        what = "method" if mark == "." else "attribute"
        detail = f"the rule language has no {what} `{node.attr}`"
        problem = self.problem(node, "unknown-name", detail, suggestion(node.attr, members))
        problem.offset += problem.length - len(node.attr)
        problem.length = len(node.attr)
        raise problem

    def builtin(
        self,
        node: ast.expr,
        name: str,
        arguments: Sequence[Expression],
        keywords: Mapping[str, Expression] | None = None,
    ) -> Expression:
        result = resolve(name, arguments, keywords)
        if result is not None:
            return result
        given = [str(a.type) for a in arguments]
        given += [f"{keyword}={value.type}" for keyword, value in (keywords or {}).items()]
        detail = f"`{name.lstrip('@.')}` does not take ({', '.join(given)})"
        problem = self.mismatch(node, detail, *arguments)
        signature = next((b.signature for b in BUILTINS[name] if b.doc), "").strip("@.!")
        problem.hint = problem.hint or (signature and f"it is {signature}")
        raise problem

    def call(self, node: ast.Call, scope: Scope) -> Expression:
        function, receiver = node.func, []
        if isinstance(function, ast.Attribute):
            if not self.is_module(function.value, scope, function.attr):
                receiver = [self.expression(function.value, scope)]
        elif not isinstance(function, ast.Name):
            raise self.outside(node)
        name = "" if receiver else _dotted(function)
        is_known = name in _FUNCTIONS or name in _COPIES or name in _SPELLINGS
        name = _SPELLINGS.get(name, name)
        if name and not is_known:
            in_for = "it can only follow `for ... in`" if name in ("zip", "enumerate") else ""
            detail = f"the rule language has no function `{name}`"
            hint = in_for or suggestion(name, _FUNCTIONS)
            raise self.problem(function, "unknown-name", detail, hint)
        if any(keyword.arg is None for keyword in node.keywords):
            raise self.outside(node)
        keywords = {str(k.arg): self.expression(k.value, scope) for k in node.keywords}
        if any(isinstance(argument, ast.Starred) for argument in node.args):
            arguments = [self.display(node, node.args, scope)]
        elif name == "bool":
            arguments = [self.condition(argument, scope) for argument in node.args]
        else:
            arguments = [self.expression(argument, scope) for argument in node.args]
        if isinstance(function, ast.Attribute) and receiver:
            return self.member(function, ".", receiver + arguments, keywords)
        if name in _COPIES:
            if len(arguments) != 1 or keywords:
                raise self.mismatch(node, f"`{name}` takes one list")
            return self.listed(node, arguments[0])
        if name in ("any", "all") and len(arguments) == 1 and arguments[0].type.kind == "list":
            each = Name(arguments[0].type.inner, "each")
            if (truth := self.truth(node, each)) is not each:
                type = types.list_of(truth.type)
                arguments = [Comprehension(type, truth, ("each",), tuple(arguments))]
        return self.builtin(node, name, arguments, keywords)

    def listed(self, node: ast.expr, value: Expression) -> Expression:
        if value.type.kind != "list":
            raise self.mismatch(node, f"expected a list, found {value.type}", value)
        return value

    def subscript(self, node: ast.Subscript, scope: Scope) -> Expression:
        value = self.listed(node.value, self.expression(node.value, scope))
        if not isinstance(node.slice, ast.Slice):
            item = self.builtin(node, "[]", [value, self.expression(node.slice, scope)])
            is_present = item.type.kind == "optional" and ast.unparse(node) in scope.present_items
            return apply("to value", item) if is_present else item
        bounds = (node.slice.lower, node.slice.upper, node.slice.step)
        given = [self.expression(b, scope) if b else Literal(NONE, None) for b in bounds]
        return self.builtin(node, "[:]", [value, *given])

    def display(self, node: ast.expr, nodes: Sequence[ast.expr], scope: Scope) -> Expression:
        items = [
            (
                (True, self.listed(item, self.expression(item.value, scope)))
                if isinstance(item, ast.Starred)
                else (False, self.expression(item, scope))
            )
            for item in nodes
        ]
        return self.joined(node, items)

    def joined(self, node: ast.expr, items: Sequence[tuple[bool, Expression]]) -> Expression:
        if items and all(item.type == NONE for _, item in items):
            items = [(False, _NO_TENSOR)] * len(items)
        result = display(items)
        if result is None:
            found = ", ".join(dict.fromkeys(str(i.type.inner if s else i.type) for s, i in items))
            is_list = any(item.type.kind == "list" and not starred for starred, item in items)
            detail = f"a list cannot mix {found}"
            hint = "splice a list in with `*`" if is_list else ""
            raise self.problem(node, "wrong-type", detail, hint)
        return result

    def comprehension(
        self, element: ast.expr, clauses: Sequence[ast.comprehension], scope: Scope
    ) -> Expression:
        clause, *inner = clauses
        if clause.is_async or len(clauses) > 4:
            raise self.outside(clause.target)
        pairs = self.targets(clause.target, clause.iter, scope)
        if len({name for name, _ in pairs if name != "_"}) < sum(name != "_" for name, _ in pairs):
            raise self.outside(clause.target, "give each item its own name")
        for name, iterable in pairs:
            scope = scope.bind(name, iterable.type.inner)
        condition = None
        if clause.ifs:
            test = ast.copy_location(ast.BoolOp(ast.And(), clause.ifs), clause.ifs[0])
            condition, scope = self.condition(test, scope), scope.assuming(test, True)
        value = (
            self.comprehension(element, inner, scope) if inner else self.expression(element, scope)
        )
        if value.type == NONE:
            value = _NO_TENSOR
        names, iterables = zip(*pairs)
        result = Comprehension(types.list_of(value.type), value, names, iterables, condition)
        return apply("to flat", result) if inner else result

    def targets(
        self, target: ast.expr, node: ast.expr, scope: Scope
    ) -> list[tuple[str, Expression]]:
        """Each loop variable with the list that it runs over."""
        match target, node:
            case ast.Tuple(parts), ast.Call(ast.Name("zip"), sources, []) if parts:
                if len(parts) == len(sources):
                    return [p for t, s in zip(parts, sources) for p in self.targets(t, s, scope)]
            case ast.Tuple([ast.Name(index), part]), ast.Call(
                ast.Name("enumerate"), [source, *rest], named
            ) if index.isascii() and [k.arg for k in named] in ([], ["start"]):
                pairs = self.targets(part, source, scope)
                count = apply("len", self.repeatable(source, pairs[0][1]))
                match [*rest, *(keyword.value for keyword in named)]:
                    case []:
                        return [(index, apply("range", count)), *pairs]
                    case [start]:
                        first = self.fit(start, self.expression(start, scope), INT)
                        stop = apply("+", self.repeatable(start, first), count)
                        return [(index, apply("range", first, stop)), *pairs]
            case ast.Name(name), _ if name.isascii():
                values = self.listed(node, self.expression(node, scope))
                empty = values.type.item == types.NOTHING
                return [(name, self.fit(node, values, types.list_of(INT)) if empty else values)]
        raise self.outside(target, "loop with one ASCII name per list, `zip` or `enumerate`")

    def conditional(
        self, node: ast.expr, test: Expression, then: Expression, otherwise: Expression
    ) -> Expression:
        type = types.join(then.type, otherwise.type)
        if type is None:
            raise self.mismatch(node, f"one branch is {then.type} and the other {otherwise.type}")
        if type == NONE:
            return then
        result = Conditional(
            type, test, self.fit(node, then, type), self.fit(node, otherwise, type)
        )
        return (
            replace(result, type=type._replace(symbolic=True)) if result.stays_symbolic else result
        )

    def condition(self, node: ast.expr, scope: Scope) -> Expression:
        if not isinstance(node, ast.BoolOp):
            return self.truth(node, self.expression(node, scope))
        is_and, parts = isinstance(node.op, ast.And), []
        for value in node.values:
            parts.append(self.condition(value, scope))
            scope = scope.assuming(value, is_and)
        return self.chain(node, "and" if is_and else "or", parts)

    def chain(self, node: ast.expr, operator: str, parts: Sequence[Expression]) -> Expression:
        if len(parts) > 32:
            raise self.problem(node, "limit-exceeded", f"`{operator}` joins at most 32 conditions")
        result = parts[0]
        for part in parts[1:]:
            result = Logical(BOOL.like(result.type, part.type), operator, result, part)
        return result

    def truth(self, node: ast.expr, value: Expression) -> Expression:
        match value.type.kind:
            case "bool":
                return value
            case "dtype" | "device" | "memory_format":
                return Literal(BOOL, True)
            case "int" | "float":
                return apply("!=", value, Literal(INT, 0))
            case "str":
                return apply("!=", value, Literal(STR, ""))
            case "list":
                return apply(">", apply("len", value), Literal(INT, 0))
            case "optional" if value.type.inner.kind in ("dtype", "device", "memory_format"):
                return apply("is not", value)
            case "optional":
                inner = self.truth(node, apply("to value", self.repeatable(node, value)))
                return self.chain(node, "and", [apply("is not", value), inner])
        hint = "compare it with None" if value.type.kind == "Tensor" else ""
        raise self.problem(node, "wrong-type", f"{value.type} is not a condition", hint)

    def first_that_decides(self, node: ast.BoolOp, scope: Scope) -> Expression:
        """`a or b` and `a and b` for their value, as in `dtype or x.dtype`."""
        is_and, values = isinstance(node.op, ast.And), []
        for operand in node.values:
            values.append(self.expression(operand, scope))
            scope = scope.assuming(operand, is_and)
        if all(value.type.kind == "bool" for value in values):
            return self.chain(node, "and" if is_and else "or", values)
        result = values.pop()
        for value in reversed(values):
            test = self.truth(node, self.repeatable(node, value))
            present = apply("to value", value) if value.type.kind == "optional" else value
            branches = (result, value) if is_and else (present, result)
            if test == Literal(BOOL, True):
                result = branches[0]
                continue
            result = self.shallow(node, self.bounded(node, self.conditional(node, test, *branches)))
        return result

    def arithmetic(self, node: ast.BinOp, scope: Scope) -> Expression:
        left, right = self.expression(node.left, scope), self.expression(node.right, scope)
        kinds = (left.type.kind, right.type.kind)
        match node.op:
            case ast.Add() if kinds == ("list", "list"):
                parts = [v.items if isinstance(v, Display) else ((True, v),) for v in (left, right)]
                return self.joined(node, [*parts[0], *parts[1]])
            case ast.Mult() if "list" in kinds:
                return self.repeated(
                    node, *((left, right) if kinds[0] == "list" else (right, left))
                )
            case ast.LShift() | ast.RShift():
                scale = self.builtin(node, "**", [Literal(INT, 2), right])
                symbol = "*" if isinstance(node.op, ast.LShift) else "//"
                return self.builtin(node, symbol, [self.fit(node.left, left, INT), scale])
            case ast.BitAnd() | ast.BitOr() if kinds == ("bool", "bool"):
                operator = "and" if isinstance(node.op, ast.BitAnd) else "or"
                return self.chain(node, operator, [left, right])
        if type(node.op) not in OPERATORS:
            raise self.outside(node)
        return self.builtin(node, OPERATORS[type(node.op)], [left, right])

    def repeated(self, node: ast.expr, values: Expression, count: Expression) -> Expression:
        """`values * count`. Each new tensor is made again, or the results would alias."""
        result = self.builtin(node, "*", [values, count])
        if "" not in values.type.aliases:
            return result
        unused = "_" * (1 + max((len(n) for n in names_in(values) if not n.strip("_")), default=0))
        times = (apply("range", count),)
        return apply("to flat", Comprehension(types.list_of(values.type), values, (unused,), times))

    def comparison(self, node: ast.Compare, scope: Scope) -> Expression:
        operands = [self.expression(node.left, scope)]
        for operator, operand in zip(node.ops, node.comparators):
            if isinstance(operand, ast.Set) and isinstance(operator, (ast.In, ast.NotIn)):
                operands.append(self.display(operand, operand.elts, scope))
            else:
                operands.append(self.expression(operand, scope))
        for middle in operands[1:-1]:
            self.repeatable(node, middle)
        parts = [self.compare(node, *step) for step in zip(node.ops, operands, operands[1:])]
        return self.chain(node, "and", parts)

    def compare(
        self, node: ast.expr, operator: ast.cmpop, left: Expression, right: Expression
    ) -> Expression:
        symbol = OPERATORS[type(operator)]
        if symbol in ("==", "!=") and NONE in (left.type, right.type):
            value = right if left.type == NONE else left
            if value.type.kind != "optional":
                return Literal(BOOL, (value.type == NONE) == (symbol == "=="))
            return apply("is" if symbol == "==" else "is not", value)
        if {left.type.base, right.type.base} & {"Tensor", "opaque"}:
            detail = f"{left.type} and {right.type} cannot be compared"
            raise self.problem(node, "wrong-type", detail, "compare their shapes or dtypes")
        if symbol == "!=" and (direct := resolve("!=", [left, right])):
            return direct
        result = self.builtin(node, "==" if symbol == "!=" else symbol, [left, right])
        return apply("not", result) if symbol == "!=" or isinstance(operator, ast.NotIn) else result
