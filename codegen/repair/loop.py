"""Examines each op of a case, traces the case, and repeats with what tracing found."""

import functools
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from codegen.diagnostics.catalog import rule
from codegen.diagnostics.model import Finding
from codegen.emit.generate import generate
from codegen.evidence.capture import TRITON
from codegen.examine.report import OpReport
from codegen.examine.task import Task
from codegen.files.source import Source
from codegen.observe import stacks
from codegen.observe.packages import Package
from codegen.observe.trace.edits import Edit, Kind
from codegen.observe.trace.job import trace_job
from codegen.observe.trace.modes import EXPORTS
from codegen.observe.trace.tracing import Traced
from codegen.process.jobs import Died, Failed, Job
from codegen.repair import proving, reporting
from codegen.repair.hosting import Run
from codegen.repair.reconcile import Change
from codegen.repair.saving import Result
from codegen.repair.schedule import Examiner, tasks_for
from codegen.spec.merge import merged
from codegen.spec.model import Shim, Spec

#: The most traces of a case. A repair may uncover the next fault; real models have needed three.
_ROUNDS = 8
_SHIMMED = "`fakegen fix` repairs this: it adds {1} to the spec's `{0}`."
_PACKAGE = "fakegen_trial"


class ScanResult(NamedTuple):
    """The scan result: all that was found out about a case."""

    findings: Sequence[Finding]
    reports: Sequence[OpReport]
    changes: Sequence[Change]
    #: The ops that a process without Python cannot run.
    python_ops: Sequence[str]
    unchecked: Sequence[str]
    #: Names for the spec's top-level keys, such as `symbolic_ints`, and the findings they repair.
    shims: Sequence[Shim]
    shimmed: Sequence[Finding]
    #: Edits to the user's own code, each with the finding that it may repair.
    edits: Sequence[tuple[Finding, Edit]]


