"""`audit`: examine every op of a library, with no example call."""

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from codegen.diagnostics.catalog import rule
from codegen.diagnostics.model import Finding, Level
from codegen.diagnostics.policy import load_policy
from codegen.evidence.capture import Capture
from codegen.evidence.history import History, read_calls
from codegen.examine.report import OpReport, Stop
from codegen.examine.task import Profile, Task
from codegen.files.errors import FakegenError
from codegen.files.paths import PathLike, Paths, as_paths
from codegen.observe import stacks, startup
from codegen.observe.capture import launchers, registered
from codegen.probe import tuning
from codegen.process import hosts, jobs, templates
from codegen.process.hosts import Hosts
from codegen.process.jobs import Died
from codegen.repair import defaults, reporting
from codegen.repair.saving import Result, SpecFile
from codegen.repair.schedule import Examiner, Progress, tasks_for

#: Each op is in exactly one of these.
COLUMNS = ("right", "wrong", "missing", "needs no fake", "not examined")


class OpVerdict(NamedTuple):
    """An op's column, and the number of calls on which its fake agreed with its kernel."""

    column: str
    compared: int


@dataclass(frozen=True)
class Audit:
    """The result of `audit`.

    `verdicts` has each op. `counts` has their number, that of each column, and the rules written.

    `unchecked` says what was not checked, and why.
    """

    findings: tuple[Finding, ...]
    counts: Mapping[str, int]
    unchecked: tuple[str, ...]
    verdicts: Mapping[str, OpVerdict]

    def successful(self) -> bool:
        """Whether there is no error but those that are expected."""
        return not any(finding.fails for finding in self.findings)


def audit(
    modules: str | Iterable[str],
    *,
    ops: str | Iterable[str] = "*",
    write: PathLike | None = None,
    calls: Paths = (),
    probe: bool = True,
    budget: int = defaults.BUDGET,
    rules: Paths = (),
    progress: Progress | None = None,
) -> Audit:
    """Import `modules`, and examine each op that they register and a glob in `ops` matches.

    With `probe`, kernels are called on inputs that nobody gave, starting from those in the `calls`
    files that `record` saved. With `write`, a rule for each faulty op is merged into that spec.
    The modules must not have been imported yet.
    """
    names, globs = ([each] if isinstance(each, str) else [*each] for each in (modules, ops))
    policy, tell = load_policy(as_paths(rules)), progress or (lambda _: None)
    recorded = [read_calls(path) for path in as_paths(calls)]
    budget = budget if probe else 0
    spec = SpecFile(Path(write)) if write else None
    profile = Profile.merging(budget) if spec else Profile.within(budget, repeats=True)
    examiner = Examiner(profile, spec, tell, "codegen.examine.uncalled:examine_uncalled")
    results: dict[str, Result] = {}
    with _imported(names, globs) as (found, captures, findings):
        if not (captures or findings):
            matching = f" that matches {', '.join(globs)}" if globs != ["*"] else ""
            raise FakegenError(f"importing {', '.join(names)} registers no new op{matching}")
        tasks = tasks_for({capture.name: capture for capture in captures})
        tasks = [_made_up(task, recorded) for task in (spec.informed(tasks) if spec else tasks)]
        for result in examiner.results(tasks, found):
            results[(change := result.change).op] = result
            outcome = change.summary if write and change.flagged else _summary(result.report)
            tell(f"[{len(results)}/{len(tasks)}] {change.op}: {outcome}")
    ordered = [results[name] for name in examiner.order]
    reports = [result.report for result in ordered]
    verdicts = {report.capture.name: _verdict(report) for report in reports}
    if not reports or (budget and all(v.column == "not examined" for v in verdicts.values())):
        findings.append(_nothing_examined(reports, names[0]))
    findings += (finding for result in ordered for finding in _findings(result, write))
    findings += (finding for result in ordered if write for finding in result.change.findings)
    unchecked = [
        f"{report.capture.name}, whether its fake is right: {_too_few(report)}"
        for report in reports
        if _has_too_few(report)
    ]
    last = "whether any program makes the made-up calls, or those that a fake's own checks refuse"
    unchecked += reporting.unchecked(reports, last=last)
    tidied = policy.apply(reporting.tidy(findings))
    return Audit(tuple(tidied), _counts(ordered, verdicts), tuple(unchecked), verdicts)


