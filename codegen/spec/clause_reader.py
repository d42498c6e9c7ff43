"""Reads the expressions of one entry, and reports their problems at their place in the file."""

import keyword
import re
from collections.abc import Mapping, Sequence

from codegen.diagnostics.document import Document
from codegen.files.yaml_nodes import YamlNode
from codegen.spec.lowering import Case, Clauses, lower
from codegen.spec.problem import Problem
from codegen.spec.schema import Schema
from codegen.spec.syntax import Syntax
from codegen.spec.tree import Statement

MAX_CLAUSES = 200


def report_problem(document: Document, node: YamlNode, problem: Problem) -> None:
    """Reports a problem in an expression, at its place inside the YAML scalar `node`."""
    location = node.locate(document.source, problem.offset, problem.length)
    document.report(problem.rule, location, problem.detail, problem.hint)


def read_body(
    document: Document, keys: Mapping[str, YamlNode], schema: Schema
) -> tuple[Statement, ...]:
    """Returns the typed statements of an entry's rule, and reports its errors to `document`."""
    reader = _ClauseReader(document, schema)
    checks = [
        (key, syntax) for key in ("requires", "domain") for syntax in reader.all(keys.get(key))
    ]
    clauses = Clauses(
        checks, reader.let(keys.get("let")), reader.all(keys.get("assume")), reader.cases(keys)
    )
    body, problems = lower(clauses, schema)
    for syntax, problem in problems:
        # A `let` that did not parse has its own error; its uses need none.
        faulty = syntax.text[problem.offset :][: problem.length]
        if syntax.origin and faulty not in reader.unreadable:
            report_problem(document, syntax.origin, problem)
    return body


def report_syntax(document: Document, keys: Mapping[str, YamlNode]) -> None:
    """Reports the syntax errors in the rule of an entry whose schema could not be read."""
    reader = _ClauseReader(document, Schema("", "", "", (), ()))
    reader.let(keys.get("let"))
    cases = document.items(keys.get("cases"))
    nodes = [keys.get(key) for key in ("requires", "domain", "assume", "returns")]
    for node in nodes + [case.get(key) for case in cases for key in ("when", "returns")]:
        reader.all(node)


class _ClauseReader:
    def __init__(self, document: Document, schema: Schema) -> None:
        self.document, self.schema = document, schema
        self.unreadable: set[str] = set()

    def one(self, node: YamlNode) -> Syntax | None:
        if node.kind == "sequence" and all(item.kind == "scalar" for item in node.items):
            node = _joined(node.items, node, "[{}]")
        if node.kind != "scalar" or not node.text.strip():
            hint = "put it in quotes" if node.kind == "mapping" else ""
            self.document.report("wrong-type", node, "expected an expression", hint)
            return None
        spelled = {"true": "True", "false": "False", "null": "None", "~": "None"}
        try:
            return Syntax.parse(spelled.get(node.text, node.text), node)
        except Problem as problem:
            report_problem(self.document, node, problem)
            return None

    def items(self, node: YamlNode | None) -> list[YamlNode]:
        """A list's items. YAML cuts `[f(a, b)]` at the comma; that is undone here."""
        items: list[YamlNode] = []
        for item in self.document.items(node):
            if node and node.flow and items and items[-1].flow and item.kind == "scalar":
                item = _joined([items.pop(), item], item, "{}")
            bare = re.sub(r"\"[^\"]*\"|'[^']*'", "", item.text)
            if item.kind == "scalar":
                is_open = bare.count("(") > bare.count(")") and (item.plain or item.flow)
                item = YamlNode(item.kind, item.start, item.end, item.text, [], item.plain, is_open)
            items.append(item)
        if node and len(items) > MAX_CLAUSES:
            self.document.report("limit-exceeded", node, f"a list has at most {MAX_CLAUSES} items")
            return []
        return items

    def all(self, node: YamlNode | None) -> list[Syntax]:
        return [syntax for item in self.items(node) if (syntax := self.one(item))]

    def let(self, node: YamlNode | None) -> dict[str, Syntax]:
        result = {}
        names = self.document.mapping(node, "`let`")
        if node and len(names) > MAX_CLAUSES // 2:
            self.document.report("limit-exceeded", node, f"at most {MAX_CLAUSES // 2} names fit")
            self.unreadable |= set(names)
            return {}
        for key, value in node.pairs() if node and names else ():
            name = key.text
            if not (name.isidentifier() and name.isascii()) or keyword.iskeyword(name):
                self.document.report("wrong-type", key, f"`{name}` cannot be a name")
            elif name in self.schema.rule_names:
                detail = f"`{name}` is already an argument of {self.schema.op}"
                self.document.report("duplicate-key", key, detail, "choose another name")
            elif syntax := self.one(value):
                result[name] = syntax
            else:
                self.unreadable.add(name)
        return result

    def cases(self, keys: Mapping[str, YamlNode]) -> list[Case]:
        if "returns" in keys and "cases" in keys:
            detail, hint = "an op has `returns` or `cases`, not both", "make it the last case"
            self.document.report("duplicate-key", keys["returns"], detail, hint)
        entries = [
            self.document.mapping(item, "a case", ("when", "returns"), ("returns",))
            for item in self.items(keys.get("cases"))
        ] or [dict(keys)]
        cases = []
        for entry, following in zip(entries, [*entries[1:], None]):
            when = self.one(entry["when"]) if "when" in entry else None
            if "when" not in entry and "returns" in entry and following is not None:
                detail = "only the last case can go without `when`"
                self.document.report("missing-key", entry["returns"], detail)
            returns = self.returns(entry["returns"]) if "returns" in entry else None
            if returns is not None and (when or "when" not in entry):
                cases.append(Case(when, returns, entry["returns"].kind == "sequence"))
        return cases

    def returns(self, node: YamlNode) -> tuple[Syntax, ...] | None:
        results = self.schema.returns
        items = self.items(node)
        if node.kind == "sequence" and len(results) == 1 and results[0].type.name == "list":
            # `returns: [a, b]` for a `Tensor[]` is the list itself.
            is_list = len(items) != 1 or (node.flow and " for " in items[0].text.rpartition(")")[2])
            items = [node] if is_list and not (items and items[0].text.startswith("[")) else items
        if len(items) != len(results) and (node.kind == "sequence" or not items):
            detail = f"the schema has {len(results)} results and the rule {len(items)}"
            hint = "leave `returns` out for a stub" if node.is_null else ""
            self.document.report("wrong-result-count", node, detail, hint)
            return None
        parsed = [self.one(item) for item in items]
        return tuple(filter(None, parsed)) if all(parsed) else None


def _joined(parts: Sequence[YamlNode], whole: YamlNode, form: str) -> YamlNode:
    start = min([whole.start, *(part.start for part in parts)])
    quoted = form == "{}"
    texts = (repr(p.text) if quoted and not (p.plain or p.flow) else p.text for p in parts)
    return YamlNode("scalar", start, whole.end, form.format(", ".join(texts)), plain=True)
