"""The `custom_op`, with its backward, that a standalone module makes of a wrapped function."""

import ast
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, takewhile

from codegen.emit import python
from codegen.emit.plan import Plan
from codegen.emit.python_writer import PythonWriter
from codegen.emit.writer import Code
from codegen.files.escaping import python_string
from codegen.spec import tree
from codegen.spec.builtin import Precedence
from codegen.spec.schema import Argument, Schema, SchemaType

#: The types that `custom_op` reads from annotations. Any other needs a schema in text.
_INFERRED_RESULTS = ("Tensor", "SymInt", "float", "bool")
_INFERRED_ARGUMENTS = [
    f"{name}{optional}" for name in (*_INFERRED_RESULTS, "str") for optional in ("", "?")
]
#: The longest string that fits on a line among a decorator's arguments.
_STRING_WIDTH = 81
_TENSORS = SchemaType("list", (SchemaType("Tensor"),))
#: A backward op takes these before the function's arguments.
_BACKWARD_ARGUMENTS = (
    Argument("_grads", SchemaType("list", (SchemaType("optional", _TENSORS.parts),))),
    Argument("_needed", SchemaType("list", (SchemaType("bool"),))),
)


class _FakeWriter(PythonWriter):
    """Writes a function's fake, which returns only the `kept` results.

    Its checks have no message of their own, because a traceback shows the condition.
    """

    def __init__(self, kept: Sequence[int]) -> None:
        self._kept = kept

    def apply(self, node: tree.Apply) -> Code:
        """Returns a built-in's code. A limit on a block size becomes one on the size itself.

        `next_power_of_2` would hold a symbolic size between two powers of two.
        """
        match node.builtin.name, node.arguments:
            case "<" | "<=" as name, (tree.Apply(_, inner, (size,)), tree.Literal(_, int(limit))):
                if inner.name == "next_power_of_2" and limit > 1:
                    block = 2 ** ((limit - 1 if name == "<" else limit).bit_length() - 1)
                    text = f"{self.write(size).at(Precedence.SUM)} <= {block}"
                    return Code(text, Precedence.COMPARISON)
        return super().apply(node)

    def check(self, statement: tree.Check) -> str:
        """Returns the line that fails unless the condition holds."""
        function = "_inferred" if statement.key == "domain" else "torch._check"
        return f"{function}({self.text(statement.condition)})"

    def no_case(self) -> str:
        """Returns the line that ends a rule whose cases may all fail."""
        return 'raise NotImplementedError("no case matches")'

    def statements(self, body: Sequence[tree.Statement], are_results: bool) -> Iterator[str]:
        """Yields the lines of `body`. Neighbours that share a `domain` condition get one check."""
        for condition, neighbours in groupby(body, _condition_on_one_tensor):
            group = [self._with_kept_results(statement) for statement in neighbours]
            if condition and len(group) > 1:
                tensors = (self.name(name) for check in group for name in tree.names_in(check))
                yield f"_inferred(all({condition} for t in ({', '.join(tensors)})))"
            else:
                yield from super().statements(group, are_results)

    def _with_kept_results(self, statement: tree.Statement) -> tree.Statement:
        if isinstance(statement, tree.Return):
            return tree.Return(tuple(statement.values[index] for index in self._kept))
        return statement


class _OneTensorWriter(PythonWriter):
    def name(self, name: str) -> str:
        """Returns `t`, which stands for each tensor in turn."""
        return "t"


def _condition_on_one_tensor(statement: tree.Statement) -> str:
    """Returns a `domain` condition as one on `t`; empty for any other statement.

    A symbolic condition does not count, because `all` would need its value.
    """
    if not isinstance(statement, tree.Check) or statement.key != "domain" or statement.present:
        return ""
    nodes = list(tree.walk(statement))
    names = {(node.name, node.type.base) for node in nodes if isinstance(node, tree.Name)}
    is_one_tensor = [base for _, base in names] == ["Tensor"]
    has_loop = any(isinstance(node, tree.Comprehension) for node in nodes)
    if not is_one_tensor or has_loop or statement.condition.type.symbolic:
        return ""
    return _OneTensorWriter().text(statement.condition)


