"""What each fuzzer starts from, and what must hold of any input. A check raises on a fault."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from codegen.diagnostics.policy import Policy
from codegen.diagnostics.text import render_text
from codegen.emit import cpp, deploy, python
from codegen.emit.formatting import Formatter
from codegen.emit.plan import make_plans
from codegen.files.errors import FakegenError
from codegen.files.resources import resource
from codegen.files.source import Source
from codegen.spec.derived import DERIVED
from codegen.spec.problem import Problem
from codegen.spec.reader import read_specs
from codegen.spec.schema_parser import parse_schema
from codegen.spec.tree import Return, walk
from fuzzing.mutation import edit_lines, edit_tokens, graft

_SCHEMA = (
    "a::f(Tensor x, Tensor? y, Tensor[] xs, Tensor?[] ys, SymInt k, int n, int[] dims, float p, "
    "bool flag, str mode, ScalarType? dtype, Device device, Scalar s, Generator? g) -> Tensor"
)
_SCHEMAS = (
    _SCHEMA,
    "a::f.out(Tensor(a) x, int[2] stride=1, *, Tensor(b!) out) -> (Tensor(a) view, Tensor(b!))",
    'a::f(Tensor! x, int!? n=None, str s="a\\n\\101", float p=-1e-5, Device d="cuda:1") -> ()',
    "a::f(Tensor(a -> *)[] x, bool[3] m=[True, False, True], ScalarType t=long) -> Tensor(a)[]",
    "a::f(Dict(str, (int, t[])) d, __torch__.torch.classes.a.B b, complex c=1j) -> (int, Any?)",
    "a::f(Tensor lambda, Tensor lambda, Scalar s=1, MemoryFormat? m=0, SymInt[] z=[]) -> SymInt",
)
_EXPRESSIONS = (
    "x.new_empty((*x.shape[:-1], ceil_div(x.shape[-1], k)), dtype=dtype or torch.int64)",
    "torch.empty_like(y if y is not None else xs[0], memory_format=torch.channels_last)",
    "[t.size(i) * n for i, t in enumerate(xs) if t.ndim > i]",
    "max(a + b for a, b in zip(dims, x.stride())) // 2**n % -k",
    "mode in ('sum', \"it's\") and not flag or 0 <= p < 1.5",
    "torch.empty(dynamic(min=1, max=x.numel()), device='cpu')",
    "[None if t is None else t.new_empty([1] * n + list(dims[::-1])) for t in ys]",
    "any(d != 1 for ds in [dims, x.shape] for d in ds) == (x.device == device)",
    "int(math.floor(s * p / 3)) << min(k, len(xs), abs(n)) if flag else sum(range(n))",
    "x.transpose(0, n).contiguous().to(torch.promote_types(x.dtype, torch.half))",
    "[[], [None, []][n] or ()] if any([] for d in dims) else None",
    *(text for builtin in DERIVED for text in (builtin.returns, *builtin.let.values())),
)
_SPEC = """\
version: 1
imports: [library.ops]
checked: {library: "1.0"}
ops:
  - &first
    func: a::f(Tensor x, int k, str mode="a") -> (Tensor, Tensor[])
    flagged: [missing-fake-kernel]
    inferred: {probes: 3, device: cpu}
    probe: [k]
    wrap: {schema: "(Tensor x, SymInt k, str mode) -> (Tensor, Tensor[])", differentiable: [x]}
    domain: k < 9
    let: {n: dynamic(), m: n + 1}
    assume: [n > 0]
    cases:
      - when: mode == "a"
        returns: [x.new_empty(m), []]
      - returns: >-
          x.new_empty(n, k), [x.clone()]
  - <<: *first
    func: a::g(Tensor x, int k, str mode) -> (Tensor, Tensor[])
  - func: a::h(Tensor(a!) x, *, int k) -> Tensor(a!)
    wrap: {function: library.h, random: true}
    python: library.fake
    cpp: library::meta
"""


def check_spec(content: bytes) -> bool:
    """Whether it was accepted. Then it must give code; else findings with a place."""
    try:
        source = Source.decode("ops.yaml", content)
    except FakegenError as error:
        assert re.match(r"ops\.yaml:\d+:\d+: ", str(error))
        return False
    spec, findings = read_specs([source])
    lines = source.text.split("\n")
    for place in (finding.location for finding in findings):
        assert place and 1 <= place.column <= len(lines[place.line - 1]) + 1, place
    assert render_text(findings).replace("\n", "").isprintable()
    for op in () if findings else spec.ops:
        # A clause that fails without a finding leaves a result out.
        returns = [node for node in walk(*op.body) if isinstance(node, Return)]
        assert all(len(node.values) == len(op.schema.returns) for node in returns)
    for plan in () if findings else make_plans(spec, Policy()):
        code = python.kernel(plan).code
        compile(code.encode(), "kernel", "exec")
        compile(Formatter({})(code), "formatted", "exec")
        for text in (cpp.meta_kernel(plan), deploy.shim(plan, cpp.rule_function).rule):
            assert text.replace("\n", "").isprintable()
    return not findings


def _check_entry(**keys: object) -> bool:
    spec = {"version": 1, "ops": [{"flagged": "missing-fake-kernel", **keys}]}
    return check_spec(json.dumps(spec, ensure_ascii=False).encode())


def check_schema(text: str) -> bool:
    try:
        schema = parse_schema(text)
    except Problem as problem:
        assert 0 <= problem.offset <= len(text)
        return False
    assert str(parse_schema(schema.definition)) == str(schema)
    return _check_entry(func=text, define=True, wrap=len(text) % 2 == 0)


def check_expression(text: str) -> bool:
    uses = ({"requires": [text]}, {"let": {"v": text}, "returns": "v"})
    # A `let` is emitted only where it is used, and this use takes a value of any type.
    anything = {"let": {"v": text}, "returns": "x.new_empty(len([v]))"}
    return any(_check_entry(func=_SCHEMA, **keys) for keys in (*uses, anything))


@dataclass(frozen=True)
class Target:
    seeds: Sequence[str]
    mutations: Sequence[Callable[..., str]]
    check: Callable[[str], bool]


def _check_saved(text: str) -> bool:
    encoding = ("utf-8", "utf-8", "utf-16", "latin-1")[len(text) % 4]
    return check_spec(text.encode(encoding, "replace"))


TARGETS = {
    "schema": Target(_SCHEMAS, [edit_tokens], check_schema),
    "expression": Target(_EXPRESSIONS, [edit_tokens, graft, graft], check_expression),
    "spec": Target(
        [_SPEC, _SPEC, (resource("yaml") / "ops.yaml").read_text(encoding="utf-8")],
        [edit_tokens, edit_lines],
        _check_saved,
    ),
}
