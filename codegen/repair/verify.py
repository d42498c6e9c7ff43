"""`verify`: compares fakes with their real kernels on varied inputs."""

import tempfile
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from codegen.diagnostics.text import render_text
from codegen.emit.generate import generate
from codegen.examine.task import Profile
from codegen.files.errors import FakegenError
from codegen.files.paths import Paths, as_paths
from codegen.files.resources import library_specs
from codegen.observe.cases.loading import Subject
from codegen.observe.cases.subjects import loader
from codegen.observe.packages import Package
from codegen.repair import defaults, reporting
from codegen.repair.hosting import hosted
from codegen.repair.loop import Loop, ScanResult
from codegen.repair.schedule import Examiner, Progress
from codegen.spec.reader import load_spec

_PACKAGE = "fakegen_verified"


def verify(
    model: Any,
    args: tuple[Any, ...] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    spec: Paths = (),
    library: str | Iterable[str] = (),
    budget: int = defaults.VERIFY_BUDGET,
) -> None:
    """Raise AssertionError, with a program that shows it, if a fake differs from its kernel.

    `model` is an op, a module or any function that calls ops, or a case. With `spec` or
    `library` their rules are checked; without, the fakes that are registered. It warns of an op
    that it could not probe.
    """
    __tracebackhide__ = True
    libraries = [library] if isinstance(library, str) else list(library)
    result = verified(loader(model, args, kwargs), as_paths(spec), libraries, budget)
    findings = result.findings
    if any(finding.fails for finding in findings):
        raise AssertionError(f"\n{render_text(reporting.tidy(findings))}")
    for finding in findings:
        warnings.warn(finding.message, stacklevel=2)
    for report in (report for report in result.reports if not report.is_examined):
        warnings.warn(f"{report.capture.name} was not examined: {report.why_stopped}", stacklevel=2)


def verified(
    load: Callable[[], Subject],
    paths: Sequence[Path],
    libraries: Sequence[str],
    budget: int,
    timeout: float = defaults.TIMEOUT,
    progress: Progress = lambda _: None,
) -> ScanResult:
    """Runs the case, compares its ops' fakes with their kernels, and returns the scan result.

    With `paths` or `libraries`, the fakes are those of these specs. Raises FakegenError if the case
    fails, or calls no op to verify.
    """
    spec, is_given = load_spec(paths, library_specs(libraries)), bool(paths or libraries)
    setup = [
        "import codegen, tempfile",
        f"codegen.generate(folder := tempfile.mkdtemp(), {[*map(str, paths)]}, library={libraries})",
        'sys.path.insert(0, folder + "/python"); import fakes',
    ]
    profile = Profile(budget, budget, repeats=budget > 0, reproduction=setup if is_given else ())

    with tempfile.TemporaryDirectory(prefix="fakegen-") as folder:
        if is_given:
            generate(folder, paths, library=libraries, name=_PACKAGE, shards=1, format=False)
        package = Package(Path(folder), _PACKAGE) if is_given else None
        with hosted(load, timeout * defaults.SLOW, package=package, spec=spec) as run:
            if not run.is_whole:
                failure = run.findings[-1]
                raise FakegenError(f"{failure.location or 'the case'}: {failure.message}")
            met = [c for c in run.captures.values() if not c.function or c.registration.is_wrapped]
            captures = {c.name: c for c in met if not is_given or spec.find(c.name)}
            if not captures:
                what = "custom op of the spec" if is_given else "custom op"
                raise FakegenError(f"the model calls no {what}, so there is nothing to verify")
            run = replace(run, captures=captures, findings=[])
            return Loop(run, Examiner(profile, None, progress), spec).scan(traces=False)