def obstacle(plan: Plan) -> str:
    """Why a plain `custom_op` cannot stand for the wrapped function, if it cannot."""
    wrap = plan.wrap
    assert wrap is not None
    keywords = {a.type.base for a in wrap.schema.arguments if a.keyword_only}
    named = zip(wrap.schema.rule_names, wrap.schema.arguments)
    with_gradient = [*(a for name, a in named if name in wrap.differentiable), *wrap.schema.returns]
    lists = [a for a in with_gradient if a.type.base == "Tensor" and "[]" in str(a.type)]
    causes = {
        "is a method": wrap.attributes is not None,
        "has state, or draws random numbers": plan.calls_once,
        "takes or returns NumPy arrays or live objects": wrap.arrays or wrap.live,
        "depends on autocast": wrap.autocast,
        "returns several ranks or layouts": wrap.uniform,
        "has a gradient and keyword-only arguments": _has_backward(plan) and keywords,
        "has a gradient through a list of tensors": _has_backward(plan) and lists,
        "has a keyword-only tensor": "Tensor" in keywords,
        "has no rule": not (plan.op.has_rule or plan.op.python or wrap.schema.needs_no_fake),
    }
    return next((cause for cause, applies in causes.items() if applies), "")


def public_names(plans: Sequence[Plan]) -> dict[Plan, str]:
    """What the author calls in the place of each function: `Norm` becomes `Norm_op`."""
    uses = Counter(plan.op.schema.name for plan in plans)
    return {
        p: f"{p.op.schema.name if uses[p.op.schema.name] == 1 else p.identifier}_op" for p in plans
    }


def definitions(plan: Plan, public: str) -> str:
    """Returns the op, its fake and its backward. `public` is the name that the author calls."""
    has_pure = bool(plan.written_positions) and _has_backward(plan)
    op = f"_{public}" if has_pure or plan.returned_arguments else public
    pure = f"_{public}_pure"
    parts = [_forward_op(plan, op)]
    if has_pure:
        parts.append(_pure_op(plan, pure, op))
    parts.append(_fake(plan, [op, pure] if has_pure else [op]))
    if _has_backward(plan):
        backward = _backward_op(plan, f"_{public}_backward")
        parts.append(f"@_backward_of({pure if has_pure else op})\n{backward}")
    if op != public:
        body = _call_both(plan, op, pure) if has_pure else _call_and_return_written(plan, op)
        parts.append(_function(public, _bare_signature(plan.op.fake_schema), body))
    return "\n\n\n".join(parts)


def _has_backward(plan: Plan) -> bool:
    """As with a wrapper op, a result that is a written argument has no gradient."""
    return bool(plan.wrap and plan.wrap.differentiable and not plan.returned_arguments)


def _kept(plan: Plan) -> list[int]:
    """Returns the positions of the op's results. An op may not return what it writes."""
    results = range(len(plan.op.fake_schema.returns))
    return [index for index in results if index not in plan.returned_arguments]


def _forward_op(plan: Plan, name: str) -> str:
    """Returns the op that calls the function."""
    assert plan.wrap is not None and plan.wrap.function
    schema, kept = plan.wrap.schema, _kept(plan)
    own = replace(schema, returns=tuple(replace(schema.returns[i], aliases=()) for i in kept))
    args, keywords = _args_variable(schema), _keywords(schema)
    call = f"_call({', '.join([python_string(plan.wrap.function), f'*{args}', *keywords])})"
    if not kept:
        body = [call]
    elif plan.wrap.copy:
        body = [f"results = {call}", f"return _each(torch.clone, {_kept_results(plan)})"]
    else:
        body = [f"results = {call}", f"return _unaliased({_kept_results(plan)}, {args})"]
    is_inferable = _is_inferable(own)
    # The dispatcher drops an argument that equals its default, which only a parameter restores.
    if is_inferable or keywords or any(a.has_default for a in schema.arguments):
        signature, body = python.signature(own), [f"{args} = {_tuple(_positional(schema))}", *body]
    else:
        signature = f"(*{args})"
    return f"{_custom_op(own, states_schema=not is_inferable)}\n{_function(name, signature, body)}"


