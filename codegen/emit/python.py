"""The Python package."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from codegen.emit.plan import Plan, run_time_messages
from codegen.emit.python_writer import PythonWriter, annotation, spelling
from codegen.files.escaping import python_string
from codegen.files.manager import FileManager
from codegen.files.resources import PACKAGE
from codegen.spec import types
from codegen.spec.builtin import Builtin
from codegen.spec.derived import DERIVED
from codegen.spec.dtypes import DTYPES, MEMORY_FORMATS
from codegen.spec.lowering import derived_body
from codegen.spec.model import Spec
from codegen.spec.reader import WRAP_FLAGS
from codegen.spec.schema import Argument, Default

_WRITER = PythonWriter()
HELPERS = [builtin for builtin in DERIVED if spelling(builtin).isidentifier()]
_MODULES = {
    "._derived": [spelling(builtin) for builtin in HELPERS],
    "._entry": ["Guard", "Twin", "kernel"],
    "._errors": ["assume", "in_domain", "no_case", "no_rule", "require"],
    "._primitives": """all_of any_of bit_length both broadcast_shapes call_own choose dim_order
        dynamic either equal flatten max_of min_of one_of power repeat shared_order sym_float sym_int sym_max
        sym_min sym_not""".split(),
}
_USES = re.compile(
    r"""  "(?:[^"\\]|\\.)*" | '(?:[^'\\]|\\.)*' | (?<![\w.]) (\w+(?=[(.\[]) | Tensor)""", re.VERBOSE
)


@dataclass(frozen=True)
class Function:
    code: str

    @property
    def uses(self) -> set[str]:
        return set(_USES.findall(self.code))


def write_package(
    files: FileManager, spec: Spec, plans: Sequence[Plan], name: str, shards: int
) -> None:
    folder = f"python/{name}"
    files.write_sharded(
        f"{folder}/_kernels.py",
        [plan for plan in plans if _has_entry(plan)],
        key_fn=lambda plan: plan.op.name,
        env_callable=lambda plan: {"functions": [kernel(plan)]},
        num_shards=shards,
        sharded_keys=("functions",),
        base_env={"imports": _imports, "title": "Fake kernels.", "module": ""},
        template="python/module.py.jinja",
        everything=False,
    )
    files.write_with_template(
        f"{folder}/_derived.py",
        "python/module.py.jinja",
        lambda: {
            "functions": [Function(helper(builtin, _WRITER, builtin.doc)) for builtin in HELPERS],
            "imports": _imports,
            "title": "Built-ins of the rule language. None pins a symbolic size.",
            "module": "._derived",
        },
    )
    files.write_with_template(
        f"{folder}/__init__.py",
        "python/__init__.py.jinja",
        lambda: {
            "imports": spec.imports,
            "shims": spec.shims,
            "shards": [f"_kernels_{n}" for n in range(shards)],
        },
    )
    files.write_with_template(
        f"{folder}/_messages.py",
        "python/_messages.py.jinja",
        lambda: {"messages": run_time_messages()},
    )
    for filename, text in runtime_files().items():
        files.write(f"{folder}/{filename}", text.__str__)
    files.write(f"{folder}/py.typed", lambda: "")


def runtime_files() -> dict[str, str]:
    """The modules that are the same in every package. They are kept formatted."""
    paths = sorted((PACKAGE / "runtime").glob("_[a-z]*.py"))
    return {
        path.name: path.read_text(encoding="utf-8") for path in paths if path.stem != "_messages"
    }


def _has_entry(plan: Plan) -> bool:
    return plan.fake or plan.guard or plan.effect or plan.op.define


def kernel(plan: Plan) -> Function:
    return Function(f"@kernel({', '.join(_options(plan))})\n{function(plan, _WRITER)}")


def function(plan: Plan, writer: PythonWriter) -> str:
    op, schema = plan.op, plan.op.fake_schema
    names = [_WRITER.name(name) for name in schema.rule_names]
    results = [annotation(types.from_schema(result.type), "list") for result in schema.returns]
    returns = f"tuple[{', '.join(results)}]" if len(results) > 1 else (results or ["None"])[0]
    body = list(writer.statements(op.checks if op.python else op.body, are_results=True))
    if op.python:
        given = (n for n, a in zip(names, schema.arguments) if not a.keyword_only)
        named = [
            f"{python_string(a.name)}: {n}"
            for n, a in zip(names, schema.arguments)
            if a.keyword_only
        ]
        arguments = ", ".join(
            [python_string(op.python), *given] + ([f"**{{{', '.join(named)}}}"] if named else [])
        )
        body += [f"results: {returns} = call_own({arguments})", "return results"]
    elif not op.has_rule:
        body.append("return" if schema.needs_no_fake else "raise no_rule()")
    lines = [
        f"def {plan.identifier}({', '.join(_parameters(names, schema.arguments))}) -> {returns}:",
        *(f"    {line}" for line in body),
    ]
    return "\n".join(lines)


