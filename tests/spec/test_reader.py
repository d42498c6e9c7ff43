"""Every fault of a spec is a finding at its place."""

import textwrap
import time

import pytest

from codegen.files.source import Source
from codegen.spec.reader import read_specs

FUNC = "func: a::f(Tensor x, Tensor? w, int k) -> Tensor"


def read(text):
    return read_specs([Source("ops.yaml", text)])


def entry(body):
    body = body if body.startswith("func") else f"{FUNC}\n{body}"
    return "version: 1\nops:\n  -\n" + textwrap.indent(body, "    ")


# An entry, the rule that it breaks, the text that the finding points at, and part of its hint.
# fmt: off
FAULTS = [
    ("retuns: x", "unknown-key", "retuns", "returns"),
    ("requires: k\nrequires: k", "duplicate-key", "requires", ""),
    ("let: {x: 1}", "duplicate-key", "x", ""),
    ("let: {a: b, b: a}", "unknown-name", "a", ""),
    ("flagged: [missing-fake]", "unknown-name", "missing-fake", "missing-fake-kernel"),
    ("dispatch: {cpu: f}", "unknown-key", "cpu", "CPU"),
    ("cpp: f(); g", "wrong-type", "f(); g", ""),
    ("python: os.system('x')", "wrong-type", "os.system('x')", ""),
    ("func: a::f(Tensr x) -> Tensor", "invalid-schema", "Tensr", "Tensor"),
    ("func: a::f(Tensor in) -> Tensor", "invalid-schema", "in", "in_"),
    ("func: f(Tensor x) -> Tensor", "invalid-schema", "f", "::f"),
    ("returns: x.new_empty(kk)", "unknown-name", "kk", "`k`"),
    ("returns: 'x.new_empty(x.shap)'", "unknown-name", "shap", "shape"),
    ("returns: >\n  x.new_empty(\n  ceildiv(k, 2))", "unknown-name", "ceildiv", "ceil_div"),
    ("returns: x.new_empty(1, dtype=torch.flot16)", "unknown-name", "torch.flot16", "float16"),
    ("returns: x.shape", "wrong-type", "x.shape", ""),
    ("returns: x.new_empty(w.shape)", "wrong-type", "w.shape", "is None"),
    ("returns: x.new_empty(k / 2)", "wrong-type", "x.new_empty", "size"),
    ("func: a::f(Tensor?[] p, int i) -> ()\n"
     "requires: p[i] is None or all(p[i].ndim for i in (0, 1))", "wrong-type", "p[i].ndim", ""),
    ("returns: x", "wrong-type", "x", "empty_like"),
    ("func: a::f(Tensor(a!) x) -> Tensor(a!)\nreturns: x.clone()", "wrong-type", "x.clone()", ""),
    ("func: a::f(Tensor x) -> (Tensor, Tensor)\nlet: {y: x.clone()}\nreturns: [y, y.t()]",
     "wrong-type", "y.t()", "empty_like(y)"),
    ("func: a::f(Tensor x) -> Tensor[]\nlet: {y: x.clone()}\nreturns: '[y] * 2'",
     "wrong-type", "[y] * 2", "empty_like(y)"),
    ("returns: [x.clone(), x.clone()]", "wrong-result-count", "[x.clone(), x.clone()]", ""),
    ("returns: __import__('os')", "unknown-name", "__import__", ""),
    ("requires: (n := k) > 0", "invalid-expression", "n := k", ""),
    ("requires: f'{k}' == 'a'", "invalid-expression", "f'{k}'", ""),
    ("requires: k ? 1", "invalid-expression", "?", ""),
    ("requires: k > 99999999999999999999", "limit-exceeded", "99999999999999999999", ""),
]
# fmt: on


@pytest.mark.parametrize("body, rule, text, hint", FAULTS, ids=[fault[0] for fault in FAULTS])
def test_a_fault_is_one_finding_at_its_place(body, rule, text, hint):
    (finding,) = read(entry(body))[1]
    at = finding.location
    assert (finding.rule.name, at.text[at.column - 1 :][: at.length]) == (rule, text)
    assert hint in finding.hint


def test_all_faults_come_in_one_run_in_file_order():
    body = "retuns: x\nrequires: [j > 0, x.rank == 1]\nlet: {n: k +}\nreturns: x.new_empty(m)"
    findings = read(entry(body) + f"\n  - {FUNC}\n  - func: a::g(")[1]
    assert [(f.location.line, f.rule.name) for f in findings] == [
        (5, "unknown-key"),
        (6, "unknown-name"),
        (6, "unknown-name"),
        (7, "invalid-expression"),
        (8, "unknown-name"),
        (9, "duplicate-op"),
        (10, "invalid-schema"),
    ]


def test_a_fault_in_the_rule_is_found_beside_a_fault_in_its_schema():
    findings = read(entry("func: a::f(Tensr x) -> Tensor\nreturns: x.new_empty(1 +)"))[1]
    assert [f.rule.name for f in findings] == ["invalid-schema", "invalid-expression"]


def test_a_newer_version_asks_for_an_upgrade():
    (finding,) = read("version: 2\nfuture: key")[1]
    assert (finding.rule.name, finding.hint) == ("unsupported-version", "upgrade torch-fakegen")


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40))
EXCESSES = {
    "aliases": f"version: 1\n{ALIASES}",
    "yaml depth": "[" * 100_000,
    "length": entry("requires: k" + " + k" * 2000),
    "depth": entry("requires: " + "-" * 3000 + "k"),
    "parentheses": entry("requires: " + "(" * 1000 + "k" + ")" * 1000),
    "repeated operands": entry("requires: " + "(" * 20 + "k" + " or k) + 1" * 20),
    "clauses": entry("requires:\n" + "  - k > 0\n" * 5000),
    "schema": entry("func: a::f(int" + "[]" * 5000 + " x) -> ()"),
}


@pytest.mark.parametrize("name", EXCESSES)
def test_input_past_a_limit_is_refused_quickly(name):
    start = time.process_time()
    assert len(read(EXCESSES[name])[1]) == 1
    assert time.process_time() - start < 2


def test_the_longest_chain_of_names_is_read():
    names = "".join(f"  n{i}: n{i + 1}{' + 1' * 40}\n" for i in range(99))
    assert not read(entry(f"let:\n{names}  n99: k\nreturns: x.new_empty(n0)"))[1]


@pytest.mark.parametrize(
    "body, reason",
    [
        ("returns: x.new_empty(dynamic())", "depends on the data"),
        ("returns: torch.empty(3)", "another device"),
        ("returns: x.new_empty(3, device='cpu')", "another device"),
        ("returns: x.new_empty(3, device='cpu' if k else x.device)", "another device"),
        ("requires: x.device.type == 'cuda'\nreturns: x.clone()", "reads a device"),
        ("requires: w is None or w.device != x.device\nreturns: x.clone()", "reads a device"),
        ("requires: w is None or w.device == x.device\nreturns: x.clone()", ""),
        ("returns: torch.empty(3, device=x.device)", ""),
    ],
)
def test_a_rule_says_why_cpp_cannot_express_it(body, reason):
    spec, findings = read(entry(body))
    assert not findings
    assert reason in spec.ops[0].python_only and bool(reason) == bool(spec.ops[0].python_only)