def _pure_op(plan: Plan, name: str, op: str) -> str:
    """Returns an op that calls `op` on copies of what it writes, and so can have a backward."""
    schema, copies = plan.op.fake_schema, _with_written_copied(plan)
    pure = replace(schema, name=f"{schema.name}_pure", arguments=_read_only(schema))
    rest = f"*{_args_variable(schema)}"
    signature = f"({', '.join([*_names(schema)[: len(copies)], rest])})"
    function = _function(name, signature, [f"return {op}({', '.join([*copies, rest])})"])
    return f"{_custom_op(pure, states_schema=True)}\n{function}"


def _fake(plan: Plan, ops: Sequence[str]) -> str:
    """Returns the rule, registered as the fake of each of `ops`."""
    op, schema, writer = plan.op, plan.op.fake_schema, _FakeWriter(_kept(plan))
    body = list(writer.statements(op.checks if op.python else op.body, are_results=True))
    if op.python:
        given = [python_string(op.python), *_positional(schema), *_keywords(schema)]
        call = f"_call({', '.join(given)})"
        body += [f"results = {call}", f"return {_kept_results(plan)}"] if _kept(plan) else [call]
    used = schema.rule_names if op.python else tree.names_in(*op.body)
    unused = takewhile(lambda name: name not in used, reversed(schema.rule_names))
    signature = _bare_signature(schema, ignored=len(list(unused)))
    decorators = "".join(f"@{name}.register_fake\n" for name in ops)
    return decorators + _function("_", signature, body or ["pass"])


def _backward_op(plan: Plan, name: str) -> str:
    """Returns the op that computes the function's gradients."""
    assert plan.wrap is not None and plan.wrap.function
    schema = replace(
        plan.wrap.schema,
        name=f"{plan.wrap.schema.name}_backward",
        arguments=(*_BACKWARD_ARGUMENTS, *_read_only(plan.wrap.schema)),
        returns=(Argument("", _TENSORS),),
    )
    option = "" if plan.wrap.backward_writes or plan.written_positions else ", copy=False"
    body = [f"return _gradients({python_string(plan.wrap.function)}, *args{option})"]
    return f"{_custom_op(schema, states_schema=True)}\n{_function(name, '(*args)', body)}"


def _call_both(plan: Plan, op: str, pure: str) -> Iterator[str]:
    """Yields the body of a function that takes its results from `pure`, and writes with `op`."""
    schema, copies = plan.op.fake_schema, _with_written_copied(plan)
    args = _args_variable(schema)
    yield f"{args} = {_tuple(_names(schema))}"
    yield f'_needs = [getattr(arg, "requires_grad", False) for arg in {args}]'
    yield "if not (torch.is_grad_enabled() and any(_needs)):"
    yield f"    return {op}(*{args})"
    yield "# An op that writes can have no backward, so the pure one gives the results."
    yield f"results = {pure}({', '.join(copies)}, *{args}[{len(copies)}:])"
    yield f"{op}(*_each(torch.detach, {args}))"
    yield "return results"


def _call_and_return_written(plan: Plan, op: str) -> Iterator[str]:
    """Yields the body of a function that calls `op`, and returns the written arguments too."""
    schema = plan.op.fake_schema
    call = f"{op}({', '.join([*_positional(schema), *_keywords(schema)])})"
    results = {index: f"_result{index}" for index in _kept(plan)}
    yield f"{', '.join(results.values())} = {call}" if results else call
    results |= {index: _names(schema)[at] for index, at in plan.returned_arguments.items()}
    yield f"return {', '.join(name for _, name in sorted(results.items()))}"


