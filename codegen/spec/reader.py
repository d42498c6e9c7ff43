"""Spec files in, a checked model and every finding out."""

import functools
import keyword
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from codegen.diagnostics.catalog import catalog
from codegen.diagnostics.document import Document, suggestion
from codegen.diagnostics.errors import SpecError
from codegen.diagnostics.model import Finding
from codegen.files.hashing import digest
from codegen.files.source import Source
from codegen.files.yaml_nodes import YamlNode
from codegen.spec.clause_reader import read_body, report_problem, report_syntax
from codegen.spec.model import RESULT_PARTS, SHIM_KEYS, Op, Shim, Spec, Wrap
from codegen.spec.problem import Problem
from codegen.spec.schema import Schema
from codegen.spec.schema_parser import parse_schema

SPEC_KEYS = ("imports", "checked", *SHIM_KEYS, "ops")
OP_KEYS = (
    *("func", "flagged", "inferred", "probe", "corrects", "wrap", "define", "dispatch"),
    *("requires", "domain", "let", "assume", "returns", "cases", "python", "cpp", "reference"),
)
WRAP_FLAGS = ("random", "autocast", "uniform", "copy", "exact_strides", "backward_writes")
WRAP_KEYS = ("schema", "function", "attributes", "live", "arrays", "differentiable", *WRAP_FLAGS)
#: The user's own keys in an inferred entry, which stay when it is rewritten.
USERS_KEYS = ("define", "dispatch", "python", "cpp", "reference")
_INFERRED_KEYS = ("probes", "device", "library", "calls", "source", "note", "digest")
_UNSIGNED = ("inferred", "probe", *USERS_KEYS)
_BACKENDS = ("CPU", "CUDA", "HIP", "MPS", "XPU", "XLA", "HPU", "MTIA", "PrivateUse1")
DISPATCH_KEYS = (
    *(kind + backend for kind in ("", "Autograd", "Sparse", "Quantized") for backend in _BACKENDS),
    *("Autograd", "AutocastCPU", "AutocastCUDA", "CompositeExplicitAutograd"),
)

_NAME = r"[A-Za-z_][A-Za-z_0-9]*"
_CPP_FUNCTION = re.compile(rf"(::)?{_NAME}(::{_NAME}){{0,8}}")


def load_spec(paths: Iterable[Path], libraries: Iterable[Path] = ()) -> Spec:
    """Reads spec files and ready specs into one Spec. Raises SpecError if they have an error."""
    spec, findings = read_specs(list(map(Source.read, paths)), list(map(Source.read, libraries)))
    if findings:
        raise SpecError(findings)
    return spec


def read_specs(
    sources: Sequence[Source], libraries: Sequence[Source] = ()
) -> tuple[Spec, list[Finding]]:
    """One spec from several files. An op of `sources` replaces the same op of `libraries`."""
    ops: dict[str, Op] = {}
    imports: list[str] = []
    checked: list[tuple[str, str]] = []
    shims: list[Shim] = []
    findings: list[Finding] = []
    for group in (libraries, sources):
        seen: dict[str, Op] = {}
        for source in group:
            document = Document(source)
            top = document.top_level("a spec", SPEC_KEYS)
            modules = (
                _python_name(document, n, "a module") for n in document.items(top.get("imports"))
            )
            imports += filter(None, modules)
            for key in SHIM_KEYS:
                names = (
                    _python_name(document, n, "a name", 2) for n in document.items(top.get(key))
                )
                shims += (Shim(key, name) for name in names if name)
            versions = document.mapping(top.get("checked"), "`checked`")
            checked += [(k, document.text(v, "a version") or "") for k, v in versions.items()]
            for op in filter(None, (_op(document, n) for n in document.items(top.get("ops")))):
                if (first := seen.setdefault(op.name, op)) is not op and op.location:
                    detail = f"{op.name} is already specified at {first.location}"
                    document.report("duplicate-op", op.location, detail)
            findings += sorted(document.findings, key=_position)
        ops |= seen
    return (
        Spec(
            tuple(ops.values()),
            tuple(dict.fromkeys(imports)),
            tuple(checked),
            tuple(sorted({*shims})),
        ),
        findings,
    )


def _position(finding: Finding) -> tuple[int, int]:
    return (finding.location.line, finding.location.column) if finding.location else (0, 0)


