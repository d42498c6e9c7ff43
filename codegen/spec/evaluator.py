"""Runs a rule on metadata, without torch. Lists are tuples, and tensors are TensorMeta."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from codegen.spec import tree
from codegen.spec.builtin import Builtin
from codegen.spec.lowering import derived_body
from codegen.spec.problem import Refusal

Values = Mapping[str, Any]
Function = Callable[[Values], Any]

#: Under this key, `values` holds the function (min, max) -> int that answers `dynamic()`.
DYNAMIC = "dynamic()"

_FAILURES = (IndexError, ZeroDivisionError, ValueError, OverflowError)


def evaluator(body: Sequence[tree.Statement]) -> Callable[[Values], tuple[Any, ...] | None]:
    """A function from arguments to results, or to None for a stub. It raises Refusal."""
    return _refusing(_block(body))


def expression_evaluator(expression: tree.Expression) -> Function:
    """Returns a function from the values of names to the expression's value. It raises Refusal."""
    return _refusing(_compile(expression))


def _refusing(function: Function) -> Function:
    def run(values: Values) -> Any:
        try:
            return function(values)
        except _FAILURES as error:
            raise Refusal(str(error)) from None

    return run


def _block(body: Sequence[tree.Statement]) -> Function:
    steps = [_step(statement) for statement in body]

    def run(arguments: Values) -> Any:
        values = dict(arguments)
        for step in steps:
            if (results := step(values)) is not None:
                return results
        return None

    return run


def _step(statement: tree.Statement) -> Callable[[dict[str, Any]], Any]:
    def refuse(reason: str) -> None:
        raise Refusal(reason)

    match statement:
        case tree.Let(name, expression):
            value = _compile(expression)
            return lambda v: v.__setitem__(name, value(v))
        case tree.Check(key, expression, text):
            holds = _compile(expression)
            return lambda v: None if holds(v) else refuse(f"{key} `{text}`")
        case tree.Branch(expression, body):
            test, inner = _compile(expression), _block(body)
            return lambda v: inner(v) if test(v) else None
        case tree.Return(expressions):
            results = [_compile(expression) for expression in expressions]
            return lambda v: tuple(result(v) for result in results)
    return lambda v: refuse("no case matches")


def _compile(node: tree.Expression) -> Function:
    match node:
        case tree.Literal(_, value):
            return lambda v: value
        case tree.Name(_, name):
            return lambda v: v[name]
        case tree.Apply():
            return _apply(node)
        case tree.Display(_, items):
            parts = [(starred, _compile(item)) for starred, item in items]
            return lambda v: tuple(
                [x for starred, part in parts for x in (part(v) if starred else (part(v),))]
            )
        case tree.Comprehension():
            return _comprehension(node)
        case tree.Conditional():
            test, then, otherwise = map(_compile, (node.test, node.then, node.otherwise))
            return lambda v: then(v) if test(v) else otherwise(v)
        case tree.Logical():
            left, right = _compile(node.left), _compile(node.right)
            if node.operator == "and":
                return lambda v: left(v) and right(v)
            return lambda v: left(v) or right(v)


def _apply(node: tree.Apply) -> Function:
    arguments = [_compile(argument) for argument in node.arguments]
    if node.builtin.name == "dynamic":
        return lambda v: v[DYNAMIC](*[argument(v) for argument in arguments])
    function = implementation(node.builtin)
    if len(arguments) == 1:
        only = arguments[0]
        return lambda v: function(only(v))
    if len(arguments) == 2:
        first, second = arguments
        return lambda v: function(first(v), second(v))
    return lambda v: function(*[argument(v) for argument in arguments])


@functools.cache
def implementation(builtin: Builtin) -> Callable[..., Any]:
    """Returns the function that computes a built-in on metadata."""
    if builtin.evaluate:
        return builtin.evaluate
    names, body = [p.name for p in builtin.parameters], _block(derived_body(builtin))
    # Inference asks for the same few shapes again and again.
    return functools.lru_cache(1 << 14)(lambda *values: body(dict(zip(names, values)))[0])


def _comprehension(node: tree.Comprehension) -> Function:
    element, iterables = _compile(node.element), [_compile(i) for i in node.iterables]
    condition = _compile(node.condition) if node.condition else None

    def run(values: Values) -> tuple[Any, ...]:
        inner, result = dict(values), []
        for items in zip(*[iterable(values) for iterable in iterables]):
            inner.update(zip(node.targets, items))
            if condition is None or condition(inner):
                result.append(element(inner))
        return tuple(result)

    return run
