"""Collects findings in named contexts, and writes them as SARIF."""

import contextlib
import contextvars
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from codegen import __version__
from codegen.diagnostics import stacks
from codegen.diagnostics.catalog import find_rule
from codegen.diagnostics.formats import save
from codegen.diagnostics.model import Finding, Level, Rule
from codegen.diagnostics.sarif import render_runs


@dataclass
class DiagnosticContext:
    """The findings of one task. It becomes one SARIF run."""

    name: str
    version: str = __version__
    findings: list[Finding] = field(default_factory=list)


class DiagnosticEngine:
    """Findings by context. Those made outside any go to `background`.

    >>> engine = DiagnosticEngine()
    >>> with engine.context("my-exporter"):
    ...     finding = engine.diagnose("missing-fake-kernel", op="lib::pad")
    """

    def __init__(self, name: str = "fakegen", version: str = __version__) -> None:
        self.background = DiagnosticContext(name, version)
        self.contexts: list[DiagnosticContext] = []
        self._current = contextvars.ContextVar[DiagnosticContext | None]("current", default=None)

    @contextlib.contextmanager
    def context(self, name: str, version: str | None = None) -> Iterator[DiagnosticContext]:
        """Findings in the block go to a new context. Contexts do not nest."""
        if (outer := self._current.get()) is not None:
            raise RuntimeError(f"cannot open the context `{name}` inside `{outer.name}`")
        self.contexts.append(context := DiagnosticContext(name, version or self.background.version))
        token = self._current.set(context)
        try:
            yield context
        finally:
            self._current.reset(token)

    def diagnose(
        self,
        rule: Rule | str,
        message: str | None = None,
        *,
        level: Level | str | None = None,
        frames_to_skip: int = 0,
        cpp_stack: bool = False,
        **fields: object,
    ) -> Finding:
        """Record a finding at the caller's line, or `frames_to_skip` frames above it.

        `rule` is your own, or the name or id of a packaged one. Without `message`, `fields`
        fill the rule's template.
        """
        found = find_rule(rule) if isinstance(rule, str) else rule
        if found is None:
            raise ValueError(f"there is no rule `{rule}`")
        try:
            message = found.message.format(**fields) if message is None else message
        except KeyError as error:
            raise TypeError(f"the message of {found.name} needs the field {error}") from None
        stack = stacks.python_stack(sys._getframe(1))
        stack = stack[max(frames_to_skip, 0) :] or stack[-1:]
        finding = Finding(found, Level(level or found.level), message, stack[0].location)
        finding = replace(finding, op=str(fields.get("op", "")), hint=found.next_step, stack=stack)
        finding = replace(finding, cpp_stack=stacks.cpp_stack()) if cpp_stack else finding
        (self._current.get() or self.background).findings.append(finding)
        return finding

    def clear(self) -> None:
        """Forget every finding and every closed context."""
        current = self._current.get()
        self.contexts[:] = [current] if current else []
        for context in (self.background, *self.contexts):
            context.findings.clear()

    def to_json(self) -> str:
        """A SARIF 2.1.0 log."""
        has_background = bool(self.background.findings) or not self.contexts
        contexts = ([self.background] if has_background else []) + self.contexts
        return render_runs([(c.name, c.version, c.findings) for c in contexts])

    def dump(self, path: str | os.PathLike[str], compress: bool = False) -> None:
        """Write the log atomically; with `compress`, or to a `.gz` path, as gzip."""
        save(self.to_json(), Path(path), compress)
