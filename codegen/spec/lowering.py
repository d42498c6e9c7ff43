"""From an entry's `requires`, `let` and `cases` to the statements of a kernel."""

import ast
import functools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from codegen.spec import types
from codegen.spec.builtin import Builtin
from codegen.spec.checker import check
from codegen.spec.overloads import convert
from codegen.spec.problem import Problem
from codegen.spec.schema import Argument, Schema
from codegen.spec.scope import Scope
from codegen.spec.syntax import Syntax
from codegen.spec.tree import (
    Apply,
    Branch,
    Check,
    Comprehension,
    Conditional,
    Display,
    Expression,
    Let,
    Name,
    NoCase,
    Return,
    Statement,
    uses,
)
from codegen.spec.types import BOOL, Type


@dataclass(frozen=True)
class Case:
    """One `when` and its results. An entry's plain `returns` is a case with no `when`.

    With `bracketed`, the one result was written `[a]`: a list `a`, or a list of just `a`.
    """

    when: Syntax | None
    returns: tuple[Syntax, ...]
    bracketed: bool = False


@dataclass(frozen=True)
class Clauses:
    """A rule as it was written. `checks` pairs `requires` or `domain` with a condition."""

    checks: Sequence[tuple[str, Syntax]] = ()
    let: Mapping[str, Syntax] = field(default_factory=dict)
    assume: Sequence[Syntax] = ()
    cases: Sequence[Case] = ()


def scope_of(schema: Schema) -> Scope:
    """Returns the scope in which a rule starts: the op's arguments, with their types."""
    names = {}
    for name, argument in zip(schema.rule_names, schema.arguments):
        type = types.from_schema(argument.type)
        names[name] = type._replace(aliases=frozenset({name})) if type.base == "Tensor" else type
    return Scope(schema.op, names)


def lower(
    clauses: Clauses, schema: Schema
) -> tuple[tuple[Statement, ...], list[tuple[Syntax, Problem]]]:
    """The kernel's body, and every problem with the expression that has it."""
    results = [types.from_schema(result.type) for result in schema.returns]
    lowering = _Lowering(clauses, results, schema)
    return lowering.body(scope_of(schema)), lowering.problems


@functools.cache
def derived_body(builtin: Builtin) -> tuple[Statement, ...]:
    """Returns the typed statements of a built-in that is written in the rule language."""
    clauses = Clauses(
        [("requires", Syntax.parse(text)) for text in builtin.requires],
        {name: Syntax.parse(text) for name, text in builtin.let.items()},
        cases=[Case(None, (Syntax.parse(builtin.returns),))],
    )
    lowering = _Lowering(clauses, [builtin.result], None)
    body = lowering.body(Scope(builtin.name, {p.name: p.type for p in builtin.parameters}))
    assert not lowering.problems, (builtin.name, lowering.problems)
    return body


@dataclass
class _Block:
    scope: Scope
    statements: list[Statement] = field(default_factory=list)


