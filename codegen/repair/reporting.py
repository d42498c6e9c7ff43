"""Examinations as findings."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from codegen.diagnostics.catalog import rule
from codegen.diagnostics.model import Finding, Frame
from codegen.evidence.capture import Stack, Target
from codegen.evidence.probes import Arguments, show
from codegen.examine.report import Examination, Fault
from codegen.files.source import Location
from codegen.observe import stacks


def sites(target: Target, opaque: Collection[str]) -> list[tuple[Stack, int]]:
    """Where tracing would meet the target: not inside a function that becomes an op itself."""
    return [
        (stack, n) for (stack, inside), n in target.sites.items() if not set(inside) & set(opaque)
    ]


def call_text(target: Target, arguments: Arguments) -> str:
    return ", ".join(
        f"{name}={show(value)}" for name, value in zip(target.schema.rule_names, arguments)
    )


def fault_findings(target: Target, fault: Fault, opaque: Collection[str] = ()) -> Iterator[Finding]:
    name, detail, rows = fault.difference
    details = [("call", call_text(target, fault.probe.arguments))] if fault.probe else []
    for stack, count in sites(target, opaque):
        finding = rule(name).finding(
            stacks.blamed(stack),
            op=target.name,
            detail=detail,
            function=target.function,
            called=target.called,
        )
        yield replace(finding, count=count, stack=stack, comparison=rows, details=tuple(details))


def refused(refusals: Iterable[tuple[str, str, Stack]]) -> list[Finding]:
    """Functions that leave torch and cannot become ops."""
    make = rule("unsupported-argument").finding
    return [
        replace(make(stacks.blamed(stack), function=name, detail=reason), stack=stack)
        for name, reason, stack in refusals
    ]


def unexplained(examination: Examination) -> Finding:
    target = examination.target
    cause = f", and it was not probed: {examination.unprobed}" * bool(examination.unprobed)
    finding = rule("unexplained-op").finding(
        stacks.blamed(target.calls[0].stack), op=target.name, detail=examination.failure + cause
    )
    calls = (
        f"({call_text(target, c.arguments)}) -> {show(c.outcome.results)}" for c in target.calls
    )
    return replace(finding, details=(("calls seen", "\n".join(dict.fromkeys(calls))),))


def tidy(findings: Iterable[Finding]) -> list[Finding]:
    """Repeats merged and counted, in the order of the source, with paths as the user would type them."""
    merged: dict[object, Finding] = {}
    for finding in findings:
        # A loop makes new symbols on each turn, so the expression's text is not the same.
        text = "" if finding.rule.name == "data-dependent-expression" else finding.message
        key = (finding.rule.id, finding.op, finding.location, text)
        first = merged.get(key)
        merged[key] = replace(first, count=first.count + finding.count) if first else finding
    ordered = sorted(
        merged.values(),
        key=lambda f: (
            (f.location.path, f.location.line, f.location.column) if f.location else ("", 0, 0)
        ),
    )
    return [
        replace(
            finding,
            location=finding.location and _relative(finding.location),
            related=tuple((what, _relative(where)) for what, where in finding.related),
            stack=tuple(Frame(_relative(f.location), f.function, f.locals) for f in finding.stack),
        )
        for finding in ordered
    ]


def _relative(location: Location) -> Location:
    return replace(location, path=location.path.removeprefix(os.path.join(os.getcwd(), "")))
