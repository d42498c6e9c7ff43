"""`scan`: everything that stops or endangers export, in one report."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from codegen.diagnostics.formats import FORMATS, format_of, save
from codegen.diagnostics.model import Finding
from codegen.diagnostics.policy import load_policy
from codegen.examine.task import Profile
from codegen.files.errors import FakegenError
from codegen.files.paths import PathLike, Paths, as_paths
from codegen.observe.cases.loading import Subject
from codegen.observe.cases.subjects import is_program, loader, subject_from
from codegen.observe.trace.draft_report import findings_of
from codegen.repair import defaults, reporting
from codegen.repair.fix import fix_subject
from codegen.repair.hosting import hosted
from codegen.repair.loop import Loop
from codegen.repair.schedule import Examiner, Progress
from codegen.spec.reader import load_spec


@dataclass(frozen=True)
class Report:
    """What `scan` found. `str` gives it as text, and `unchecked` says what it did not check."""

    findings: tuple[Finding, ...]
    title: str
    _load: Callable[[], Subject] = field(repr=False)
    _rules: tuple[Path, ...] = field(default=(), repr=False)
    unchecked: tuple[str, ...] = ()

    def successful(self) -> bool:
        """Whether there is no error but those that are expected."""
        return not any(finding.fails for finding in self.findings)

    def render(self, format: str = "text") -> str:
        """The report as `text`, `sarif`, `html` or `json`."""
        if format not in FORMATS:
            raise FakegenError(f"`{format}` is not a format; choose from {', '.join(FORMATS)}")
        return FORMATS[format](self.findings, self.title, self.unchecked)

    def save(self, path: PathLike, format: str | None = None) -> None:
        """Write the report, by default in the format that the file's name suggests."""
        save(self.render(format or format_of(Path(path))), Path(path))

    def apply_suggested_fixes(
        self,
        out: PathLike | None = None,
        install_dir: PathLike | None = None,
        *,
        assume: bool = False,
        budget: int = defaults.BUDGET,
    ) -> Any:
        """Do what `fix` does, and return the exported program with its guards in."""
        return fix_subject(
            self._load(), out, install_dir, assume=assume, budget=budget, rules=self._rules
        )

    def __str__(self) -> str:
        return self.render().rstrip()


def scan(
    model: Any,
    args: tuple[Any, ...] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    strict: bool = False,
    preserve_module_call_signature: tuple[str, ...] = (),
    probe: bool = True,
    rules: Paths = (),
    spec: Paths = (),
    timeout: float = defaults.TIMEOUT,
    progress: Progress | None = None,
) -> Report:
    """Report what is wrong with a model's custom ops, and what else stops its export.

    `model` and its arguments are as for `torch.export.export`. It may also be an ExportCase, a
    case file, or a program from `torch.export.draft_export`. With `probe`, kernels are also
    called on inputs that you never gave, as far as the `probe` keys of `spec` allow.
    """
    paths = as_paths(rules)
    policy = load_policy(paths)
    if is_program(model):
        findings = policy.apply(reporting.tidy(findings_of(model)))
        return Report(tuple(findings), "draft export", lambda: subject_from(model), tuple(paths))
    load = loader(model, args, kwargs, dynamic_shapes, strict, preserve_module_call_signature)
    profile = Profile.within(defaults.BUDGET if probe else 0, repeats=True, infers=probe)
    examiner = Examiner(profile, None, progress or (lambda _: None))
    given = load_spec(as_paths(spec))
    with hosted(load, timeout) as run:
        result = Loop(run, examiner, given).scan()
    findings = policy.apply(reporting.tidy(result.findings))
    is_file = isinstance(model, (str, os.PathLike))
    title = os.fspath(model) if is_file else getattr(model, "name", type(model).__name__)
    return Report(tuple(findings), str(title), load, tuple(paths), tuple(result.unchecked))
