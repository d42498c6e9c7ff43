"""The Python package."""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from codegen.emit import linking
from codegen.emit.formatting import Formatted
from codegen.emit.linking import Import, Module
from codegen.emit.plan import Plan, run_time_messages
from codegen.emit.python_writer import RESERVED, PythonWriter, annotation, spelling
from codegen.files.escaping import python_string
from codegen.files.hashing import stable_hash
from codegen.files.manager import FileManager
from codegen.spec import types
from codegen.spec.builtin import Builtin
from codegen.spec.derived import DERIVED
from codegen.spec.dtypes import DTYPES, MEMORY_FORMATS
from codegen.spec.lowering import derived_body
from codegen.spec.model import Spec
from codegen.spec.reader import WRAP_FLAGS
from codegen.spec.schema import Argument, Default, Schema

_WRITER = PythonWriter()
HELPERS = [builtin for builtin in DERIVED if spelling(builtin).isidentifier()]
#: What a rule or a helper may use, besides the runtime's primitives.
_IMPORTS = """
import math
from collections.abc import Sequence
import torch
from torch import Tensor
"""
#: The module that has each name which an entry's decorator may use.
_FEATURES = {
    "kernel": "_entry",
    "Branches": "_symbolic",
    "DynamicSizes": "_symbolic",
    "Correction": "_corrections",
    "Guard": "_guards",
    "Wrapper": "_wrappers",
    "Effect": "_effects",
    "WriteCheck": "_write_check",
}
#: What the package's `__getattr__` loads.
_LAZY = [Import("._decomposition", name) for name in ("decompose", "export_onnx")]
_USES = re.compile(
    r"""  "(?:[^"\\]|\\.)*" | '(?:[^'\\]|\\.)*' | (?<![\w.]) (\w+(?=[(.\[]) | Tensor)""", re.VERBOSE
)


@dataclass(frozen=True)
class Function:
    """The source of one generated Python function."""

    code: str

    @property
    def uses(self) -> set[str]:
        """The names that it may need to import: `Tensor`, and any before a `(`, `[` or `.`."""
        return set(_USES.findall(self.code))


def write_package(
    files: FileManager, spec: Spec, plans: Sequence[Plan], name: str, shards: int
) -> None:
    """Writes the shards that have an entry, and as much of the runtime as they use."""
    folder, grouped = f"python/{name}", dict[str, list[Plan]]()
    for plan in filter(_has_entry, plans):
        grouped.setdefault(f"_kernels_{stable_hash(plan.op.name) % shards}", []).append(plan)
    functions = functools.cache(lambda shard: list(map(kernel, grouped[shard])))
    for shard in grouped:
        files.write_with_template(
            f"{folder}/{shard}.py",
            "python/module.py.jinja",
            lambda: {
                "functions": functions(shard),
                "import_lines": linking.import_lines(_imports(functions(shard))),
            },
        )
    public = [Import("._guards", "insert_guards"), Import("._registration", "register")]
    has_live_objects = any(plan.wrap and plan.wrap.live for plan in plans)
    if has_live_objects:
        public.append(Import("._objects", "supply"))
    public += (Import("._shims", shim.key) for shim in spec.shims)
    files.write_with_template(
        f"{folder}/__init__.py",
        "python/__init__.py.jinja",
        lambda: {
            "import_lines": linking.import_lines(
                [Import("", "pkgutil"), *public, *(Import(".", shard) for shard in grouped)]
            ),
            "imports": spec.imports,
            "has_live_objects": has_live_objects,
            "shims": spec.shims,
            "shards": sorted(grouped),
        },
    )
    absent = _absent(spec, plans)

    @functools.cache
    def runtime() -> dict[str, str]:
        used = [*public, *_LAZY, *_imports([f for shard in grouped for f in functions(shard)])]
        own = {"_primitives": rule_library(_WRITER, docs=True), "_errors": _errors()}
        return linking.link(_roots(used), own, absent)

    # The features decide which modules there are, so a dry run need not write the rules.
    features = {"Wrapper" for p in plans if p.wrap} | {"Effect" for p in plans if p.calls_once}
    features |= {"Correction" for p in plans if p.op.corrects is not None and _has_entry(p)}
    features |= {"WriteCheck" for plan in plans if plan.checks_writes}
    features |= {"Branches"} if any(p.sizes for p in plans if _has_entry(p)) else set()
    used = [*public, *_LAZY, *(Import(f".{_FEATURES[feature]}", feature) for feature in features)]
    for module in linking.link(_roots(used), {}, absent):
        kind = str if module == "_primitives" else Formatted
        files.write(f"{folder}/{module}.py", lambda: kind(runtime()[module]))
    files.write(f"{folder}/py.typed", lambda: "")


def _absent(spec: Spec, plans: Sequence[Plan]) -> frozenset[str]:
    """Returns the runtime's expressions that are false or empty throughout this package."""
    corrects = any(plan.op.corrects is not None for plan in plans)
    has = {
        "imports": spec.imports,
        "shims": spec.shims,
        "entry.correction": corrects,
        "self.correction": corrects,
        "entry.define": any(plan.op.define for plan in plans),
        "entry.effect": any(plan.calls_once for plan in plans),
        "entry.library": any(plan.op.library for plan in plans),
        "entry.reference": any(plan.op.reference for plan in plans),
        "entry.reference or entry.wrapper": any(p.op.reference or p.wrap for p in plans),
        "entry.sizes": any(plan.sizes for plan in plans),
        "entry.stub": not all(plan.replaces_fake for plan in plans),
        "entry.wrapper": any(plan.wrap for plan in plans),
        "entry.write_check": any(plan.checks_writes for plan in plans),
    }
    return frozenset(expression for expression, value in has.items() if not value)


