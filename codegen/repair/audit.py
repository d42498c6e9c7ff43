"""`audit`: examine every op of a library, with no example call."""

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from codegen.diagnostics.catalog import rule
from codegen.diagnostics.model import Finding
from codegen.diagnostics.policy import load_policy
from codegen.evidence.capture import Capture
from codegen.examine.report import OpReport
from codegen.examine.task import Profile
from codegen.files.errors import FakegenError
from codegen.files.paths import PathLike, Paths, as_paths
from codegen.observe import startup
from codegen.observe.capture import registered
from codegen.process import hosts, jobs, templates
from codegen.process.hosts import Hosts
from codegen.process.jobs import Died
from codegen.repair import defaults, reporting
from codegen.repair.saving import Result, SpecFile
from codegen.repair.schedule import Examiner, Progress, tasks_for


@dataclass(frozen=True)
class Audit:
    """`counts` has the ops, the fakes that are right, wrong and missing, the rules written, and the
    ops not examined. `unchecked` says why, for each of those.
    """

    findings: tuple[Finding, ...]
    counts: Mapping[str, int]
    unchecked: tuple[str, ...]

    def successful(self) -> bool:
        """Whether there is no error but those that are expected."""
        return not any(finding.fails for finding in self.findings)


def audit(
    modules: str | Iterable[str],
    *,
    ops: str | Iterable[str] = "*",
    write: PathLike | None = None,
    probe: bool = True,
    budget: int = defaults.BUDGET,
    rules: Paths = (),
    progress: Progress | None = None,
) -> Audit:
    """Import `modules`, and examine each op that they register and a glob in `ops` matches.

    With `probe`, kernels are called on inputs that nobody gave. With `write`, a rule for each faulty
    op is merged into that spec. The modules must not have been imported yet.
    """
    names, globs = ([each] if isinstance(each, str) else [*each] for each in (modules, ops))
    policy, tell = load_policy(as_paths(rules)), progress or (lambda _: None)
    budget = budget if probe else 0
    spec = SpecFile(Path(write)) if write else None
    profile = Profile.merging(budget) if spec else Profile.within(budget, repeats=True)
    examiner = Examiner(profile, spec, tell, "codegen.examine.uncalled:examine_uncalled")
    results: dict[str, Result] = {}
    with _imported(names) as (found, captures):
        chosen = {c.name: c for c in captures if any(fnmatchcase(c.name, glob) for glob in globs)}
        if not chosen:
            matching = f" that matches {', '.join(globs)}" if globs != ["*"] else ""
            raise FakegenError(f"importing {', '.join(names)} registers no new op{matching}")
        tasks = [replace(task, is_made_up=True) for task in tasks_for(chosen)]
        for result in examiner.results(spec.informed(tasks) if spec else tasks, found):
            results[(change := result.change).op] = result
            outcome = change.summary if write and change.flagged else result.report.summary
            tell(f"[{len(results)}/{len(tasks)}] {change.op}: {outcome}")
    order = examiner.order
    ordered = [results[name] for name in order]
    reports = [result.report for result in ordered]
    findings = [f for report in reports for f in reporting.findings(report, shows_calls=True)]
    findings += (finding for result in ordered if write for finding in result.change.findings)
    if budget and not any(report.is_examined for report in reports):
        detail = f"{reports[0].why_stopped}. No other op of this audit was examined either"
        hint = "See why under `Not checked`, or give real calls to `fakegen record`."
        findings.append(rule("op-not-examined").finding(hint=hint, op=order[0], detail=detail))
    unchecked = reporting.unchecked(
        reports, last="whether any program makes the calls that were made up"
    )
    return Audit(tuple(policy.apply(reporting.tidy(findings))), _counts(ordered), tuple(unchecked))


@contextlib.contextmanager
def _imported(modules: Sequence[str]) -> Iterator[tuple[Hosts, list[Capture]]]:
    """A template that has imported `modules`, and the ops that this registered."""

    def setup() -> list[Capture]:
        startup.prepare()
        return list(registered.ops_of(modules))

    with hosts.for_a_command() as found, contextlib.ExitStack() as stack:
        try:
            clean = stack.enter_context(templates.forked(found.folder, setup))
            captures = jobs.run(clean, list, jobs.START_SECONDS)
        except Died as death:
            raise FakegenError(f"the process that imported {', '.join(modules)} {death}") from None
        # A new process, and the generated package, get the ops as this one did.
        yield found._replace(clean=clean), [
            replace(c, imports=tuple(modules), recipe=c.recipe._replace(modules=tuple(modules)))
            for c in captures
        ]


def _counts(results: Sequence[Result]) -> dict[str, int]:
    verdicts = Counter(_verdict(result.report) for result in results)
    return {
        "ops": len(results),
        **{name: verdicts[name] for name in ("right", "wrong", "missing")},
        "written": sum(
            bool(r.change.entry and r.change.is_repaired and r.change.entry.cases) for r in results
        ),
        "not examined": sum(not r.report.is_examined for r in results),
    }


def _verdict(report: OpReport) -> str:
    traits = {trait for fault in report.faults for trait in rule(fault.rule).traits}
    if "missing-fake" in traits:
        return "missing"
    return "wrong" if "wrong-fake" in traits else "right" if report.agreed else ""
