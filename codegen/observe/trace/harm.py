"""The other ways to run a model, which a repair must leave working."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from codegen.diagnostics.catalog import rule
from codegen.diagnostics.model import Finding
from codegen.diagnostics.stacks import first_line
from codegen.observe.cases.loading import Subject
from codegen.observe.trace.proof import Reference
from codegen.observe.trace.tracing import Traced
from codegen.process import isolation, processes

Package = Callable[[], AbstractContextManager[object]]

#: Inductor adds a C++ compiler's time, and asks the fakes nothing more.
_BACKEND = "aot_eager"
_EXPORTS = ("non-strict export", "strict export")
STEPS: Mapping[str, Callable[[Subject], Any]] = {
    "the eager model": lambda s: s.model,
    _EXPORTS[False]: lambda s: replace(s, strict=False).export().module(),
    _EXPORTS[True]: lambda s: replace(s, strict=True).export().module(),
    "torch.compile": lambda s: torch.compile(s.model, backend=_BACKEND),
    "torch.compile with fullgraph": lambda s: torch.compile(
        s.model, backend=_BACKEND, fullgraph=True
    ),
}


class Step(NamedTuple):
    """How one way to run the model fared. With neither `error` nor `difference`, it works."""

    name: str
    error: str = ""
    difference: str = ""

    @property
    def failure(self) -> str:
        return self.error or self.difference


def attempt(
    reference: Reference, names: list[str], package: Package = nullcontext
) -> dict[str, Step]:
    """Each step in a process of its own, where there can be one."""

    def run(name: str) -> Step:
        try:
            with package(), processes.quiet():
                module = STEPS[name](reference.subject)
                return Step(name, difference=reference.difference(module, name not in _EXPORTS, 1))
        except Exception as error:
            return Step(name, first_line(error))
        finally:
            torch.compiler.reset()

    return {step.name: step for step in isolation.in_parallel(run, names, Step)}


def with_other_mode(subject: Subject, found: list[Traced]) -> list[Traced]:
    """Where export is stuck for good, says so if its other mode is not."""
    stuck = [t for t in found if t.finding.rule.name == "export-failed"]
    other = _EXPORTS[not subject.strict]
    if not stuck or any(t.symbolic for t in found):
        return found
    try:
        reference = Reference(replace(subject, extra_args=None))
    except Exception:  # the model runs only once
        return found
    if attempt(reference, [other])[other].failure:
        return found
    hint = f"The model does go through {other}. If that will do, run {'without' if subject.strict else 'with'} --strict."
    return [t._replace(finding=replace(t.finding, hint=hint)) if t in stuck else t for t in found]


def harm(reference: Reference, package: Package) -> Iterator[Finding | str]:
    """What the package breaks, and a note on each step that works neither with it nor without."""
    own = _EXPORTS[reference.subject.strict]
    after = attempt(reference, [name for name in STEPS if name != own], package)
    failed = [name for name in STEPS if name in after and after[name].failure]
    before = attempt(reference, failed) if failed else {}
    for name in failed:
        failure, where = after[name].failure, reference.subject.location
        if not before[name].failure:
            yield rule("repair-does-harm").finding(where, mode=name, detail=f"fails: {failure}")
        elif after[name].difference and before[name].error:
            yield rule("program-differs").finding(where, detail=f"under {name}, {failure}")
        else:
            yield f"{name} fails with the repair as it does without: {failure}"
