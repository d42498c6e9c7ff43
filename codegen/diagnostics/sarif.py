"""Findings as SARIF 2.1.0, with what GitHub code scanning needs besides."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from codegen.diagnostics.model import Finding, Frame, Level, Rule
from codegen.files.hashing import digest
from codegen.files.source import Location

Json = dict[str, Any]

_SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)


def render_runs(
    runs: Sequence[tuple[str, str, Sequence[Finding]]],
    category: str = "",
    unchecked: Sequence[str] = (),
) -> str:
    """Returns a SARIF log. Each run is a tool's name, its version and its findings.

    An upload replaces the last one with the same `category`.
    """
    here = Path.cwd()
    root = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)
    log = {
        "$schema": _SCHEMA,
        "version": "2.1.0",
        "runs": [_run(*run, root, category) | _notifications(unchecked) for run in runs],
    }
    return json.dumps(log, indent=2) + "\n"


def _run(name: str, version: str, findings: Sequence[Finding], root: Path, category: str) -> Json:
    rules = list({finding.rule.id: finding.rule for finding in findings}.values())
    indices = {rule.id: index for index, rule in enumerate(rules)}
    repeats: Counter[str] = Counter()
    results, subject = [], category if os.path.isfile(category) else "."
    for finding in findings:
        result = _result(finding, root) | {"ruleIndex": indices[finding.rule.id]}
        # Code scanning rejects a whole upload for one result that has no place.
        result.setdefault("locations", [_location(Location(subject), root)])
        # No line number goes in, so that an alert survives edits above it.
        uri = _artifact(finding.location.path, root)["uri"] if finding.location else ""
        line = finding.location.text.strip() if finding.location else finding.message
        key = digest(json.dumps([finding.rule.id, finding.op, uri, line]))[:32]
        repeats[key] += 1
        # Code scanning reads only the second.
        prints = dict.fromkeys(("fakegen/v1", "primaryLocationLineHash"), f"{key}:{repeats[key]}")
        results.append(result | {"partialFingerprints": prints})
    driver = {"name": name, "version": version, "rules": [_rule(rule) for rule in rules]}
    return {
        "tool": {"driver": driver},
        "automationDetails": {"id": f"{name}/{category}/".replace("//", "/")},
        "columnKind": "unicodeCodePoints",
        "results": results,
    }


def _notifications(unchecked: Sequence[str]) -> Json:
    """Returns a run's notifications of what was not checked. Those fail nothing."""
    notes = [{"level": "note", "message": _message(f"Not checked: {line}")} for line in unchecked]
    invocation = {"executionSuccessful": True, "toolExecutionNotifications": notes}
    return {"invocations": [invocation]} if notes else {}


def _rule(rule: Rule) -> Json:
    summary = rule.summary or rule.name
    help = "\n\n".join(filter(None, (rule.help, rule.next_step))) or summary
    example = f"\n\n```\n{rule.example.rstrip()}\n```" if rule.example else ""
    return {
        "id": rule.id,
        "name": rule.name,
        "shortDescription": {"text": summary},
        "fullDescription": {"text": (rule.help or summary)[:1000]},
        "help": {"text": help, "markdown": help + example},
        "defaultConfiguration": {"level": Level(rule.level).value},
    }


def _result(finding: Finding, root: Path) -> Json:
    lines = [
        finding.message,
        *(f"{name}: real {real}, fake {fake}" for name, real, fake in finding.comparison),
        *(f"{name}: {value}" for name, value in finding.details),
        *filter(None, [finding.hint]),
    ]
    result: Json = {
        "ruleId": finding.rule.id,
        # Code scanning ignores `suppressions`.
        "level": finding.level.value if finding.suppressed is None else "note",
        "message": _message("\n".join(lines)),
        "occurrenceCount": finding.count,
    }
    if finding.location:
        result["locations"] = [_location(finding.location, root)]
    if finding.related:
        result["relatedLocations"] = [
            {"id": number, "message": _message(what), **_location(location, root)}
            for number, (what, location) in enumerate(finding.related, 1)
        ]
    stacks = [(n, s) for n, s in (("Python", finding.stack), ("C++", finding.cpp_stack)) if s]
    if stacks:
        result["stacks"] = [
            {"message": {"text": f"{name} stack"}, "frames": [_frame(f, root) for f in frames]}
            for name, frames in stacks
        ]
    if finding.suppressed is not None:
        result["suppressions"] = [{"kind": "external", "justification": finding.suppressed}]
    return result | ({"properties": {"op": finding.op}} if finding.op else {})


def _message(text: str) -> Json:
    """Returns a SARIF message, escaped so that `[a](b)` is no link and `{0}` no placeholder."""
    return {"text": text.replace("](", "] (").replace("{", "{{").replace("}", "}}")}


def _frame(frame: Frame, root: Path) -> Json:
    location = _location(frame.location, root) | {"message": _message(frame.function or "?")}
    parameters = [f"{name} = {value}" for name, value in frame.locals]
    return {"location": location} | ({"parameters": parameters} if parameters else {})


def _location(location: Location, root: Path) -> Json:
    region: Json = {"startLine": location.line, "startColumn": location.column}
    if location.length:
        region["endColumn"] = location.column + location.length
    if location.text:
        region["snippet"] = {
            "text": location.text[location.column - 1 :][: location.length or None]
        }
    return {
        "physicalLocation": {"artifactLocation": _artifact(location.path, root), "region": region}
    }


def _artifact(name: str, root: Path) -> Json:
    for path in (Path(os.path.abspath(name)), Path(name).resolve()):
        if path.is_relative_to(root):
            uri = quote(os.fsencode(path.relative_to(root).as_posix()))
            return {"uri": uri, "uriBaseId": "%SRCROOT%"}
    return {"uri": path.as_uri()}
