"""Every probe of one op, with its outcome."""

from collections import Counter
from collections.abc import Callable, Sequence

from codegen.evidence import probes
from codegen.evidence.probes import Outcome, Probe, Status, Trial

#: Gives an outcome per probe, up to and including one that kills the kernel's process.
Kernel = Callable[[Sequence[Probe]], Sequence[Outcome]]
#: New processes that `confirm` may start. A probe that crashes one leaves the rest to the next.
_MAX_RENEWALS = 10


class ProbeLog:
    """Runs probes and keeps every trial. Without a `kernel`, it has only the program's calls.

    `renew` gives the kernel a process that no probe has damaged. `later` are calls of the program
    that count as evidence, but are never run again.
    """

    def __init__(
        self,
        observed: Sequence[Trial],
        kernel: Kernel | None = None,
        renew: Callable[[], None] = lambda: None,
        later: Sequence[Trial] = (),
    ) -> None:
        self.outcomes = dict(observed)
        self.observed = list(self.outcomes)
        self.outcomes |= {probe: outcome for probe, outcome in later if probe not in self.outcomes}
        self._kernel, self._renew, self.is_open = kernel, renew, kernel is not None
        self._repeated = set(self.outcomes)

    @property
    def accepted(self) -> list[Trial]:
        """The accepted trials, in the order in which they ran. Observed calls come first."""
        return [trial for trial in self.outcomes.items() if trial[1].ok]

    @property
    def counts(self) -> Counter[Status]:
        """The number of trials with each status."""
        return Counter(outcome.status for outcome in self.outcomes.values())

    @property
    def reach(self) -> int:
        """The elements in the arguments of the largest call that was accepted."""
        return max((probes.elements(probe.arguments) for probe, _ in self.accepted), default=0)

    def unvaried(self) -> list[str]:
        """Returns which of sizes, ranks, dtypes, layouts and flags no accepted probe has varied."""
        seen: dict[str, set[object]] = {}
        for probe, _ in self.accepted:
            tensors = probes.tensors(probe.arguments).values()
            traits: dict[str, list[object]] = {
                "sizes": [t.shape for t in tensors if t.shape],
                "ranks": [t.ndim for t in tensors],
                "dtypes": [t.dtype for t in tensors],
                "layouts": [*{t.is_contiguous() for t in tensors if t.shape}],
                "flags": [value for value in probe.arguments if type(value) in (bool, str)],
            }
            for kind, values in traits.items():
                seen.setdefault(kind, set()).add(tuple(values))
        return [kind for kind, values in seen.items() if len(values) == 1 and all(values)]

    def run(self, batch: Sequence[Probe]) -> list[Trial]:
        """Runs probes and records them. One that goes differently a second time is unusable."""
        outcomes = self._kernel(batch) if self._kernel and self.is_open and batch else ()
        trials = list(zip(batch, outcomes))
        for probe, outcome in trials:
            first = self.outcomes.setdefault(probe, outcome)
            if (first.results, first.written) != (outcome.results, outcome.written):
                self.outcomes[probe] = Outcome(Status.UNUSABLE, message="a repeat went differently")
        return trials

    def confirm(self, batch: Sequence[Probe]) -> bool:
        """Repeats probes in a new process, and returns whether all are still accepted.

        An earlier probe may have corrupted the process in which they first ran.
        """
        pending = [probe for probe in batch if self.is_open and probe not in self._repeated]
        for _ in range(_MAX_RENEWALS):
            if pending:
                self._renew()
                self._repeated.update(probe for probe, _ in self.run(pending))
                pending = [probe for probe in pending if probe not in self._repeated]
        return all(self.outcomes[probe].ok for probe in batch)
