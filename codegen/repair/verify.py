"""`verify`: holds fakes to their real kernels on varied inputs."""

import contextlib
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from codegen.diagnostics.text import render_text
from codegen.emit.generate import generate
from codegen.examine.task import Profile
from codegen.files.errors import FakegenError
from codegen.files.paths import Paths, as_paths
from codegen.files.resources import library_specs
from codegen.observe import private
from codegen.observe.cases.loading import Subject
from codegen.observe.cases.subjects import loader
from codegen.observe.packages import trying_package
from codegen.repair import defaults, reporting
from codegen.repair.loop import Loop
from codegen.repair.settings import Settings
from codegen.repair.supervisor import Event, Progress, Run, Survey, survey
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
) -> Survey:
    spec, is_given = load_spec(paths, library_specs(libraries)), bool(paths or libraries)
    setup = [
        "import codegen, tempfile",
        f"codegen.generate(folder := tempfile.mkdtemp(), {[*map(str, paths)]}, library={libraries})",
        'sys.path.insert(0, folder + "/python"); import fakes',
    ]
    profile = Profile(budget, budget, repeats=budget > 0, reproduction=setup if is_given else ())

    def work(run: Run) -> Iterator[Event]:
        if not run.is_whole:
            raise FakegenError(
                f"{run.findings[-1].location or 'the case'}: {run.findings[-1].message}"
            )
        with (
            tempfile.TemporaryDirectory(prefix="fakegen-") as folder,
            contextlib.ExitStack() as stack,
        ):
            if is_given:
                generate(folder, paths, library=libraries, name=_PACKAGE, shards=1, format=False)
                stack.enter_context(trying_package(Path(folder), _PACKAGE))
            met = [c for c in run.captures.values() if not c.function or private.has_twin(c.key)]
            captures = {c.name: c for c in met if not is_given or spec.find(c.name)}
            if not captures:
                what = "custom op of the spec" if is_given else "custom op"
                raise FakegenError(f"the model calls no {what}, so there is nothing to verify")
            run = run._replace(captures=captures, findings=[])
            yield from Loop(run, Settings(profile, spec)).events(traces=False)

    return survey(load, work, timeout * defaults.SLOW, progress)