class Loop:
    """Examines and traces one case, until a trace shows nothing more to repair.

    `spec` is only read, for keys such as `probe` and `reference`: its rules are not checked.
    The spec to merge into is the examiner's, which is `self.file` here.
    """

    def __init__(
        self, run: Run, examiner: Examiner, spec: Spec | None = None, assume: bool = False
    ) -> None:
        self.run, self.examiner, self.assume = run, examiner, assume
        self.profile, self.file = examiner.profile, examiner.spec
        self.spec = spec
        self.tasks = self.tasks_of(run)
        self.results: dict[str, Result] = {}
        #: The findings of tracing that an entry or a shim now repairs.
        self.learned: list[Traced] = []
        self.shims = list(self.file.read()[1].shims if self.file else ())

    def tasks_of(self, run: Run) -> dict[str, Task]:
        """Returns a task for each op and function that the run has captured, by name."""
        tasks = [
            replace(task, known=self.spec.find(task.capture.name) if self.spec else None)
            for task in tasks_for(run.captures, run.case.module)
        ]
        return {t.capture.name: t for t in (self.file.informed(tasks) if self.file else tasks)}

    def scan(self, traces: bool = True) -> ScanResult:
        """Examines the ops, traces until nothing more can be repaired, and returns the scan result.

        If the examiner has a spec, this also writes to it: each entry is saved as its op finishes.
        """
        traces &= self.run.is_whole
        spared = [task for task in self.tasks.values() if traces and self.may_trace(task)]
        self.examine([task for task in self.tasks.values() if task not in spared])
        findings, found = self.run.findings, list[Traced]()
        for _ in range(_ROUNDS if traces else 0):
            self.examiner.progress("tracing")
            found = self.trace()
            if found and spared:
                self.examine(spared)
                found, spared = self.trace(), []
            learned = self.learn(found)
            findings = self.settled(
                [t.finding for t in found if t not in learned and not self.is_deferred(t)]
            )
            if not (learned or self.wrap_branches(found)):
                break
        edits = [(each.finding, each.edit) for each in found if each.edit]
        return self.summary(findings, edits)

    def wrap_branches(self, found: list[Traced]) -> bool:
        """Makes an op of each function that branches on data. Returns whether any is new."""
        wanted = self.run.branching | {each.branching for each in found if each.branching}
        if not self.profile.infers or wanted == self.run.branching or self.run.again is None:
            return False
        run = self.run.again(wanted)
        if not run.is_whole:
            return False
        tasks = self.tasks_of(run)
        new = [task for name, task in tasks.items() if name not in self.tasks]
        # What cannot become an op is already reported, as the branch that it has.
        self.run = replace(run, findings=self.run.findings)
        self.tasks = {
            name: replace(self.tasks.get(name, task), capture=task.capture, inner=task.inner)
            for name, task in tasks.items()
        }
        self.examine(new)
        return bool(new)

    def may_trace(self, task: Task) -> bool:
        """Whether it is a Triton launcher that need not be examined, unless a trace finds a fault.

        Strict export traces a Triton launch, but keeps no backward.
        """
        is_trained = any(call.needs_grad for call in task.capture.calls)
        is_launcher = task.capture.called == TRITON
        return self.run.case.strict and is_launcher and not (is_trained or task.known)

    def examine(self, tasks: Sequence[Task]) -> None:
        """Examines these ops, and updates `results` and `tasks`."""
        for result in self.examiner.results(tasks, self.run.hosts):
            self.results[result.change.op], self.tasks[result.change.op] = result, result.task
        # The order in which they finished must not reach the spec.
        opaque = self.examiner.opaque
        met = (name for name, task in self.tasks.items() if task.capture.traced_sites(opaque))
        self.results = {name: self.results[name] for name in met if name in self.results}

    def learn(self, found: list[Traced]) -> list[Traced]:
        """Updates entries and shims with what tracing found. Returns the findings so repaired."""
        if not self.profile.infers:
            return []
        ops = [op for op in self.results if any(each.finding.op == op for each in found)]
        changed = {op: task for op in ops if (task := self.taught(found, op)) != self.tasks[op]}
        self.tasks |= changed
        self.examine(list(changed.values()))
        learned = [t for t in found if t.finding.op in changed and self.has_learned(t)]
        shimmed = [t for t in found if t.shim not in (None, *self.shims)]
        self.shims += dict.fromkeys(t.shim for t in shimmed if t.shim)
        self.learned += learned
        for each in shimmed:
            hint = _SHIMMED.format(*each.shim or ())
            self.learned.append(each._replace(finding=replace(each.finding, hint=hint)))
        return [*learned, *shimmed]

    def taught(self, found: list[Traced], op: str) -> Task:
        """Returns the op's task with what tracing found, as far as an entry can hold that."""
        task, own = self.tasks[op], [each for each in found if each.finding.op == op]
        symbolic = {*task.symbolic, *(position for each in own for position in each.symbolic)}
        assume = [each.assumption for each in own if each.assumption is not None and self.assume]
        return replace(
            task,
            symbolic=tuple(sorted(symbolic)),
            assume=tuple(dict.fromkeys((*task.assume, *assume))),
            is_undecided=task.is_undecided or any(t.is_undecided for t in own),
        )

    def has_learned(self, traced: Traced) -> bool:
        """Whether the op's entry now takes account of this finding."""
        entry = self.results[traced.finding.op].report.entry
        is_assumed = self.assume and entry and traced.assumption in ("", *entry.assume)
        return bool(traced.symbolic or is_assumed or traced.is_undecided)

    def is_deferred(self, traced: Traced) -> bool:
        """Whether it is a branch that a generated fake leaves to a run-time check."""
        result = self.results.get(traced.finding.op)
        is_ours = result and (result.report.entry or (self.file and result.task.known))
        return bool(traced.is_undecided and is_ours)

    def settled(self, traced: list[Finding]) -> list[Finding]:
        """Returns the findings to report, given those of the last trace.

        Code that leaves torch and cannot become an op is reported only if it stops the trace. It
        may well work on constants alone, or only take an address.
        """
        others = [finding for finding in traced if not finding.rule.has("last-resort")]
        return [*self.run.findings, *others] if self.run.findings and others != traced else traced

    def summary(self, findings: list[Finding], edits: list[tuple[Finding, Edit]]) -> ScanResult:
        """Returns the scan result. `findings` and `edits` are from the last trace."""
        places = ((f, stacks.blamed(f.stack, in_forward=False)) for f in findings)
        moves = [(f, Edit(Kind.MOVE, at)) for f, at in places if at and f.rule.has("movable")]
        findings = [*findings, *(t.finding for t in self.learned if t.symbolic or t.shim)]
        reports = [result.report for result in self.results.values()]
        findings += (f for r in reports for f in reporting.findings(r, self.examiner.opaque))
        return ScanResult(
            findings,
            reports,
            [result.change for result in self.results.values()],
            [report.capture.key for report in reports if _needs_python(report)],
            reporting.unchecked(reports, self.run.backward_failure, self.run.origin.defect),
            self.shims,
            [each.finding for each in self.learned if each.shim],
            [*edits, *(move for move in moves if stacks.is_users(move[1].location.path))],
        )

    def trace(self) -> list[Traced]:
        """Traces the case in a job, and returns what that finds.

        The rules found so far are in place, so that what they uncover is seen too.
        """
        run, changes = self.run, [result.change for result in self.results.values()]
        usable = [c for c in changes if c.is_repaired and self.profile.infers]
        faulty = [c.op for c in changes if c.is_faulty and c not in usable]
        package = self.trial_package(usable)
        captures = {name: capture for name, capture in run.captures.items() if capture.calls}
        work = functools.partial(trace_job, package, captures, faulty)
        try:
            # Drafting runs real kernels, in both branches of a `torch.cond`.
            with Job(run.origin, work, run.hosts.scratch() if run.has_cond else "") as job:
                found: list[Traced] = job.receive(run.slow_seconds)
        except Died as death:
            name = "check-not-run" if isinstance(death, Failed) else "export-failed"
            fields = {"mode": EXPORTS[run.case.strict], "detail": f"tracing {death}"}
            return [Traced(rule(name).finding(run.case.location, hint="", **fields))]
        return found if faulty else self.with_other_mode(found, package)

    def trial_package(self, changes: Sequence[Change]) -> Package | None:
        """Generates a temporary package from the spec and `changes`. None if it would be empty."""
        source, spec, _ = self.file.read() if self.file else (Source("ops.yaml", ""), Spec(), None)
        entries = [change.entry for change in changes if change.entry]
        if not (entries or spec.ops or self.shims):
            return None
        folder = Path(tempfile.mkdtemp(dir=self.run.hosts.folder))
        text = merged(source, spec, entries, (), self.shims)
        (folder / "ops.yaml").write_text(text, encoding="utf-8")
        generate(folder, folder / "ops.yaml", name=_PACKAGE, shards=1, format=False)
        return Package(folder, _PACKAGE)

    def with_other_mode(self, found: list[Traced], package: Package | None) -> list[Traced]:
        """Returns `found`, with a hint on each finding with no repair if export's other mode works."""
        stuck = [t for t in found if t.finding.rule.has("last-resort")]
        strict = self.run.case.strict
        other = EXPORTS[not strict]
        if (
            not stuck
            or any(t.symbolic for t in found)
            or not proving.exports(self.run, not strict, package)
        ):
            return found
        flag = f"{'without' if strict else 'with'} --strict"
        hint = f"The model does go through {other}. If that will do, run {flag}."
        return [
            t._replace(finding=replace(t.finding, hint=hint)) if t in stuck else t for t in found
        ]


def _needs_python(report: OpReport) -> bool:
    """Whether a program that calls the op can run only in a process with Python."""
    capture, wrap = report.capture, report.entry and report.entry.wrap
    if capture.function or (wrap and (wrap.autocast or wrap.uniform)):
        return report.entry is not None
    writes = wrap and wrap.differentiable and any(a.is_written for a in wrap.schema.arguments)
    # Traced with gradients, a wrapper op that writes becomes two ops, and C++ has only one of them.
    if capture.is_composite and not wrap:  # decomposition removes it
        return False
    is_trained = any(call.needs_grad for call in capture.calls)
    return capture.registration.has_python_kernel or bool(writes and is_trained)
