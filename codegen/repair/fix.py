"""`fix`: scan, infer, merge, generate, and prove that plain export works."""

import atexit
import shutil
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from codegen.diagnostics.catalog import rule
from codegen.diagnostics.model import Finding, Level
from codegen.diagnostics.policy import load_policy
from codegen.diagnostics.text import render_text
from codegen.emit.generate import check_package_name, generate
from codegen.examine.report import keeps_calls
from codegen.examine.task import Profile
from codegen.files.disk import check_writable
from codegen.files.errors import FakegenError
from codegen.files.paths import PathLike, Paths, as_paths
from codegen.observe.cases.loading import Subject
from codegen.observe.cases.state import make_lazy_modules
from codegen.observe.cases.subjects import loader
from codegen.observe.deploy.conversion import require_extra
from codegen.observe.packages import Package
from codegen.observe.trace.modes import check_backend, guarded_program
from codegen.repair import defaults, reporting
from codegen.repair.hosting import hosted
from codegen.repair.loop import Loop, ScanResult
from codegen.repair.proving import Proof, proof_of, with_onnx
from codegen.repair.reconcile import Change
from codegen.repair.saving import SpecFile
from codegen.repair.schedule import Examiner, Progress


@dataclass(frozen=True)
class Options:
    """The settings of one `fix`. Each is the command's flag of that name."""

    out: Path
    install_dir: Path
    name: str = "fakes"
    rules: Sequence[Path] = ()
    assume: bool = False
    budget: int = defaults.BUDGET
    timeout: float = defaults.TIMEOUT
    standalone: bool = False
    backend: str = field(default_factory=defaults.backend)
    onnx: Path | None = None

    @property
    def package(self) -> Package:
        """The package, or the standalone module, that this run generates."""
        return Package(self.install_dir.absolute(), self.name, self.standalone)


@dataclass
class Repair:
    """The result of one `fix`.

    `found` is all that the scan found, and `remaining` what a person must still decide.
    """

    found: list[Finding]
    changes: list[Change]
    scanned: ScanResult
    spec_changed: bool
    files_changed: int
    remaining: list[Finding]
    proof: Proof

    @property
    def unchecked(self) -> list[str]:
        """A line for each thing that the scan and the proof did not check, with the reason."""
        gaps = (
            []
            if self.proof.graph
            else ["export and torch.compile: they are tried once the errors above are gone"]
        )
        if self.proof.unsteady:
            gaps.append(
                f"the values of {', '.join(self.proof.unsteady)}: two eager runs differ in them"
            )
        return [*gaps, *self.proof.gaps, *self.scanned.unchecked]

    @property
    def failed(self) -> bool:
        """Whether an error remains that is not expected."""
        return any(finding.fails for finding in self.remaining)


class NotRepaired(FakegenError):
    """Raised when the model does not export after `fix`. `findings` says why."""

    def __init__(self, findings: Sequence[Finding]) -> None:
        super().__init__(findings)
        self.findings = tuple(findings)

    def __str__(self) -> str:
        return f"the model does not export yet:\n{render_text(self.findings).rstrip()}"


def repair(
    load: Callable[[], Subject], job: Options, progress: Progress, hides_package: bool = True
) -> Repair:
    """Scans the case, merges entries into the spec, generates the package and proves the repair.

    `hosted` runs the model and captures its ops. `Loop.scan` examines each op, which includes
    inferring its rule and saving its entry, and traces. The proof runs only if no error blocks it.

    With `hides_package`, a case that imports the package is examined as it is without it.
    """
    check_package_name(job.name)
    check_backend(job.backend)
    policy, spec = load_policy(job.rules), SpecFile(job.out)
    check_writable(job.install_dir, is_folder=True)
    if job.onnx:
        require_extra()
    with hosted(load, job.timeout, job.name if hides_package else "", spec=spec.read()[1]) as run:
        examiner = Examiner(replace(Profile.merging(job.budget), proves=True), spec, progress)
        result = Loop(run, examiner, assume=job.assume).scan()
        spec.finish(result.shims)
        generated = generate(
            job.install_dir, job.out, rules=job.rules, name=job.name, standalone=job.standalone
        )
        changes = [change for change in result.changes if change.flagged]
        remaining = _unrepaired(result, [*generated.left_out, *generated.to_replace])
        proof = Proof([])
        if all(f.rule.level is not Level.ERROR or f.rule.has("provable") for f in remaining):
            progress("proving the repair")
            captures = [report.capture for report in result.reports]
            has_state = any(c.registration.has_effects for c in captures) or any(
                keeps_calls(op.flagged) for op in spec.read()[1].ops if op.name in run.captures
            )
            proof = proof_of(run, job.package, captures, job.backend, has_state)
            if job.onnx and proof.graph and not any(f.fails for f in policy.apply(proof.findings)):
                progress("converting to ONNX")
                proof = with_onnx(proof, run, job.package, job.onnx)
    remaining = policy.apply(reporting.tidy([*remaining, *proof.findings]))
    return Repair(
        policy.apply(reporting.tidy(result.findings)),
        changes,
        result,
        spec.has_changed,
        len(generated.changed),
        [finding for finding in remaining if not finding.rule.has("scan-only")],
        proof,
    )


def _unrepaired(result: ScanResult, left_out: Sequence[str]) -> list[Finding]:
    """Returns the findings that the spec does not repair."""
    changes = [change for change in result.changes if change.flagged]
    # An op that got no rule has a finding that says so, in place of its faults.
    handled = {(c.op, name) for c in changes for name in c.flagged if not rule(name).has("branch")}
    # What tracing found is reported at its line, which that finding does not have.
    handled -= {(c.op, n) for c in changes if c.finding for n in c.flagged if rule(n).has("traced")}
    remaining = [
        f for f in result.findings if (f.op, f.rule.name) not in handled and f not in result.shimmed
    ]
    remaining += [finding for change in changes for finding in change.findings]
    for line in left_out:
        hint = "Make that change, or run without --standalone."
        detail = f"a plain module cannot repair {line}"
        remaining.append(rule("export-failed").finding(hint=hint, detail=detail))
    return remaining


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
    backend: str | None = None,
) -> Any:
    """Repair a model's custom ops in this process, and return its exported program with guards.

    The spec goes to `out` and the code to `install_dir`; without them they last only as long as
    the process. Raises FakegenError, with `findings`, if a person must decide something.
    """
    subject = loader(model, args, kwargs, dynamic_shapes, strict, preserve_module_call_signature)()
    options = {"name": name, "assume": assume, "budget": budget, "timeout": timeout}
    options["backend"] = backend or defaults.backend()
    return fix_subject(subject, out, install_dir, rules=as_paths(rules), **options)


def fix_subject(
    subject: Subject, out: PathLike | None, install_dir: PathLike | None, **options: Any
) -> Any:
    """Does what `fix` does, for a model that is already loaded. `options` are those of Options."""
    if out is None or install_dir is None:
        scratch = Path(tempfile.mkdtemp(prefix="fakegen-"))
        atexit.register(shutil.rmtree, scratch, ignore_errors=True)
        out, install_dir = out or scratch / "ops.yaml", install_dir or scratch / "gen"
    job = Options(Path(out), Path(install_dir), **options)
    outcome = repair(lambda: subject, job, lambda _: None, hides_package=False)
    if outcome.failed or not outcome.proof.graph:
        raise NotRepaired(outcome.remaining)
    for gap in outcome.unchecked:
        if gap.startswith(("the values of", "gradients", "Inductor")):
            warnings.warn(f"not checked: {gap}", stacklevel=3)
    make_lazy_modules(subject)
    return guarded_program(subject, job.package.load())
