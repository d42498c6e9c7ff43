"""The loop behind `scan` and `fix`: examine each op, trace, and go round again."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from codegen.diagnostics.catalog import rule
from codegen.diagnostics.model import Finding
from codegen.emit.generate import generate
from codegen.evidence.capture import Stack, Target
from codegen.examine.driver import Options, examine
from codegen.examine.report import Examination
from codegen.files.source import Source
from codegen.observe import private
from codegen.observe.capture import modules
from codegen.observe.cases.loading import Subject
from codegen.observe.kernels.fakes import Difference
from codegen.observe.packages import trying_package
from codegen.observe.trace.tracing import Traced, trace
from codegen.process import isolation
from codegen.process.processes import Died
from codegen.repair import defaults, reporting
from codegen.repair.reconcile import Change, reconcile
from codegen.spec.entry import Entry
from codegen.spec.merge import merged
from codegen.spec.model import Spec

Progress = Callable[[str], None]

_ROUNDS = 5
_PACKAGE = "fakegen_trial"
_TRACED = ("size-passed-as-int", "data-dependent-expression")


@dataclass(frozen=True)
class Settings:
    """With `repairs`, entries are made to be merged into `spec`; else it only limits probes."""

    options: Options
    timeout: float = defaults.TIMEOUT
    spec: Spec = Spec()
    source: Source = Source("ops.yaml", "")
    repairs: bool = False
    assume: bool = False


@dataclass(frozen=True)
class Stage:
    """What the process is about to do, for a parent that times it and may see it die."""

    name: str
    op: str = ""
    stack: Stack = ()
    #: The process cannot fork, and so cannot time this itself.
    is_alone: bool = False


@dataclass
class Survey:
    findings: list[Finding] = field(default_factory=list)
    changes: dict[str, Change] = field(default_factory=dict)
    imports: list[str] = field(default_factory=list)
    #: The ops that a process without Python cannot run.
    python_ops: list[str] = field(default_factory=list)


def examine_all(
    targets: Mapping[str, Target], options: Options, spec: Spec, opaque: list[str]
) -> Iterator[Examination]:
    """Functions come first, because an op that only they call needs nothing. `opaque` gains them."""

    def look(target: Target) -> Examination:
        return examine(target, options, spec.find(target.name))

    functions = [target for target in targets.values() if target.function]
    for examination in isolation.in_parallel(look, functions):
        if examination.faults or examination.target.has_twin:
            opaque += examination.target.spellings
        yield examination
    ops = [t for t in targets.values() if not t.function and reporting.sites(t, opaque)]
    yield from isolation.in_parallel(look, ops)


class Loop:
    def __init__(
        self,
        subject: Subject,
        settings: Settings,
        targets: Mapping[str, Target],
        findings: list[Finding],
    ) -> None:
        self.subject, self.settings, self.targets, self.findings = (
            subject,
            settings,
            targets,
            findings,
        )
        self.examined: dict[str, Examination] = {}
        self.opaque: list[str] = []
        self.excused: list[Finding] = []
        self.traced: dict[str, list[Traced]] = {}

    def run(self, traces: bool) -> Iterator[str | Stage | Survey]:
        for examination in examine_all(
            self.targets, self.settings.options, self.settings.spec, self.opaque
        ):
            self.examined[examination.target.name] = examination
            yield f"examined {examination.target.name} ({len(self.examined)} of {len(self.targets)})"
        # The order in which they finished must not reach the spec.
        self.examined = {
            name: self.examined[name]
            for name, target in self.targets.items()
            if name in self.examined and reporting.sites(target, self.opaque)
        }
        yield self.result([])
        for _ in range(_ROUNDS * traces):
            yield "tracing"
            yield Stage("tracing", is_alone=not isolation.can_fork())
            found = self.trace()
            yield Stage("examining")
            learned = [each for each in found if self.learn(each)]
            yield self.result(self.settled([each.finding for each in found if each not in learned]))
            if not learned:
                break

    def settled(self, traced: list[Finding]) -> list[Finding]:
        """Code that leaves torch and cannot become an op is at fault only if it stops the trace.

        It may well work on constants alone, or only take an address.
        """
        others = [finding for finding in traced if finding.rule.name != "export-failed"]
        refused = [f for f in self.findings if f.rule.name == "unsupported-argument"]
        self.excused = refused if len(others) == len(traced) else []
        return others if refused else traced

    def changes(self) -> dict[str, Change]:
        spec = self.settings.spec if self.settings.repairs else Spec()
        return {name: reconcile(each, spec.find(name)) for name, each in self.examined.items()}

    def result(self, traced: list[Finding]) -> Survey:
        findings = [
            *(finding for finding in self.findings if finding not in self.excused),
            *traced,
            *(t.finding for each in self.traced.values() for t in each if t.symbolic),
        ]
        for name, examination in self.examined.items():
            faults = (f for f in examination.faults if f.difference.rule not in _TRACED)
            findings += (
                f
                for fault in faults
                for f in reporting.fault_findings(self.targets[name], fault, self.opaque)
            )
        targets = [self.targets[name] for name in self.examined]
        changes = self.changes()
        imports = [
            m
            for t in targets
            if changes[t.name].flagged
            for m in modules.defining(t, [self.subject.module])
        ]
        python_ops = [
            t.function or t.name for t in targets if _needs_python(t, self.examined[t.name].entry)
        ]
        return Survey(findings, changes, list(dict.fromkeys(imports)), python_ops)

    def trace(self) -> list[Traced]:
        """With the rules found so far in place, so that what they uncover is seen too."""
        settings, changes = self.settings, self.changes()
        usable = [c for c in changes.values() if c.is_repaired and settings.options.infers]
        faulty = [c.op for c in changes.values() if c.flagged and c not in usable]
        entries = [change.entry for change in usable if change.entry]
        source, spec = (
            (settings.source, settings.spec)
            if settings.repairs
            else (Source("ops.yaml", ""), Spec())
        )

        def work() -> Iterator[Traced]:
            with contextlib.ExitStack() as stack:
                if entries or spec.ops:
                    path = Path(folder, "ops.yaml")
                    path.write_text(merged(source, spec, entries, ()), encoding="utf-8")
                    generate(folder, path, name=_PACKAGE, shards=1, format=False)
                    stack.enter_context(trying_package(Path(folder), _PACKAGE))
                yield from trace(self.subject, self.targets, faulty)

        with tempfile.TemporaryDirectory(prefix="fakegen-") as folder:
            try:
                return list(isolation.isolated(work, lambda: settings.timeout * defaults.SLOW))
            except Died as death:
                return [
                    Traced(
                        rule("export-failed").finding(
                            self.subject.location, detail=f"tracing {death}"
                        )
                    )
                ]

    def learn(self, traced: Traced) -> bool:
        """Puts into the op's entry what tracing found, if an entry can hold it and it is new."""
        name = traced.finding.op
        wanted = traced.symbolic or (traced.assumption is not None and self.settings.assume)
        known = self.traced.setdefault(name, [])
        if not wanted or name not in self.examined or not self.settings.options.infers:
            return False
        if any(each[1:] == traced[1:] for each in known):
            # The same fault at another line, in the round that has just taught it.
            is_repeat = all(each.finding.location != traced.finding.location for each in known)
            known += [traced] * is_repeat
            return is_repeat
        known.append(traced)
        examination, rules = self.examined[name], dict.fromkeys(
            each.finding.rule.name for each in known
        )
        if examination.entry is None or (traced.symbolic and examination.entry.wrap is None):
            faults = [Difference(each, "") for each in rules]
            examination = examine(
                self.targets[name], self.settings.options, self.settings.spec.find(name), faults
            )
        entry = examination.entry
        assert entry is not None
        positions = {position for each in known for position in each.symbolic}
        if entry.wrap:
            arguments = enumerate(entry.wrap.schema.arguments)
            widened = (
                replace(a, type=a.type.with_base("SymInt")) if i in positions else a
                for i, a in arguments
            )
            entry = replace(
                entry,
                wrap=replace(
                    entry.wrap, schema=replace(entry.wrap.schema, arguments=tuple(widened))
                ),
            )
        assume = tuple(dict.fromkeys(each.assumption for each in known if each.assumption))
        entry = replace(
            entry, flagged=tuple(dict.fromkeys((*entry.flagged, *rules))), assume=assume
        )
        if entry.check()[1]:
            return False
        self.examined[name] = replace(examination, entry=entry)
        return True


def _needs_python(target: Target, entry: Entry | None) -> bool:
    if target.function:
        return entry is not None
    wrap = entry.wrap if entry else None
    writes = wrap is not None and any(argument.is_written for argument in wrap.schema.arguments)
    # Traced with gradients, a twin that writes becomes two ops, and C++ has only one of them.
    is_split = writes and any(call.needs_grad for call in target.calls)
    return private.has_python_kernel(target.name) or bool(is_split and wrap and wrap.differentiable)
