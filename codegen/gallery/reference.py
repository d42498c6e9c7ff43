"""The reference pages' content: built-ins, and the ops of a spec."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from codegen.diagnostics.policy import Policy
from codegen.emit import cpp, python
from codegen.emit.formatting import Formatter
from codegen.emit.plan import Plan, make_plans
from codegen.files import yaml_nodes
from codegen.files.resources import resource
from codegen.files.source import Source
from codegen.files.templates import environment
from codegen.spec.overloads import BUILTINS
from codegen.spec.reader import load_spec
from codegen.spec.tree import Check


@dataclass(frozen=True)
class OpPage:
    """What an op's reference page shows: its entry, its conditions and its generated code."""

    plan: Plan
    entry: str
    requires: list[str]
    domain: list[str]
    python: str
    cpp: str
    no_meta_kernel: str


def builtins() -> Iterator[tuple[str, str]]:
    """Each documented built-in's signature as a rule spells it, and what it does."""
    for builtin in (b for overloads in BUILTINS.values() for b in overloads if b.doc):
        text = (
            builtin.signature.removesuffix("!").replace("SymInt", "int").replace("SymBool", "bool")
        )
        if text[0] in "@.":
            receiver = builtin.parameters[0].type
            rest = text.partition("(")[2].partition(f"self: {receiver}")[2].removeprefix(", ")
            text = f"{receiver}.{builtin.identifier}" + (f"({rest}" if text[0] == "." else rest[1:])
        yield text.replace("= 'contiguous_format'", "= torch.contiguous_format"), builtin.doc


def builtins_page() -> str:
    """Returns the text of `docs/builtins.md`."""
    page = environment(resource("templates")).get_template("docs/builtins.md.jinja")
    return page.render(builtins=builtins())


def op_pages(specs: Sequence[Path], libraries: Sequence[Path], policy: Policy) -> Iterator[OpPage]:
    """Yields a page for each op of these spec files and ready specs, sorted by name."""
    spec, formatter = load_spec(specs, libraries), Formatter({})
    entries = dict(entry for path in (*specs, *libraries) for entry in _entries(Source.read(path)))
    for plan in make_plans(spec, policy):
        op = plan.op
        checks = [statement for statement in op.checks if isinstance(statement, Check)]
        yield OpPage(
            plan,
            entries[op.location.path, op.location.line] if op.location else "",
            [check.text for check in checks if check.key == "requires"],
            [check.text for check in checks if check.key == "domain"],
            formatter(python.kernel(plan).code),
            cpp.meta_kernel(plan) if plan.fake else "",
            cpp.why_no_meta_kernel(plan) if plan.fake else "it needs no fake",
        )


def _entries(source: Source) -> Iterator[tuple[tuple[str, int], str]]:
    """Each entry's text, by the place of its `func`."""
    ops = yaml_nodes.parse(source).get("ops")
    if ops is None:
        return
    for node in ops.items if ops.kind == "sequence" else [ops]:
        if func := node.get("func"):
            margin = " " * (node.locate(source).column - 1)
            text = textwrap.dedent(margin + source.text[node.start : node.end])
            yield (source.path, func.locate(source).line), text
