"""`fix`: scan, infer, merge, generate, and prove that plain export works."""

import atexit
import functools
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from codegen.diagnostics.catalog import rule
from codegen.diagnostics.model import Finding, Level
from codegen.diagnostics.policy import load_policy
from codegen.diagnostics.stacks import first_line
from codegen.diagnostics.text import render_text
from codegen.emit.generate import check_package_name, generate
from codegen.files.disk import check_writable
from codegen.files.errors import FakegenError
from codegen.files.paths import PathLike, Paths, as_paths
from codegen.observe.cases.loading import Subject
from codegen.observe.cases.subjects import loader
from codegen.observe.packages import hide_package, import_package, trying_package
from codegen.observe.trace.harm import harm
from codegen.observe.trace.proof import Reference, prove
from codegen.process import isolation
from codegen.process.processes import Died
from codegen.repair import defaults, reporting
from codegen.repair.loop import surveyed
from codegen.repair.reconcile import Change, apply
from codegen.repair.settings import merging
from codegen.repair.supervisor import Progress, Survey, survey


@dataclass(frozen=True)
class Job:
    out: Path
    install_dir: Path
    name: str = "fakes"
    rules: Sequence[Path] = ()
    assume: bool = False
    budget: int = defaults.BUDGET
    timeout: float = defaults.TIMEOUT
    standalone: bool = False


@dataclass
class Repair:
    """`found` is all that the scan found; `remaining` what a person must still decide."""

    found: list[Finding]
    changes: list[Change]
    survey: Survey
    spec_changed: bool
    files_changed: int
    remaining: list[Finding] = field(default_factory=list)
    #: The exported graph's text, if export succeeded.
    graph: str = ""
    #: On the other ways to run the model that do not work, with the repair or without.
    notes: Sequence[str] = ()
    program: Any = field(default=None, repr=False)
    #: The results and gradients whose values differ between eager runs, and so were not compared.
    unsteady: Sequence[str] = ()

    @property
    def unchecked(self) -> list[str]:
        gaps = (
            []
            if self.graph
            else ["export, and harm from the repair: an error stands before the proof"]
        )
        if self.unsteady:
            gaps.append(f"the values of {', '.join(self.unsteady)}: two eager runs differ in them")
        return [*gaps, *self.survey.unchecked]

    @property
    def failed(self) -> bool:
        return any(finding.fails for finding in self.remaining)


class NotRepaired(FakegenError):
    def __init__(self, findings: Sequence[Finding]) -> None:
        super().__init__(findings)
        self.findings = tuple(findings)

    def __str__(self) -> str:
        return f"the model does not export yet:\n{render_text(self.findings).rstrip()}"


def repair(load: Callable[[], Subject], job: Job, progress: Progress, here: bool = False) -> Repair:
    """With `here`, the proof runs in this process and leaves the package imported."""
    check_package_name(job.name)
    policy = load_policy(job.rules)
    settings = merging(job.out, job.budget, timeout=job.timeout, assume=job.assume)
    check_writable(job.install_dir, is_folder=True)

    def load_alone() -> Subject:
        if not here:
            hide_package(job.name)
        return load()

    result = survey(load_alone, functools.partial(surveyed, settings), job.timeout, progress)
    changes = [change for change in result.changes if change.flagged]
    spec_changed = apply(changes, job.out, result.imports, result.shims)
    generated = generate(
        job.install_dir, job.out, rules=job.rules, name=job.name, standalone=job.standalone
    )
    # An op that got no rule has a finding that says so, in place of its faults.
    handled = {
        (c.op, name) for c in changes for name in c.flagged if name != "data-dependent-expression"
    }
    handled -= {(c.op, "size-passed-as-int") for c in changes if c.finding}
    remaining = [
        f for f in result.findings if (f.op, f.rule.name) not in handled and f not in result.shimmed
    ]
    remaining += [change.finding for change in changes if change.finding]
    found = policy.apply(reporting.tidy(result.findings))
    outcome = Repair(found, changes, result, spec_changed, len(generated.changed))
    for line in generated.left_out:
        hint = "Make that change, or run without --standalone."
        remaining.append(
            rule("export-failed").finding(hint=hint, detail=f"a plain module cannot repair {line}")
        )
    if all(f.rule.level is not Level.ERROR or f.rule.name == "baked-address" for f in remaining):
        progress("proving the repair")
        proof = _prove(load_alone, job, outcome, here)
        remaining += proof.findings
        outcome.graph, outcome.program, outcome.notes = proof.graph, proof.program, proof.notes
        outcome.unsteady = proof.unsteady
    outcome.remaining = [
        f for f in policy.apply(reporting.tidy(remaining)) if f.rule.name != "unused-xfail"
    ]
    return outcome


