"""Turns the reports on ops into findings, and into a list of what was not checked."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from codegen.diagnostics.catalog import rule
from codegen.diagnostics.model import Finding, Frame
from codegen.diagnostics.stacks import place
from codegen.evidence.capture import Capture, Stack
from codegen.evidence.comparison import Fault
from codegen.evidence.probes import show
from codegen.examine.report import OpReport, Stop
from codegen.files.source import Location
from codegen.observe import stacks
from codegen.process import simulation
from codegen.spec import types


def findings(
    report: OpReport, opaque: Collection[str] = (), shows_calls: bool = False
) -> Iterator[Finding]:
    """Yields a finding for each fault at each line where tracing meets the op.

    A fault with a program that reproduces it is given only once.
    """
    capture, observed = report.capture, [probe for probe, _ in report.capture.observed]
    faults = [Fault("op-not-examined", report.cause)] if report.stop is Stop.DIED else report.faults
    for index, fault in enumerate(f for f in faults if not rule(f.rule).has("traced")):
        details, program = [], "" if index else report.program
        probe = fault.probe or (observed[0] if observed and shows_calls else None)
        if probe and (program or shows_calls or probe not in observed):
            details.append(("call", capture.call_text(probe.arguments)))
        details += [("to reproduce", f"\n{program}")] if program else []
        fake = _place_of_fake(capture) if fault.rows or rule(fault.rule).has("wrong-fake") else ()
        differences = tuple((way, capture.call_text(p.arguments)) for way, p in fault.differences)
        fields = {"op": capture.name, "function": capture.function, "called": capture.called}
        for (stack, _), count in capture.traced_sites(opaque)[: 1 if program else None]:
            finding = rule(fault.rule).finding(
                stacks.blamed(stack), hint="", detail=fault.detail, **fields
            )
            yield replace(
                finding,
                count=count,
                stack=stack,
                comparison=fault.rows,
                details=tuple(details),
                related=fake,
                differences=differences,
            )


def _place_of_fake(capture: Capture) -> tuple[tuple[str, Location], ...]:
    """Returns the fake's place as a finding's `related`. Empty unless it is in a Python file."""
    file, _, line = capture.registration.fake_source.rpartition(":")
    is_shown = os.path.isfile(file) and not stacks.is_generated(file)
    return (("the fake is", place(file, int(line))),) if is_shown else ()


def unchecked(
    reports: Sequence[OpReport],
    backward_failure: str = "",
    defect: str = "",
    last: str = "ops that this run did not call",
) -> list[str]:
    """Returns a line for each thing that a clean result does not promise, with the reason."""
    lines = [f"{report.capture.name}, {gap}" for report in reports for gap in report.unchecked]
    if backward_failure and defect:
        lines.append(f"gradients: a fork of this process cannot compute them, because {defect}")
    elif backward_failure:
        lines.append(f"ops that only the backward pass calls: it raises {backward_failure}")
    if device := simulation.device():
        lines.append(
            f"values, undeclared writes and device-side asserts of compiled CUDA kernels: none ran on the simulated {device}"
        )
    if probed := sorted((r.reach, r.capture.name) for r in reports if r.is_probed and r.reach):
        (least, name), (most, _) = probed[0], probed[-1]
        others = f" for {name}, and {most:,} at most for any op" if most > least else ""
        lines.append(
            f"other devices, other autocast regions, and larger calls: probes went up to {least:,} elements{others}"
        )
    return [*lines, last]


def refused(refusals: Iterable[tuple[str, str, Stack]]) -> list[Finding]:
    """Returns a finding for each function that leaves torch and cannot become an op."""
    make = rule("unsupported-argument").finding
    return [
        replace(make(stacks.blamed(stack), function=name, detail=reason), stack=stack)
        for name, reason, stack in refusals
    ]


def unexplained(report: OpReport) -> Finding:
    """Returns the finding for an op that got no rule, with its faults and its calls."""
    capture = report.capture
    blind = [rule(fault.rule) for fault in report.faults if rule(fault.rule).has("blind")]
    cause = "" if report.is_probed or blind else f", and it was not probed: {report.why_stopped}"
    hint = blind[0].next_step if blind else ""
    detail = report.failure + cause
    for result in capture.schema.returns:
        if types.from_schema(result.type).base == "opaque":
            detail = f"a rule cannot give a result of type `{result.type}`"
            hint = "Write a fake in Python, and name it under `python` in the op's entry."
    where = stacks.blamed(capture.sites[0][0].stack)
    finding = rule("unexplained-op").finding(where, hint=hint, op=capture.name, detail=detail)
    calls = (f"({capture.call_text(p.arguments)}) -> {show(o.results)}" for p, o in report.calls)
    faults = "\n".join(dict.fromkeys(each.message for each in findings(report)))
    details = {
        "faults": faults or report.objection and report.objection.detail,
        "calls seen": "\n".join(dict.fromkeys(calls)),
    }
    return replace(finding, details=tuple((key, text) for key, text in details.items() if text))


def tidy(findings: Iterable[Finding]) -> list[Finding]:
    """Returns the findings in source order, with repeats merged and counted, and paths relative."""
    merged: dict[object, Finding] = {}
    for finding in findings:
        # A loop makes new symbols on each turn, so the expression's text is not the same.
        text = "" if finding.rule.has("branch") else finding.message
        key = (finding.rule.id, finding.op, finding.location, text)
        first = merged.get(key)
        merged[key] = replace(first, count=first.count + finding.count) if first else finding
    places = {key: f.location or Location("", 0, 0) for key, f in merged.items()}
    ordered = sorted(
        merged, key=lambda key: (places[key].path, places[key].line, places[key].column)
    )
    return [
        replace(
            finding,
            location=finding.location and _relative(finding.location),
            related=tuple((what, _relative(where)) for what, where in finding.related),
            stack=tuple(Frame(_relative(f.location), f.function, f.locals) for f in finding.stack),
        )
        for finding in map(merged.__getitem__, ordered)
    ]


def _relative(location: Location) -> Location:
    return replace(location, path=location.path.removeprefix(os.path.join(os.getcwd(), "")))
