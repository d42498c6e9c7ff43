"""What was found out about one op."""

import enum
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from codegen.diagnostics.catalog import rule
from codegen.diagnostics.model import Level
from codegen.evidence.capture import Capture
from codegen.evidence.comparison import Fault
from codegen.evidence.probes import Status, Trial
from codegen.spec.entry import Entry


class Stop(enum.Enum):
    """Why examining stopped. While an op is still being examined, FINISHED means no obstacle."""

    FINISHED = "its probes were done"
    CRASHES = "too many probes crashed or hung"
    TRACEABLE = "tracing goes through it, so it has no fake"
    EFFECTS = "each call may have an effect outside torch"
    UNCONFINED = "it takes a string, which may name a file, and this system cannot confine it. To probe it anyway, add --probe-unconfined"
    NO_BUDGET = "no probes were asked for"
    FORBIDDEN = "its entry says `probe: false`"
    HAZARD = "it must not be called again"
    UNREPEATABLE = "its calls cannot be repeated"
    GONE = "it is gone with its process"
    UNSEEN = "no call with plain tensors returned"
    UNSIMULATED = "it needs a real GPU"
    DIED = "examining it failed"


class Objection(NamedTuple):
    """Why the spec's entry must change. One that is not wrong only lacks something."""

    detail: str
    is_wrong: bool = False


@dataclass(frozen=True)
class OpReport:
    """The result of examining one op: its faults, the entry that it needs, and what was checked."""

    capture: Capture
    stop: Stop = Stop.FINISHED
    #: More on why it stopped.
    cause: str = ""
    faults: Sequence[Fault] = ()
    #: A program that shows the first fault.
    program: str = ""
    #: What the op needs in a spec. It has no rule if `failure` says why, or if the spec's is right.
    entry: Entry | None = None
    failure: str = ""
    objection: Objection | None = None
    #: The calls that any later rule must cover too.
    calls: Sequence[Trial] = ()
    #: Of the accepted probes, those that its fake or rule agreed on, and those that it refused.
    agreed: int = 0
    refused: int = 0
    #: What the accepted probes never varied.
    unvaried: Sequence[str] = ()
    #: The elements of the largest call that the kernel accepted.
    reach: int = 0
    #: What else was not checked, and the device if that was simulated.
    gaps: Sequence[str] = ()
    simulated: str = ""
    counts: Counter[Status] = field(default_factory=Counter)
    seconds: Mapping[str, float] = field(default_factory=dict)

    @property
    def why_stopped(self) -> str:
        """The reason that examining ended, in words."""
        return self.cause or self.stop.value

    @property
    def is_examined(self) -> bool:
        """Whether anything is known of the op's calls, if only of the program's own."""
        return self.stop not in (Stop.UNSEEN, Stop.UNSIMULATED, Stop.DIED)

    @property
    def is_probed(self) -> bool:
        """Whether the kernel was called on inputs that the program did not give."""
        return self.stop in (Stop.FINISHED, Stop.CRASHES)

    @property
    def summary(self) -> str:
        """A few words for a table: the op's faults, or that it has none."""
        clean = "ok" if self.is_probed else f"not probed: {self.why_stopped}"
        errors = [f.rule for f in self.faults if rule(f.rule).level is Level.ERROR]
        return ", ".join(flags(self.faults) or errors) or (
            "traceable" if self.stop is Stop.TRACEABLE else clean
        )

    @property
    def unchecked(self) -> list[str]:
        """What is still not known of the op, and why."""
        if not self.is_examined:
            return [f"anything: {self.why_stopped}"]
        gaps = [] if self.stop is Stop.FINISHED else [f"other inputs: {self.why_stopped}"]
        if self.is_probed and self.unvaried:
            gaps.append(f"other {', '.join(self.unvaried)}: no probe with others was accepted")
        if self.capture.has_more:
            count = len(self.capture.calls) + len(self.capture.later)
            gaps.append(f"some of the program's calls: only {count} of them were kept")
        if self.refused:
            gaps.append(f"{self.refused} calls that the kernel accepts: the fake refuses them")
        if self.entry and self.entry.cases and self.entry.note:
            gaps.append(f"a better rule: {self.entry.note}")
        return [*gaps, *self.gaps]

    def __str__(self) -> str:
        shown = (
            {*self.counts, Status.ACCEPTED, Status.REJECTED, Status.CRASHED} if self.counts else ()
        )
        counts = (f"{self.counts[s]} {s.name.lower()}" for s in Status if s in shown)
        seconds = (f"{stage} {taken:.1f} s" for stage, taken in self.seconds.items())
        parts = (", ".join(counts), f"stopped because {self.why_stopped}", ", ".join(seconds))
        return f"{self.capture.name}: {'; '.join(filter(None, (*parts, self.failure)))}"


def flags(faults: Iterable[Fault]) -> tuple[str, ...]:
    """Returns the failure rules among `faults` that an entry can repair."""
    return tuple(dict.fromkeys(fault.rule for fault in faults if rule(fault.rule).generate))


def needs_wrapper(flagged: Iterable[str]) -> bool:
    """Whether one of these failure rules is repaired by a wrapper op."""
    return any("wrap" in rule(name).generate for name in flagged)


def needs_rule(flagged: Iterable[str]) -> bool:
    """Whether one of these failure rules is repaired by a generated fake."""
    return any("fake" in rule(name).generate for name in flagged)


def keeps_calls(flagged: Iterable[str]) -> bool:
    """Whether one of these failure rules is repaired by keeping every call of the op."""
    return any("effect" in rule(name).generate for name in flagged)
