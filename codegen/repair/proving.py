"""The last step of `fix`: holds the repaired model to the eager one, in each way to run it."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

from codegen.diagnostics.catalog import rule
from codegen.diagnostics.model import Finding
from codegen.evidence.capture import Capture
from codegen.observe.packages import Package
from codegen.observe.trace import modes
from codegen.observe.trace.modes import EXPORTS, MODES, Attempt
from codegen.observe.trace.proof import Proof, prove
from codegen.process import jobs
from codegen.process.jobs import Died, Failed
from codegen.repair.hosting import Run


def proof_of(run: Run, package: Package, captures: Sequence[Capture], is_changed: bool) -> Proof:
    """Proves export. If `is_changed`, also looks for a way to run the model that is now broken."""
    others = [mode for mode in MODES if mode != EXPORTS[run.case.strict]] if is_changed else []
    works = [functools.partial(modes.attempt, mode, package) for mode in others]
    proof, *attempts = _results(run, [functools.partial(prove, package, captures), *works])
    if isinstance(proof, Failed):
        return Proof([_not_run(run, EXPORTS[run.case.strict], proof)])
    if isinstance(proof, Died):
        return Proof([rule("export-failed").finding(detail=f"its process {proof}")])
    if proof.findings:
        return cast(Proof, proof)
    found = list(_harm(run, dict(zip(others, attempts))))
    findings = [each for each in found if isinstance(each, Finding)]
    notes = [each for each in found if isinstance(each, str)]
    return replace(cast(Proof, proof), findings=findings, notes=notes)


def works(run: Run, mode: str, package: Package | None) -> bool:
    (result,) = _results(run, [functools.partial(modes.attempt, mode, package)])
    return isinstance(result, Attempt) and not result.failure


def _results(run: Run, works: Sequence[jobs.Work]) -> list[Any]:
    finished = dict(jobs.in_parallel(run.origin, works, run.slow_seconds))
    return [finished[index] for index in range(len(works))]


def _harm(run: Run, after: dict[str, Attempt | Died]) -> Iterator[Finding | str]:
    """What the package breaks, and a note on each mode that works neither with it nor without."""
    failed = {mode: r for mode, r in after.items() if isinstance(r, Died) or r.failure}
    before = _results(run, [functools.partial(modes.attempt, mode, None) for mode in failed])
    for (mode, result), earlier in zip(failed.items(), before):
        deaths = [each for each in (result, earlier) if isinstance(each, Died)]
        if unfinished := [death for death in deaths if isinstance(death, Failed) or death.hung]:
            yield _not_run(run, mode, unfinished[0])
            continue
        now, then = (Attempt(f"it {r}") if isinstance(r, Died) else r for r in (result, earlier))
        where = run.case.location
        if not then.failure:
            yield rule("repair-does-harm").finding(where, mode=mode, detail=f"fails: {now.failure}")
        elif now.difference and then.error:
            yield rule("program-differs").finding(where, detail=f"under {mode}, {now.difference}")
        else:
            yield f"{mode} fails with the repair as it does without: {now.failure}"


def _not_run(run: Run, mode: str, death: Died) -> Finding:
    return rule("check-not-run").finding(run.case.location, mode=mode, detail=f"its job {death}")