@contextlib.contextmanager
def _imported(
    modules: Sequence[str], globs: Sequence[str]
) -> Iterator[tuple[Hosts, list[Capture], list[Finding]]]:
    """Yields hosts with `modules` imported, the chosen ops, and what else the import shows."""

    def setup() -> tuple[list[Capture], list[Finding]]:
        startup.prepare()
        return list(registered.ops_of(modules, globs)), (
            launchers.findings(modules) if globs == ["*"] else []
        )

    with hosts.for_a_command() as found, contextlib.ExitStack() as stack:
        try:
            clean = stack.enter_context(templates.forked(found.folder, setup))
            captures, findings = jobs.run(clean, tuple, jobs.START_SECONDS)
        except Died as death:
            raise FakegenError(f"the process that imported {', '.join(modules)} {death}") from None
        # A new process, and the generated package, get the ops as this one did.
        captures = [
            replace(c, imports=tuple(modules), recipe=c.recipe._replace(modules=tuple(modules)))
            for c in captures
        ]
        yield found._replace(clean=clean), captures, findings


def _made_up(task: Task, recorded: Sequence[History]) -> Task:
    """Returns the task of an op that no program calls here, with any calls that `record` saved."""
    saved = [trial for each in recorded for trial in each.get(str(task.capture.schema), ())]
    return replace(task, is_made_up=True, earlier=[*task.earlier, *saved], recorded=saved)


def _findings(result: Result, spec: PathLike | None) -> Iterator[Finding]:
    """Yields an op's findings. With no model to `fix`, a missing fake comes from `--write`."""
    hint = "Run `fakegen audit` with `--write ops.yaml` to infer one."
    if spec:
        hint = f"Its rule belongs in {spec}: review the one there, or write it if there is none."
    for finding in reporting.findings(result.report, shows_calls=True):
        yield replace(finding, hint=hint) if finding.rule.has("missing-fake") else finding


def _nothing_examined(reports: Sequence[OpReport], module: str) -> Finding:
    """Returns the error that fails an audit which could examine no op."""
    make = rule("op-not-examined").finding
    hint = "Run `fakegen record` on the library's tests, and give its calls to `audit --calls`."
    if not reports:
        return make(hint=hint, op=module, detail="it registers no op")
    first = reports[0]
    cause = _too_few(first) if first.is_probed else first.why_stopped
    detail = f"{cause}. No other op of this audit was examined either"
    location = stacks.blamed(first.capture.sites[0][0].stack)
    return make(location, hint=hint, op=first.capture.name, detail=detail)


def _summary(report: OpReport) -> str:
    """Returns a few words for an op's line of progress, which agree with its column."""
    return f"not examined: {_too_few(report)}" if _has_too_few(report) else report.summary


def _has_too_few(report: OpReport) -> bool:
    """Whether an op was probed, and counts as not examined for want of valid calls."""
    return report.is_probed and _verdict(report).column == "not examined"


def _too_few(report: OpReport) -> str:
    return f"only {report.agreed} valid calls were compared, of {tuning.ENOUGH_COMPARED} needed"


def _counts(results: Sequence[Result], verdicts: Mapping[str, OpVerdict]) -> dict[str, int]:
    columns = Counter(verdict.column for verdict in verdicts.values())
    changes = (result.change for result in results)
    written = sum(bool(c.entry and c.is_repaired and c.entry.cases) for c in changes)
    return {"ops": len(results), **{name: columns[name] for name in COLUMNS}, "written": written}


def _verdict(report: OpReport) -> OpVerdict:
    rules = [rule(fault.rule) for fault in report.faults]
    capture = report.capture
    if any(each.has("missing-fake") for each in rules):
        column = "missing"
    elif any(
        each.level is Level.ERROR and (each.generate or each.has("refuses")) for each in rules
    ):
        column = "wrong"
    elif not report.is_examined:
        column = "not examined"
    elif report.stop is Stop.TRACEABLE or capture.schema.needs_no_fake:
        column = "needs no fake"
    else:
        column = "right" if report.agreed >= tuning.ENOUGH_COMPARED else "not examined"
    return OpVerdict(column, report.agreed)
