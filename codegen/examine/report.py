"""What was found out about one op."""

from __future__ import annotations

from dataclasses import dataclass, field

from codegen.diagnostics.catalog import rule
from codegen.evidence.capture import Target
from codegen.evidence.probes import Outcome, Probe
from codegen.observe.kernels.fakes import Difference
from codegen.spec.entry import Entry

Calls = list[tuple[Probe, Outcome]]


@dataclass(frozen=True)
class Fault:
    difference: Difference
    #: The call that shows it, if that is not an observed one.
    probe: Probe | None = None


@dataclass
class Examination:
    target: Target
    faults: list[Fault] = field(default_factory=list)
    entry: Entry | None = None
    #: Why `entry` has no rule, or why the op was not probed.
    failure: str = ""
    unprobed: str = ""
    #: Accepted probes, for holding an existing entry to.
    evidence: list[tuple[Probe, Outcome]] = field(default_factory=list)

    def add(self, name: str, detail: str = "") -> None:
        self.faults.append(Fault(Difference(name, detail)))

    @property
    def flagged(self) -> tuple[str, ...]:
        """The rules that it breaks and that an entry can repair."""
        names = (fault.difference.rule for fault in self.faults)
        return tuple(dict.fromkeys(name for name in names if rule(name).generate))

    @property
    def needs_twin(self) -> bool:
        return any("wrap" in rule(name).generate for name in self.flagged)
