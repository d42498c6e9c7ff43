"""A user's rules files: levels, outputs and expected failures, by rule and op."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from codegen.diagnostics.catalog import catalog, rule
from codegen.diagnostics.document import Document, suggestion
from codegen.diagnostics.errors import SpecError
from codegen.diagnostics.model import Finding, Level, Rule
from codegen.files.source import Location, Source
from codegen.files.yaml_nodes import YamlNode

OUTPUTS = ("fake", "guard", "wrap", "effect")
OVERRIDE_KEYS = ("name", "id", "op", "level", "generate", "xfail")
# A copy of the packaged file is a valid rules file; its wording is not the user's to change.
DESCRIPTIVE_KEYS = ("message", "summary", "help", "example", "next_step", "failure", "traits")


@dataclass(frozen=True)
class Override:
    """One item of a rules file: a level, outputs or an `xfail` for some rules and ops."""

    rules: frozenset[str]
    ops: tuple[str, ...]
    location: Location
    level: Level | None = None
    generate: tuple[str, ...] | None = None
    xfail: str | None = None

    def covers(self, name: str, op: str) -> bool:
        """Whether it applies to the failure rule `name` on `op`, with or without its overload."""
        spellings = (op, op.partition(".")[0], op if "." in op else f"{op}.default")
        return name in self.rules and any(fnmatchcase(s, g) for g in self.ops for s in spellings)


@dataclass(frozen=True)
class Policy:
    """Overrides in file order; the last that covers a finding wins."""

    overrides: tuple[Override, ...] = ()

    def outputs(self, op: str, flagged: Sequence[str]) -> frozenset[str]:
        """What an op with these flags gets: any of OUTPUTS."""
        outputs = set() if flagged else {"fake"}
        for name in flagged:
            chosen = (o.generate for o in reversed(self.overrides) if o.covers(name, op))
            outputs.update(next((g for g in chosen if g is not None), rule(name).generate))
        return frozenset(outputs)

    def apply(self, findings: Iterable[Finding]) -> list[Finding]:
        """`findings` as the overrides leave them, and a warning for each `xfail` not met."""
        result, met = [], set()
        for finding in findings:
            for override in self.overrides:
                if override.covers(finding.rule.name, finding.op):
                    met.add(override)
                    finding = replace(
                        finding,
                        level=override.level or finding.level,
                        suppressed=override.xfail or finding.suppressed,
                    )
            if finding.level is not Level.NONE:
                result.append(finding)
        unused = (o for o in self.overrides if o.xfail and o not in met)
        return result + [rule("unused-xfail").finding(o.location, reason=o.xfail) for o in unused]


def read_policy(sources: Iterable[Source]) -> tuple[Policy, list[Finding]]:
    """Returns the policy that these rules files give, and the errors in them."""
    overrides, findings = [], []
    for source in sources:
        document = Document(source)
        top = document.top_level("a rules file", ("rules",))
        overrides += [_override(document, node) for node in document.items(top.get("rules"))]
        findings += document.findings
    return Policy(tuple(overrides)), findings


def load_policy(paths: Iterable[Path]) -> Policy:
    """Reads rules files from disk. Raises SpecError if they have an error."""
    policy, findings = read_policy(map(Source.read, paths))
    if findings:
        raise SpecError(findings)
    return policy


def _override(document: Document, node: YamlNode) -> Override:
    keys = document.mapping(node, "a rule", OVERRIDE_KEYS + DESCRIPTIVE_KEYS)
    selector = keys.get("name") or keys.get("id")
    if selector is None and node.kind == "mapping":
        document.report("missing-key", node, "a rule has no `name` or `id`")
    pattern = document.text(selector, "a rule's name")
    rules = frozenset(r.name for r in catalog().values() if pattern and _is_named(r, pattern))
    if selector and pattern and not rules:
        hint = suggestion(pattern, catalog())
        document.report("unknown-name", selector, f"`{pattern}` is not a rule", hint)
    if "xfail" in keys and document.is_boolean(keys["xfail"]):
        hint = "write why the failure is expected"
        document.report("wrong-type", keys["xfail"], "`xfail` takes a reason", hint)
    ops = [document.text(glob, "`op`") or "" for glob in document.items(keys.get("op"))]
    level = document.choice(keys.get("level"), "a level", [level.value for level in Level])
    outputs = [
        document.choice(n, "an output", OUTPUTS) for n in document.items(keys.get("generate"))
    ]
    return Override(
        rules,
        tuple(ops) or ("*",),
        keys.get("xfail", node).locate(document.source),
        Level(level) if level else None,
        tuple(filter(None, outputs)) if "generate" in keys else None,
        document.text(keys.get("xfail"), "`xfail`"),
    )


def _is_named(candidate: Rule, pattern: str) -> bool:
    return any(fnmatchcase(n, pattern.lower()) for n in (candidate.name, candidate.id.lower()))
