"""The report of a program that draft export made, as findings."""

import re
from dataclasses import replace
from typing import Any

from codegen.diagnostics.catalog import catalog
from codegen.diagnostics.model import Finding, Frame
from codegen.diagnostics.stacks import place
from codegen.evidence.capture import Stack
from codegen.files.errors import FakegenError
from codegen.observe import private, stacks
from codegen.observe.trace import dynamic_shapes


def findings_of(program: Any) -> list[Finding]:
    """Returns a finding per failure in the program's report. Raises FakegenError without one."""
    failures = private.draft_failures(program)
    if failures is None:
        raise FakegenError(
            "this program has no report: scan takes one from torch.export.draft_export"
        )
    rules = {rule.failure: rule for rule in catalog().values() if rule.failure}
    findings = []
    for kind, data in failures:
        op = str(data.get("op", "")).replace(".", "::", 1).removesuffix(".default")
        stack = _op_stack(program, data["op"]) if op else _user_stack(data.get("user_stack", ()))
        finding = rules[kind].finding(
            stacks.blamed(stack, in_forward=bool(op)),
            op=op,
            subject="the model",
            detail=data.get("reason", ""),
            expression=data.get("expr", ""),
            value=data.get("result", ""),
        )
        details = [(str(s), str(source)) for s, source in data.get("symbol_to_sources", {}).items()]
        details += [
            (n, str(v)) for n, v in (data.get("frame_locals") or {}).get("locals", {}).items() if v
        ]
        if "new_dynamic_shapes" in data:
            details.append(("dynamic_shapes", dynamic_shapes.source(data["new_dynamic_shapes"])))
        findings.append(
            replace(finding, stack=stack, details=tuple(details), count=data.get("occurrences", 1))
        )
    return findings


def _user_stack(entries: Any) -> Stack:
    files = private.interned_files()
    frames = (
        Frame(place(files.get(e["filename"], "?"), int(e["line"])), e["name"]) for e in entries
    )
    return tuple(frame for frame in frames if not stacks.is_machinery(frame.location.path))[::-1]


def _op_stack(program: Any, op: str) -> Stack:
    """Returns the stack of the op's first node, because a kernel's failure has none."""
    graphs = (module.graph for module in program.graph_module.modules() if hasattr(module, "graph"))
    nodes = (node for graph in graphs for node in graph.nodes if str(node.target) == op)
    trace = next((node.meta["stack_trace"] for node in nodes if node.meta.get("stack_trace")), "")
    found = re.findall(r'File "(.*)", line (\d+), in (\S+)', trace)
    frames = (Frame(place(path, int(line)), function) for path, line, function in found)
    return tuple(frame for frame in frames if not stacks.is_machinery(frame.location.path))[::-1]