class _Proof(NamedTuple):
    findings: Sequence[Finding]
    notes: Sequence[str] = ()
    unsteady: Sequence[str] = ()
    graph: str = ""
    program: Any = None


def _prove(load: Callable[[], Subject], job: Job, outcome: Repair, here: bool) -> _Proof:
    is_changed = outcome.changes or outcome.survey.shims
    captures = [report.capture for report in outcome.survey.reports]

    def work() -> Iterator[_Proof]:
        isolation.print_to_stderr()
        subject, package = load(), (job.install_dir, job.name, job.standalone)
        try:
            reference = Reference(subject)
        except Exception as error:
            detail = f"raises {first_line(error)} when it is run again"
            yield _Proof([rule("model-failed").finding(subject.location, detail=detail)])
            return
        found = list(harm(reference, lambda: trying_package(*package))) if is_changed else []
        program, finding = prove(reference, lambda: import_package(*package), captures)
        yield _Proof(
            [finding] if finding else [each for each in found if isinstance(each, Finding)],
            [] if finding else [each for each in found if isinstance(each, str)],
            reference.unsteady,
            program.graph_module.print_readable(print_output=False) if program else "",
            program if here else None,
        )

    # It holds an export, and then each other way to run the model with and without the repair.
    seconds = 2 * defaults.SLOW * job.timeout
    try:
        return list(work() if here else isolation.isolated(work, lambda: seconds))[0]
    except Died as death:
        return _Proof([rule("export-failed").finding(detail=f"its process {death}")])


def fix(
    model: Any,
    args: tuple[Any, ...] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    strict: bool = False,
    preserve_module_call_signature: tuple[str, ...] = (),
    out: PathLike | None = None,
    install_dir: PathLike | None = None,
    name: str = "fakes",
    rules: Paths = (),
    assume: bool = False,
    budget: int = defaults.BUDGET,
    timeout: float = defaults.TIMEOUT,
) -> Any:
    """Repair a model's custom ops in this process, and return its exported program with guards.

    The spec goes to `out` and the code to `install_dir`; without them they last only as long as
    the process. Raises FakegenError, with `findings`, if a person must decide something.
    """
    subject = loader(model, args, kwargs, dynamic_shapes, strict, preserve_module_call_signature)()
    options = {"name": name, "assume": assume, "budget": budget, "timeout": timeout}
    return fix_subject(subject, out, install_dir, rules=as_paths(rules), **options)


def fix_subject(
    subject: Subject, out: PathLike | None, install_dir: PathLike | None, **options: Any
) -> Any:
    if out is None or install_dir is None:
        scratch = Path(tempfile.mkdtemp(prefix="fakegen-"))
        atexit.register(shutil.rmtree, scratch, ignore_errors=True)
        out, install_dir = out or scratch / "ops.yaml", install_dir or scratch / "gen"
    job = Job(Path(out), Path(install_dir), **options)
    outcome = repair(lambda: subject, job, lambda _: None, here=True)
    if outcome.failed or outcome.program is None:
        raise NotRepaired(outcome.remaining)
    if outcome.unsteady:
        warnings.warn(f"not checked: {outcome.unchecked[0]}", stacklevel=3)
    return outcome.program
