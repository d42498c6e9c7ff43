"""An input file with errors in it."""

from collections.abc import Iterable

from codegen.diagnostics.model import Finding
from codegen.diagnostics.text import render_text
from codegen.files.errors import FakegenError


class SpecError(FakegenError):
    """Carries every finding of the spec and rules files that were read."""

    def __init__(self, findings: Iterable[Finding]) -> None:
        self.findings = tuple(findings)
        super().__init__(self.findings)

    def __str__(self) -> str:
        return render_text(self.findings).rstrip()
