"""The ways to run a model, which a repair must leave working. Each is tried in a job of its own."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from codegen.diagnostics.stacks import first_line
from codegen.observe.cases.loading import Subject
from codegen.observe.packages import Package
from codegen.observe.trace.proof import Reference
from codegen.process import output

#: Inductor adds a C++ compiler's time, and asks the fakes nothing more.
_BACKEND = "aot_eager"
#: By the value of `strict`.
EXPORTS = ("non-strict export", "strict export")
MODES: Mapping[str, Callable[[Subject], Any]] = {
    "the eager model": lambda s: s.model,
    EXPORTS[False]: lambda s: replace(s, strict=False).export().module(),
    EXPORTS[True]: lambda s: replace(s, strict=True).export().module(),
    "torch.compile": lambda s: torch.compile(s.model, backend=_BACKEND),
    "torch.compile with fullgraph": lambda s: torch.compile(
        s.model, backend=_BACKEND, fullgraph=True
    ),
}


class Attempt(NamedTuple):
    """How one way to run the model fared. With neither `error` nor `difference`, it works."""

    error: str = ""
    difference: str = ""

    @property
    def failure(self) -> str:
        return self.error or self.difference


def attempt(mode: str, package: Package | None, subject: Subject) -> Attempt:
    """A job: holds one way to run the model, with or without a package, to the eager model."""
    reference = Reference.of(replace(subject, extra_args=None))
    if isinstance(reference, str):
        return Attempt(reference)
    try:
        if package:
            package.load()
        with output.quiet():
            module = MODES[mode](subject)
            return Attempt(difference=reference.difference(module, mode not in EXPORTS))
    except Exception as error:
        return Attempt(first_line(error))
