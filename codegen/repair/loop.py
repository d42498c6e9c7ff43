"""Examines each op, traces, and goes round again with what tracing found."""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from codegen.diagnostics.model import Finding
from codegen.emit.generate import generate
from codegen.examine.report import OpReport
from codegen.examine.schedule import examine_all
from codegen.examine.task import Task
from codegen.observe import private
from codegen.observe.capture import modules
from codegen.observe.packages import trying_package
from codegen.observe.trace.harm import with_other_mode
from codegen.observe.trace.tracing import Traced, trace
from codegen.process import isolation
from codegen.process.processes import Died
from codegen.repair import defaults, reporting
from codegen.repair.reconcile import Change, reconcile
from codegen.repair.settings import Settings
from codegen.repair.supervisor import Event, Run, Stage, Survey
from codegen.spec.merge import merged
from codegen.spec.model import Spec

_ROUNDS = 8
_SHIMMED = "`fakegen fix` repairs this: it adds {1} to the spec's `{0}`."
_PACKAGE = "fakegen_trial"


def surveyed(settings: Settings, run: Run) -> Iterator[Event]:
    return Loop(run, settings).events(traces=run.is_whole)


class Loop:
    def __init__(self, run: Run, settings: Settings) -> None:
        self.run, self.subject, self.settings = run, run.subject, settings
        self.tasks = settings.tasks(run.captures, run.subject.module)
        self.reports: dict[str, OpReport] = {}
        self.opaque: set[str] = set()
        #: What tracing found that an entry has taken up.
        self.learned: list[Traced] = []
        self.shims = list(settings.spec.shims if settings.profile.merges else ())

    def events(self, traces: bool) -> Iterator[Event]:
        yield from self.examine(self.tasks)
        yield self.survey(self.run.findings)
        for _ in range(_ROUNDS if traces else 0):
            yield Stage("tracing", is_alone=not isolation.can_fork())
            found = self.trace()
            yield Stage("examining")
            lessons = {each.finding.op: self.taught(found, each.finding.op) for each in found}
            changed = {op: task for op, task in lessons.items() if task and task != self.tasks[op]}
            self.tasks |= changed
            yield from self.examine(changed)
            learned = [
                each for each in found if each.finding.op in changed and self.has_learned(each)
            ]
            if shimmed := [
                t
                for t in found
                if t.shim not in (None, *self.shims) and self.settings.profile.infers
            ]:
                self.shims += dict.fromkeys(t.shim for t in shimmed if t.shim)
                learned += (
                    t._replace(finding=replace(t.finding, hint=_SHIMMED.format(*t.shim or ())))
                    for t in shimmed
                )
                found = [t for t in found if t not in shimmed]
            self.learned += learned
            # A generated fake leaves such a branch to a run-time check.
            ours = {
                name
                for name, report in self.reports.items()
                if report.entry or (self.settings.profile.merges and self.tasks[name].known)
            }
            left = (
                t
                for t in found
                if t not in learned and not (t.is_undecided and t.finding.op in ours)
            )
            yield self.survey(self.settled([each.finding for each in left]))
            if not learned:
                break

    def examine(self, tasks: Mapping[str, Task]) -> Iterator[OpReport]:
        for report in examine_all(tasks, self.settings.profile, self.opaque):
            self.reports[report.capture.name] = report
            yield report
        # The order in which they finished must not reach the spec.
        met = (name for name, task in self.tasks.items() if task.capture.traced_sites(self.opaque))
        self.reports = {name: self.reports[name] for name in met if name in self.reports}

    def taught(self, found: list[Traced], op: str) -> Task | None:
        """The op's task with what tracing found, as far as an entry can hold that."""
        if op not in self.reports or not self.settings.profile.infers:
            return None
        task, own = self.tasks[op], [each for each in found if each.finding.op == op]
        symbolic = {*task.symbolic, *(position for each in own for position in each.symbolic)}
        assume = [
            each.assumption for each in own if each.assumption is not None and self.settings.assume
        ]
        task = replace(task, is_undecided=task.is_undecided or any(t.is_undecided for t in own))
        return replace(
            task,
            symbolic=tuple(sorted(symbolic)),
            assume=tuple(dict.fromkeys((*task.assume, *assume))),
        )

    def has_learned(self, traced: Traced) -> bool:
        entry = self.reports[traced.finding.op].entry
        is_assumed = self.settings.assume and entry and traced.assumption in ("", *entry.assume)
        return bool(traced.symbolic or is_assumed or traced.is_undecided)

    def settled(self, traced: list[Finding]) -> list[Finding]:
        """Code that leaves torch and cannot become an op is at fault only if it stops the trace.

        It may well work on constants alone, or only take an address.
        """
        others = [finding for finding in traced if finding.rule.name != "export-failed"]
        return [*self.run.findings, *others] if self.run.findings and others != traced else traced

    def changes(self) -> dict[str, Change]:
        merges = self.settings.profile.merges
        tasks = {n: task if merges else replace(task, known=None) for n, task in self.tasks.items()}
        return {name: reconcile(report, tasks[name]) for name, report in self.reports.items()}

    def survey(self, findings: list[Finding]) -> Survey:
        findings = [
            *findings,
            *(each.finding for each in self.learned if each.symbolic or each.shim),
        ]
        reports, changes = list(self.reports.values()), self.changes()
        findings += (
            finding for report in reports for finding in reporting.findings(report, self.opaque)
        )
        faulty = (report.capture for report in reports if report.entry)
        imports = [
            name for capture in faulty for name in modules.defining(capture, [self.subject.module])
        ]
        python_ops = [report.capture.key for report in reports if _needs_python(report)]
        unchecked = reporting.unchecked(reports, self.run.backward_failure)
        return Survey(
            findings,
            reports,
            [*changes.values()],
            [*dict.fromkeys(imports)],
            python_ops,
            unchecked,
            self.shims,
            [each.finding for each in self.learned if each.shim],
        )

    def trace(self) -> list[Traced]:
        """With the rules found so far in place, so that what they uncover is seen too."""
        settings, changes = self.settings, self.changes().values()
        usable = [c for c in changes if c.is_repaired and settings.profile.infers]
        faulty = [c.op for c in changes if c.flagged and c not in usable]
        entries = [change.entry for change in usable if change.entry]
        spec = settings.spec if settings.profile.merges else Spec()
        captures = {name: capture for name, capture in self.run.captures.items() if capture.calls}

        def work() -> Iterator[Traced]:
            with contextlib.ExitStack() as stack:
                if entries or spec.ops or self.shims:
                    path = Path(folder, "ops.yaml")
                    path.write_text(
                        merged(settings.source, spec, entries, (), self.shims), encoding="utf-8"
                    )
                    generate(folder, path, name=_PACKAGE, shards=1, format=False)
                    stack.enter_context(trying_package(Path(folder), _PACKAGE))
                found = list(trace(self.subject, captures, faulty))
                yield from found if faulty else with_other_mode(self.subject, found)

        with tempfile.TemporaryDirectory(prefix="fakegen-") as folder:
            try:
                return list(isolation.isolated(work, lambda: settings.timeout * defaults.SLOW))
            except Died as death:
                return [Traced(Stage("tracing").finding(death, self.subject))]


def _needs_python(report: OpReport) -> bool:
    capture, wrap = report.capture, report.entry and report.entry.wrap
    if capture.function or (wrap and (wrap.autocast or wrap.uniform)):
        return report.entry is not None
    writes = wrap and wrap.differentiable and any(a.is_written for a in wrap.schema.arguments)
    # Traced with gradients, a twin that writes becomes two ops, and C++ has only one of them.
    if capture.is_catch_all and not wrap:  # decomposition removes it
        return False
    return private.has_python_kernel(capture.name) or bool(
        writes and any(c.needs_grad for c in capture.calls)
    )