class _Lowering:
    """Type-checks a rule's clauses, and puts them in order as statements.

    A `let` is placed just before its first use. So `requires` can both protect a `let` and use
    one, and a case makes no data-dependent size that it does not return.
    """

    def __init__(self, clauses: Clauses, results: Sequence[Type], schema: Schema | None) -> None:
        self.clauses, self.results, self.schema = clauses, results, schema
        self.problems: list[tuple[Syntax, Problem]] = []
        self.placed: set[str] = set()
        self.broken: set[str] = set()
        self.placing: list[str] = []
        self.assumed: set[int] = set()

    def body(self, scope: Scope) -> tuple[Statement, ...]:
        block = _Block(scope)
        for key, syntax in self.clauses.checks:
            self.add_check(block, key, syntax)
        for case in self.clauses.cases:
            if case.when is None:
                self.add_return(block, case)
                break
            test = self.checked(block, case.when, BOOL)
            inner = _Block(block.scope.assuming(case.when.node, True))
            self.add_return(inner, case)
            if test:
                block.statements.append(Branch(test, tuple(inner.statements)))
            block.scope = block.scope.assuming(case.when.node, False)
        else:
            if self.clauses.cases:
                block.statements.append(NoCase())
        unused = _Block(block.scope)
        for name in [name for name in self.clauses.let if name not in self.placed]:
            self.place(unused, name)
        for syntax in self.clauses.assume:
            if id(syntax) not in self.assumed and self.checked(unused, syntax, BOOL):
                detail = "`assume` is about a `let` that holds a `dynamic()` size of the result"
                self.report(syntax, "wrong-type", detail, "a precondition goes in `requires`")
        return tuple(block.statements)

    def report(self, syntax: Syntax, rule: str, detail: str, hint: str = "") -> None:
        self.problems.append((syntax, syntax.problem(syntax.node, rule, detail, hint)))

    def checked(self, block: _Block, syntax: Syntax, wanted: Type | None) -> Expression | None:
        if self.clauses.let:
            for name in syntax.names():
                if name in self.placing:
                    self.report(syntax, "unknown-name", f"`{name}` is defined in terms of itself")
                    return None
                self.place(block, name)
                if name in self.broken:
                    return None
        try:
            return check(syntax, block.scope, wanted)
        except Problem as problem:
            self.problems.append((syntax, problem))
            return None

    def place(self, block: _Block, name: str) -> None:
        if name not in self.clauses.let or name in block.scope.names or name in self.broken:
            return
        self.placed.add(name)
        self.placing.append(name)
        value = self.checked(block, self.clauses.let[name], None)
        self.placing.pop()
        if value and value.type.base == "nothing":
            value = convert(value, types.settled(value.type))
            assert value is not None
        elif value and value.type == types.NONE:
            value = convert(value, types.optional(Type("Tensor")))
        if value is None:
            self.broken.add(name)
            return
        block.statements.append(Let(name, value))
        block.scope = block.scope.bind(name, value.type)
        for syntax in self.clauses.assume if uses("dynamic", value) else ():
            names = syntax.names()
            if name in names and not set(names) & set(self.placing):
                self.assumed.add(id(syntax))
                self.add_check(block, "assume", syntax)

    def add_check(self, block: _Block, key: str, whole: Syntax) -> None:
        for syntax in whole.conjuncts():
            condition = self.checked(block, syntax, BOOL)
            before, block.scope = block.scope, block.scope.assuming(syntax.node, True)
            if condition:
                proven = tuple(sorted(block.scope.present - before.present))
                block.statements.append(Check(key, condition, str(syntax), proven))

    def add_return(self, block: _Block, case: Case) -> None:
        returns: Sequence[Syntax] = case.returns
        if case.bracketed and [result.kind for result in self.results] == ["list"]:
            only, value = returns[0], self.checked(block, returns[0], None)
            if value and "[]" not in str(value.type):
                returns = [only.at(ast.copy_location(ast.List([only.node], ast.Load()), only.node))]
        if len(returns) == 1 and len(self.results) != 1:
            returns = _split(returns[0], len(self.results))
        if len(returns) != len(self.results):
            detail = f"the schema has {len(self.results)} results and the rule {len(returns)}"
            self.report(returns[0], "wrong-result-count", detail)
            return
        values, returned = [], set[str]()
        for index, (syntax, wanted) in enumerate(zip(returns, self.results)):
            if self.schema and wanted.kind == "Tensor" and _may_be_none(syntax.node):
                wanted = types.optional(wanted)
            value = self.checked(block, syntax, wanted.plain)
            if not value:
                continue
            if self.schema:
                for detail, hint in _result_faults(self.schema, self.schema.returns[index], value):
                    self.report(syntax, "wrong-type", detail, hint)
            values.append(value)
            for name in _new_tensors(value):
                if name in returned:
                    detail = f"`{name}` is returned more than once, so the results would alias"
                    self.report(syntax, "wrong-type", detail, f"write `torch.empty_like({name})`")
                returned.add(name)
        block.statements.append(Return(tuple(values)))


def _may_be_none(node: ast.expr) -> bool:
    """Whether a result may be a literal None, which stands for an undefined tensor."""
    if isinstance(node, ast.IfExp):
        return _may_be_none(node.body) or _may_be_none(node.orelse)
    return isinstance(node, ast.Constant) and node.value is None


def _split(syntax: Syntax, count: int) -> list[Syntax]:
    """One expression per result, from `(a, b)` or `(a, b) if c else (d, e)`."""
    match syntax.node:
        case ast.Tuple(items) | ast.List(items) if items or not count:
            return [syntax.at(item) for item in items]
        case ast.Constant(None) if not count:
            return []
        case ast.IfExp(test, then, otherwise):
            sides = [_split(syntax.at(side), count) for side in (then, otherwise)]
            if all(len(side) == count for side in sides):
                nodes = (ast.IfExp(test, a.node, b.node) for a, b in zip(*sides))
                return [syntax.at(ast.copy_location(node, syntax.node)) for node in nodes]
    return [syntax]


def _new_tensors(value: Expression) -> list[str]:
    """The names of new tensors that `value` may be, hold or view, as often as it may."""
    if "" not in value.type.aliases:
        return []
    match value:
        case Name(_, name):
            return [name]
        case Apply(_, builtin, arguments) if builtin.view and builtin.name not in ("[]", "[:]"):
            return _new_tensors(arguments[0])
        case Display(_, items):
            return [name for _, item in items for name in _new_tensors(item)]
        case Conditional(_, _, then, otherwise):
            return list((Counter(_new_tensors(then)) | Counter(_new_tensors(otherwise))).elements())
        case Comprehension(_, element, targets):
            return [name for name in _new_tensors(element) if name not in targets] * 2
    return []


def _result_faults(
    schema: Schema, result: Argument, value: Expression
) -> Iterator[tuple[str, str]]:
    """Yields a message and a hint wherever `value` aliases otherwise than the schema declares.

    A fake that aliases what the kernel does not, or the reverse, corrupts a compiled program.
    """
    sets = {name for alias in result.aliases for name in alias.before}
    declared = [
        name
        for name, argument in zip(schema.rule_names, schema.arguments)
        if sets & {name for alias in argument.aliases for name in alias.before}
    ]
    for source in sorted(value.type.aliases):
        if source and source not in declared:
            hint = f"write `torch.empty_like({source})` for a new tensor"
            yield f"the schema does not say that this result aliases `{source}`", hint
        elif declared and not source:
            yield f"the schema says that this result aliases `{declared[0]}`", "return it"