@functools.cache
def _flags() -> tuple[str, ...]:
    return tuple(name for name, rule in catalog().items() if rule.generate or rule.failure)


def _op(document: Document, node: YamlNode) -> Op | None:
    keys = document.mapping(node, "an op", OP_KEYS, required=("func",))
    flagged = [
        document.choice(n, "a failure rule", _flags()) for n in document.items(keys.get("flagged"))
    ]
    dispatch = [
        (key, _cpp_name(document, value) or "")
        for names, value in document.mapping(keys.get("dispatch"), "`dispatch`").items()
        for key in _dispatch_keys(document, keys["dispatch"], names)
    ]
    python = _python_name(document, keys.get("python"), "a function", least_parts=2)
    cpp, define = _cpp_name(document, keys.get("cpp")), document.boolean(
        keys.get("define"), "`define`"
    )
    notes = document.mapping(keys.get("inferred"), "`inferred`", _INFERRED_KEYS)
    schema = _schema(document, keys.get("func"))
    if schema is None:
        report_syntax(document, keys)
        return None
    wrap = _wrap(document, keys["wrap"], schema) if "wrap" in keys else None
    probe = keys.get("probe")
    parts = (
        document.choice(n, "a part of a result", RESULT_PARTS)
        for n in document.items(keys.get("corrects"))
    )
    return Op(
        schema,
        read_body(document, keys, wrap.fake_schema if wrap else schema),
        tuple(dict.fromkeys(filter(None, flagged))),
        python,
        cpp,
        define,
        tuple(dict(dispatch).items()),
        wrap,
        "inferred" in keys,
        (
            document.boolean(probe, "`probe`") and ()
            if probe and document.is_boolean(probe)
            else _arguments(document, probe, schema)
        ),
        keys["func"].locate(document.source),
        notes["device"].text if "device" in notes else "",
        notes["library"].text if "library" in notes else "",
        reference=_python_name(document, keys.get("reference"), "a function", least_parts=2),
        corrects=tuple(filter(None, parts)) if "corrects" in keys else None,
        digest=notes["digest"].text if "digest" in notes else "",
        is_edited="digest" in notes and notes["digest"].text != digest_of(node),
    )


def digest_of(entry: YamlNode) -> str:
    """Returns a hash of the keys that the tool writes in an entry, to notice a later edit.

    Comments, quotes and spacing do not count.
    """

    def words(node: YamlNode) -> list[str]:
        if node.kind == "mapping":
            pairs = sorted(node.pairs(), key=lambda pair: pair[0].text)
            kept = (pair for pair in pairs if node is not entry or pair[0].text not in _UNSIGNED)
            return [word for pair in kept for part in pair for word in words(part)]
        return [word for item in node.items for word in words(item)] or ["".join(node.text.split())]

    # The letter keeps YAML from reading it as a number.
    return "h" + digest("\n".join(words(entry)))[:7]


def _schema(document: Document, node: YamlNode | None, name: str = "") -> Schema | None:
    """Parses a schema, or reports why it is invalid. With `name`, it may start at its `(`."""
    if node is None or document.text(node, "a schema") is None:
        return None
    prefix = name if node.text.lstrip().startswith("(") else ""
    try:
        schema = parse_schema(prefix + node.text)
        if not schema.namespace:
            hint = f"write `my_library::{schema.name}`"
            raise Problem("invalid-schema", "the op has no namespace", 0, len(schema.name), hint)
        if schema.variadic_arguments or schema.variadic_returns:
            raise Problem("invalid-schema", "a kernel cannot take `...`", node.text.find("..."), 3)
    except Problem as problem:
        problem.offset -= len(prefix)
        report_problem(document, node, problem)
        return None
    return schema


def _wrap(document: Document, node: YamlNode, original: Schema) -> Wrap | None:
    if document.is_boolean(node):
        return Wrap(original) if document.boolean(node, "`wrap`") else None
    keys: Mapping[str, YamlNode] = document.mapping(node, "`wrap`", WRAP_KEYS)
    schema = _schema(document, keys.get("schema"), original.op) or original
    if _outline(schema) != _outline(original):
        detail = "the wrapper op must have the op's name, arguments and results"
        hint = "it can only change `int` to `SymInt`, and add or remove `(a!)`"
        document.report("invalid-schema", keys["schema"], detail, hint)
    return Wrap(
        replace(schema, namespace=original.namespace),
        _arguments(document, keys.get("differentiable"), schema, tensors=True),
        function=_python_name(document, keys.get("function"), "a function", least_parts=2),
        attributes=_attributes(document, keys),
        live=_converted(document, keys, "live", "str", schema),
        arrays=_converted(document, keys, "arrays", "Tensor", schema),
        **{key: document.boolean(keys.get(key), f"`{key}`") for key in WRAP_FLAGS},
    )