def _roots(imports: Sequence[Import]) -> list[tuple[str, str]]:
    return [(each.source[1:], each.name) for each in imports if each.source.startswith("._")]


def _imports(functions: Sequence[Function]) -> list[Import]:
    primitives = [*linking.runtime_module("_primitives").definitions, *map(spelling, HELPERS)]
    known = {name: Import("._primitives", name) for name in primitives if name in RESERVED}
    known |= {name: Import(f".{module}", name) for name, module in _FEATURES.items()}
    known |= linking.parse(_IMPORTS).imports
    used = set[str]().union(*(function.uses for function in functions))
    return [known[name] for name in used & known.keys()]


def rule_library(writer: PythonWriter, docs: bool) -> Module:
    """All that a rule can call: the primitives, and the built-ins that are made of them."""
    helpers = (helper(builtin, writer, builtin.doc if docs else "") for builtin in HELPERS)
    derived = linking.parse("\n\n".join([_IMPORTS, *helpers]))
    return linking.runtime_module("_primitives").updated(derived)


def _errors() -> Module:
    """The runtime's module, with the advice of the failure rules in it."""
    pairs = (map(python_string, pair) for pair in run_time_messages().items())
    items = "".join(f"    {kind}: {text},\n" for kind, text in pairs)
    advice = f"#: The next step for each kind of error.\nADVICE = {{\n{items}}}"
    return linking.runtime_module("_errors").updated(linking.parse(advice))


def _has_entry(plan: Plan) -> bool:
    return plan.fake or plan.guard or plan.effect or plan.op.define or bool(plan.op.reference)


def kernel(plan: Plan) -> Function:
    """Returns the op's rule as a function, under the `@kernel` decorator with its options."""
    return Function(f"@kernel({', '.join(_options(plan))})\n{function(plan, _WRITER)}")


def function(plan: Plan, writer: PythonWriter) -> str:
    """Returns the source of the op's rule, as a function that takes the op's arguments."""
    op, schema = plan.op, plan.op.fake_schema
    names = [_WRITER.name(name) for name in schema.rule_names]
    body = list(writer.statements(op.checks if op.python else op.body, are_results=True))
    if op.python:
        arguments = ", ".join([python_string(op.python), *_forwarded(names, schema.arguments)])
        body += [f"results: {_returns(schema)} = call_own({arguments})", "return results"]
    elif not op.has_rule:
        body.append("return" if schema.needs_no_fake else "raise no_rule()")
    lines = [
        f"def {plan.identifier}{signature(schema)}:",
        *(f"    {line}" for line in body),
    ]
    return "\n".join(lines)


def _forwarded(names: Sequence[str], arguments: Sequence[Argument]) -> Iterator[str]:
    """Yields the arguments of a call that passes on these parameters, under the schema's names."""
    keywords = []
    for name, argument in zip(names, arguments):
        if argument.keyword_only:
            keywords.append(f"{python_string(argument.name)}: {name}")
        else:
            yield name
    if keywords:
        yield f"**{{{', '.join(keywords)}}}"


def signature(schema: Schema) -> str:
    """Returns the parameters and the result of a Python function that is called as the op is."""
    names = [_WRITER.name(name) for name in schema.rule_names]
    return f"({', '.join(_parameters(names, schema.arguments))}) -> {_returns(schema)}"


def _returns(schema: Schema) -> str:
    results = [annotation(types.from_schema(result.type), "list") for result in schema.returns]
    if len(results) > 1:
        return f"tuple[{', '.join(results)}]"
    return results[0] if results else "None"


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
    if op.library:
        yield f"library={python_string(op.library)}"
    if op.corrects is not None:
        yield f"correction=Correction({', '.join(map(python_string, op.corrects))})"
    if plan.self_check:
        yield "self_check=True"
    if op.reference:
        yield f"reference={python_string(op.reference)}"
    if plan.checks_writes:
        yield "write_check=WriteCheck()"
    if plan.sizes:
        yield f"sizes={plan.sizes}()"
    if op.define and not op.dispatch:
        yield "define=True"
    if wrap:
        positions = [op.fake_schema.rule_names.index(name) for name in wrap.differentiable]
        options = [python_string(plan.wrapper_signature)]
        if wrap.function:
            options.append(f"function={python_string(wrap.function)}")
        if wrap.attributes is not None:
            pairs = (": ".join(map(python_string, pair)) for pair in wrap.attributes)
            options.append(f"attributes={{{', '.join(pairs)}}}")
        for key, names in (("live", wrap.live), ("arrays", wrap.arrays)):
            if names:
                options.append(f"{key}={_tuple(map(python_string, names))}")
        if positions:
            options.append(f"differentiable={tuple(positions)}")
        options += [f"{flag}=True" for flag in WRAP_FLAGS if getattr(wrap, flag)]
        if plan.returned_arguments:
            options.append(f"returned={plan.returned_arguments}")
        yield f"wrapper=Wrapper({', '.join(options)})"
    if plan.calls_once:
        ordered = "" if plan.is_ordered else ", ordered=False"
        yield f"effect=Effect({python_string(plan.once_signature)}{ordered})"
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
    """Yields each parameter with its default: the dispatcher drops arguments that equal theirs."""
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


def _tuple(items: Iterable[str]) -> str:
    texts = list(items)
    return f"({', '.join(texts)}{',' if len(texts) == 1 else ''})"


def _default(value: Default, base: str) -> str:
    if isinstance(value, tuple):
        return _tuple(_default(item, base) for item in value)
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
    """Returns the source of a derived built-in as a function, with `doc` as its docstring."""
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