def _with_written_copied(plan: Plan) -> list[str]:
    """Returns the arguments up to the last one that is written, with a copy of each such."""
    schema = plan.op.fake_schema
    given = _names(schema)[: max(plan.written_positions) + 1]
    for at in plan.written_positions:
        is_tensor = schema.arguments[at].type.name == "Tensor"
        given[at] = f"{given[at]}.clone()" if is_tensor else f"_each(torch.clone, {given[at]})"
    return given


def _custom_op(schema: Schema, states_schema: bool) -> str:
    """Returns the decorator that defines the op."""
    written = (python_string(a.name) for a in schema.arguments if a.is_written)
    options = [python_string(schema.op), f"mutates_args=[{', '.join(written)}]"]
    if states_schema:
        lines = _broken_at_commas(schema.definition.removeprefix(schema.op))
        options.append(f"schema={' '.join(map(python_string, lines))}")
    return f"@torch.library.custom_op({', '.join(options)})"


def _broken_at_commas(text: str) -> list[str]:
    """Splits a schema into strings that each fit on a line, which black would not do."""
    lines = [""]
    for piece in re.split("(?<=, )", text):
        room = _STRING_WIDTH - (len("schema=") if len(lines) == 1 else 0)
        if lines[-1] and len(lines[-1] + piece) > room:
            lines.append("")
        lines[-1] += piece
    return lines


def _is_inferable(schema: Schema) -> bool:
    """Whether `custom_op` finds this schema in the annotations of a Python function."""
    return (
        _names(schema) == [a.name for a in schema.arguments]
        and all(str(a.type) in _INFERRED_ARGUMENTS for a in schema.arguments)
        and all(str(result.type) in _INFERRED_RESULTS for result in schema.returns)
        # torch does not escape a string when it puts that into a schema.
        and all(a.default.isidentifier() for a in schema.arguments if isinstance(a.default, str))
    )


def _read_only(schema: Schema) -> tuple[Argument, ...]:
    """Returns the arguments with no writes, and no defaults for the dispatcher to drop."""
    return tuple(Argument(a.name, a.type, (), a.length) for a in schema.arguments)


def _names(schema: Schema) -> list[str]:
    return [PythonWriter().name(name) for name in schema.rule_names]


def _positional(schema: Schema) -> list[str]:
    return [name for name, a in zip(_names(schema), schema.arguments) if not a.keyword_only]


def _keywords(schema: Schema) -> list[str]:
    return [f"{a.name}={n}" for n, a in zip(_names(schema), schema.arguments) if a.keyword_only]


def _args_variable(schema: Schema) -> str:
    """Returns a name for the tuple of arguments that is no argument's."""
    name = "args"
    while name in _names(schema):
        name += "_"
    return name


def _kept_results(plan: Plan) -> str:
    """Returns the op's results, as an expression over the function's `results`."""
    items = [f"results[{index}]" for index in _kept(plan)]
    if not plan.returned_arguments:
        return "results"
    return items[0] if len(items) == 1 else f"({', '.join(items)})"


def _tuple(items: Sequence[str]) -> str:
    return ", ".join(items) if len(items) > 1 else f"({''.join(f'{item},' for item in items)})"


def _bare_signature(schema: Schema, ignored: int = 0) -> str:
    """Returns the op's parameters with no annotations. `*_` takes the last `ignored` ones."""
    is_short = ignored > 1 and not _keywords(schema)
    if is_short:
        schema = replace(schema, arguments=schema.arguments[:-ignored])
    function = ast.parse(f"def _{python.signature(schema)}: pass").body[0]
    assert isinstance(function, ast.FunctionDef)
    for parameter in (*function.args.args, *function.args.kwonlyargs):
        parameter.annotation = None
    if is_short:
        function.args.vararg = ast.arg("_")
    return f"({ast.unparse(function.args)})"


def _function(name: str, signature: str, body: Iterable[str]) -> str:
    return "\n    ".join([f"def {name}{signature}:", *body])