def _converted(
    document: Document, keys: Mapping[str, YamlNode], key: str, base: str, schema: Schema
) -> tuple[str, ...]:
    """The names under `key`: arguments of the type `base`, and for tensors also `result0` and so on."""
    parts = [*zip((argument.name for argument in schema.arguments), schema.arguments)]
    parts += ((f"result{at}", result) for at, result in enumerate(schema.returns) if base != "str")
    names = [name for name, part in parts if part.type.base == base and "function" in keys]
    what = f"a `{base}` of a wrapped function"
    chosen = (document.choice(node, what, names) for node in document.items(keys.get(key)))
    return tuple(filter(None, chosen))


def _attributes(
    document: Document, keys: Mapping[str, YamlNode]
) -> tuple[tuple[str, str], ...] | None:
    kinds: dict[str, str] = {}
    for path, node in document.mapping(keys.get("attributes"), "`attributes`").items():
        kinds[path] = kind = document.text(node, "an attribute's kind") or ""
        is_kind = re.fullmatch(rf"argument|array|=.+|{_NAME}(\.{_NAME})+", kind)
        has_parent = "self" in kinds or path.rpartition(".")[0] in ("", *kinds)
        if not (is_kind and has_parent and "function" in keys):
            hint = "it needs `function`, a parent above it, and `argument`, `array`, a dotted name or `= LITERAL`"
            document.report("wrong-type", node, f"`{path}` cannot be an attribute", hint)
    return tuple(kinds.items()) if "attributes" in keys else None


def _outline(schema: Schema) -> object:
    parts = (*schema.arguments, *schema.returns)
    kinds = [(str(part.type).replace("SymInt", "int"), part.keyword_only) for part in parts]
    return schema.op, schema.rule_names, kinds


def _arguments(
    document: Document, node: YamlNode | None, schema: Schema, tensors: bool = False
) -> tuple[str, ...]:
    pairs = zip(schema.rule_names, schema.arguments)
    names = [name for name, argument in pairs if not tensors or argument.type.base == "Tensor"]
    what = f"{'a tensor' if tensors else 'an'} argument of {schema.op}"
    return tuple(filter(None, (document.choice(n, what, names) for n in document.items(node))))


def _dispatch_keys(document: Document, mapping: YamlNode, names: str) -> list[str]:
    keys = [key.strip() for key in names.split(",")]
    at = next(key for key, _ in mapping.pairs() if key.text == names)
    for key in keys:
        if key not in DISPATCH_KEYS:
            own = "the rule is the Meta kernel; name your own in `cpp`" if key == "Meta" else ""
            hint = own or suggestion(key.upper(), DISPATCH_KEYS) or suggestion(key, DISPATCH_KEYS)
            document.report("unknown-key", at, f"`{key}` is not a backend's dispatch key", hint)
    return keys


def _python_name(
    document: Document, node: YamlNode | None, what: str, least_parts: int = 1
) -> str | None:
    text = document.text(node, what)
    if node is None or text is None:
        return None
    parts = text.replace(":", ".", least_parts - 1).split(".")
    if len(parts) < least_parts or not all(
        p.isidentifier() and not keyword.iskeyword(p) for p in parts
    ):
        example = "package.module" + (".function" if least_parts > 1 else "")
        detail = f"`{text}` is not the dotted name of {what}"
        document.report("wrong-type", node, detail, f"write it as `{example}`")
        return None
    return ".".join(parts)


def _cpp_name(document: Document, node: YamlNode | None) -> str | None:
    text = document.text(node, "a C++ function")
    if node and text and not _CPP_FUNCTION.fullmatch(text):
        detail = f"`{text}` is not the name of a C++ function"
        document.report("wrong-type", node, detail, "write it as `my_library::function`")
        return None
    return text and text.removeprefix("::")
