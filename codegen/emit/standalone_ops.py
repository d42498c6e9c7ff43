"""The `custom_op`, with its backward, that a standalone module makes of a wrapped function."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from codegen.emit.plan import Plan
from codegen.emit.python_writer import PythonWriter
from codegen.files.escaping import python_string
from codegen.spec.schema import Argument, Schema


def obstacle(plan: Plan) -> str:
    """Why a plain `custom_op` cannot stand for the wrapped function, if it cannot."""
    wrap = plan.wrap
    assert wrap is not None
    keywords = {a.type.base for a in wrap.schema.arguments if a.keyword_only}
    causes = {
        "is a method": wrap.attributes is not None,
        "has state, or draws random numbers": plan.calls_once,
        "depends on autocast": wrap.autocast,
        "returns several ranks or layouts": wrap.uniform,
        "has a gradient and keyword-only arguments": _has_backward(plan) and keywords,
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


def definitions(plan: Plan, public: str, fake: str) -> str:
    """The op, its fake and its backward. `fake` is the rule's function."""
    assert plan.wrap is not None and plan.wrap.function
    schema, function = plan.wrap.schema, python_string(plan.wrap.function)
    written, returned = plan.written_positions, plan.returned_arguments
    kept = [index for index in range(len(schema.returns)) if index not in returned]
    own = replace(schema, returns=tuple(replace(schema.returns[i], aliases=()) for i in kept))
    keeping = [f"@keeping({', '.join(map(str, kept))})"] if returned else []
    decorators = ["@copying" if plan.wrap.copy else "@owning", *keeping] if kept else keeping
    has_pure = bool(written) and _has_backward(plan)
    ops = [f"_{public}" if has_pure or returned else public]
    parts = [_custom_op(ops[0], own, decorators, f"call({function}, *args, **kwargs)")]
    if has_pure:
        ops.append(f"_{public}_pure")
        arguments = tuple(replace(argument, aliases=()) for argument in own.arguments)
        pure = replace(own, name=f"{own.name}_pure", arguments=arguments)
        body = f"call({function}, *copies(args, {', '.join(map(str, written))}))"
        parts.append(_custom_op(ops[1], pure, decorators, body))
    parts.append("\n".join([*(f"@{op}.register_fake" for op in ops), *keeping, fake]))
    if _has_backward(plan):
        parts.append(_register_autograd(plan, ops[-1], function))
    if has_pure:
        parts.append(f"{public} = functools.partial(call_writing, {', '.join(ops)}, {written})")
    elif returned:
        header = fake.partition("\n")[0].replace(plan.identifier, public, 1)
        body = "".join(f"\n    {line}" for line in _caller(plan, ops[0], kept))
        parts.append(header + body)
    return "\n\n\n".join(parts)


def _has_backward(plan: Plan) -> bool:
    """As with a wrapper op, a result that is a written argument has no gradient."""
    return bool(plan.wrap and plan.wrap.differentiable and not plan.returned_arguments)


def _custom_op(name: str, schema: Schema, decorators: Sequence[str], body: str) -> str:
    written = "".join(f"{python_string(a.name)}, " for a in schema.arguments if a.is_written)
    signature = python_string(schema.definition.removeprefix(schema.op))
    mutated = f"[{written.removesuffix(', ')}]"
    options = f"{python_string(schema.op)}, mutates_args={mutated}, schema={signature}"
    lines = [f"@torch.library.custom_op({options})", *decorators]
    return "\n".join([*lines, f"def {name}(*args: Any, **kwargs: Any) -> Any:\n    return {body}"])


def _register_autograd(plan: Plan, op: str, function: str) -> str:
    assert plan.wrap is not None
    schema = plan.wrap.schema
    name = replace(schema, name=f"{schema.name}_backward").op
    arguments = ", ".join(str(Argument(a.name, a.type, (), a.length)) for a in schema.arguments)
    writes = ", writes=True" if plan.wrap.backward_writes or plan.written_positions else ""
    backward = f"backward_op({python_string(name)}, {python_string(arguments)}, {function}{writes})"
    return f"{op}.register_autograd({backward}, setup_context=save_arguments)"


def _caller(plan: Plan, op: str, kept: Sequence[int]) -> Iterator[str]:
    """The body of a function that calls `op`, and returns the written arguments too."""
    schema = plan.op.fake_schema
    names = [PythonWriter().name(name) for name in schema.rule_names]
    pairs = zip(names, schema.arguments)
    given = ", ".join(f"{a.name}={name}" if a.keyword_only else name for name, a in pairs)
    results = {index: f"fakegen_result{index}" for index in kept}
    yield f"{', '.join(results.values())} = {op}({given})".removeprefix(" = ")
    results |= {index: names[position] for index, position in plan.returned_arguments.items()}
    yield f"return {', '.join(name for _, name in sorted(results.items()))}"
