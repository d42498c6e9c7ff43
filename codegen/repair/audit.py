"""`audit`: examine every op of a library, with no example call."""

import functools
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from codegen.diagnostics.catalog import rule
from codegen.diagnostics.model import Finding
from codegen.diagnostics.policy import load_policy
from codegen.examine.report import OpReport
from codegen.examine.schedule import examine_all
from codegen.examine.task import Profile
from codegen.examine.uncalled import examine_uncalled
from codegen.files.errors import FakegenError
from codegen.files.paths import PathLike, Paths, as_paths
from codegen.observe import private
from codegen.observe.capture import registered
from codegen.process import isolation
from codegen.process.processes import Died
from codegen.repair import defaults, reporting
from codegen.repair.reconcile import reconcile
from codegen.repair.saving import Result, Saver
from codegen.repair.settings import Settings, merging
from codegen.repair.supervisor import Progress

_LOG = logging.getLogger(__name__)
_WRONG = {"mismatched-fake-kernel", "fake-kernel-raises", "fake-pins-size", "catch-all-reads-data"}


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
    settings = (
        merging(Path(write), budget) if write else Settings(Profile.within(budget, repeats=True))
    )
    private.preload()
    order, results, saver = list[str](), dict[str, Result](), write and Saver(Path(write))
    try:
        for event in isolation.isolated(functools.partial(_examine, names, globs, settings)):
            if isinstance(event, Result):
                _LOG.info("%s", event.report)
                results[event.change.op] = event
                if saver:
                    saver.save(event, order)
                outcome = (
                    event.change.summary if write and event.change.flagged else event.report.summary
                )
                tell(f"[{len(results)}/{len(order)}] {event.change.op}: {outcome}")
            elif isinstance(event, list):
                order = event
    except Died as death:
        raise FakegenError(f"the process that imported {', '.join(names)} {death}") from None
    ordered = [results[name] for name in order]
    reports = [result.report for result in ordered]
    findings = [f for report in reports for f in reporting.findings(report, shows_calls=True)]
    findings += filter(None, (result.change.finding for result in ordered if write))
    if budget and not any(report.is_examined for report in reports):
        detail = f"{reports[0].why_stopped}. No other op of this audit was examined either"
        hint = "See why under `Not checked`, or give real calls to `fakegen record`."
        findings.append(rule("op-not-examined").finding(hint=hint, op=order[0], detail=detail))
    unchecked = reporting.unchecked(
        reports, last="whether any program makes the calls that were made up"
    )
    return Audit(tuple(policy.apply(reporting.tidy(findings))), _counts(ordered), tuple(unchecked))


def _examine(
    modules: Sequence[str], globs: Sequence[str], settings: Settings
) -> Iterator[Result | list[str]]:
    isolation.print_to_stderr()
    found = registered.ops_of(modules, private.op_names())
    captures = {c.name: c for c in found if any(fnmatchcase(c.name, glob) for glob in globs)}
    if not captures:
        matching = f" that matches {', '.join(globs)}" if list(globs) != ["*"] else ""
        raise FakegenError(f"importing {', '.join(modules)} registers no new op{matching}")
    yield list(captures)
    tasks = {
        name: replace(task, is_made_up=True) for name, task in settings.tasks(captures).items()
    }
    for report in examine_all(tasks, settings.profile, set(), examine_uncalled):
        yield Result(
            report, reconcile(report, tasks[report.capture.name]), modules if report.entry else ()
        )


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
    broken = {fault.rule for fault in report.faults}
    if "missing-fake-kernel" in broken:
        return "missing"
    return "wrong" if broken & _WRONG else "right" if report.agreed else ""