def _options(plan: Plan) -> Iterator[str]:
    op, wrap = plan.op, plan.wrap
    yield python_string(op.schema.definition)
    # A Python fake would shadow the author's own C++ kernel.
    if not plan.fake or (op.cpp and not (op.has_rule or op.python or wrap)):
        yield "fake=False"
    elif not plan.replaces_fake:
        yield "stub=True"
    if op.inferred and op.has_checks:
        yield "inferred=True"
    if plan.effect:
        yield "effect=True"
    if op.define and not op.dispatch:
        yield "define=True"
    if wrap:
        positions = [op.fake_schema.rule_names.index(name) for name in wrap.differentiable]
        options = [python_string(plan.twin_signature)]
        options += [f"function={python_string(wrap.function)}"] if wrap.function else []
        if wrap.attributes is not None:
            pairs = (": ".join(map(python_string, pair)) for pair in wrap.attributes)
            options.append(f"attributes={{{', '.join(pairs)}}}")
        options += [f"differentiable={tuple(positions)}"] if positions else []
        options += [f"{flag}=True" for flag in WRAP_FLAGS if getattr(wrap, flag)]
        if plan.returned_arguments:
            options.append(f"returned={plan.returned_arguments}")
        yield f"twin=Twin({', '.join(options)})"
    if plan.guard:
        options = [python_string(plan.guard_arguments)]
        if plan.checks_results:
            options.append(f"results={python_string(plan.guard_results)}")
        if plan.checks_arguments:
            options.append("before=True")
        if len(plan.guarded_positions) < len(op.fake_schema.arguments):
            options.append(f"positions={tuple(plan.guarded_positions)}")
        yield f"guard=Guard({', '.join(options)})"


def _parameters(names: Sequence[str], arguments: Sequence[Argument]) -> Iterator[str]:
    """The dispatcher drops arguments that equal their defaults, so a fake needs them."""
    keyword_only = after_default = False
    for name, argument in zip(names, arguments):
        if argument.keyword_only and not keyword_only:
            keyword_only = True
            yield "*"
        type = types.from_schema(argument.type)
        text = f"{name}: {annotation(type)}"
        if argument.has_default:
            text, after_default = f"{text} = {_default(argument.default, type.base)}", True
        elif after_default and not keyword_only:
            text += " = ()"  # torch lets only a list go without a default here
        yield text


def _default(value: Default, base: str) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(_default(v, base) for v in value)}{',' if len(value) == 1 else ''})"
    if isinstance(value, str):
        return f"torch.device({python_string(value)})" if base == "device" else python_string(value)
    codes = {
        "dtype": {d.code: n for n, d in DTYPES.items()},
        "memory_format": dict(enumerate(MEMORY_FORMATS)),
    }
    if isinstance(value, int) and value in codes.get(base, ()):
        return f"torch.{codes[base][value]}"
    return repr(value)


def helper(builtin: Builtin, writer: PythonWriter, doc: str) -> str:
    parameters = (
        f"{_WRITER.name(p.name)}: {annotation(p.type)}"
        + ("" if p.required else f" = {p.default!r}")
        for p in builtin.parameters
    )
    lines = [
        f"def {spelling(builtin)}({', '.join(parameters)}) -> {annotation(builtin.result)}:",
        *([f'    """{doc}"""'] if doc else []),
        *(f"    {line}" for line in writer.statements(derived_body(builtin), are_results=False)),
    ]
    return "\n".join(lines)


def _imports(functions: Sequence[Function], module: str) -> str:
    used = set[str]().union(*(function.uses for function in functions))
    groups = [
        (["import math"] if "math" in used else [])
        + (["from collections.abc import Sequence"] if "Sequence" in used else []),
        (["import torch"] if "torch" in used else [])
        + (["from torch import Tensor"] if "Tensor" in used else []),
        [
            f"from {home} import {', '.join(sorted(used & set(names)))}"
            for home, names in _MODULES.items()
            if home != module and used & set(names)
        ],
    ]
    return "\n\n".join("\n".join(group) for group in groups if group)
