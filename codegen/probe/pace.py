"""Thins out the probes of a slow kernel, so that its search ends in about a minute."""

from collections import deque
from collections.abc import Sequence

from codegen.evidence.probes import Probe
from codegen.probe import tuning


class Pace:
    """Times a kernel's calls, and drops a share of its probes if it is slow.

    A kernel that is not slow gets every probe, so that its rule does not depend on timing.
    """

    def __init__(self) -> None:
        self._recent = deque[float](maxlen=tuning.PACE_WINDOW)
        self._spent, self._offered, self._credit = 0.0, 0, 0.5

    def note(self, calls: int, seconds: float) -> None:
        """Records that a batch of `calls` took `seconds` in all."""
        self._recent += [seconds / calls] * calls
        self._spent += seconds

    @property
    def per_call(self) -> float:
        """The seconds that a call takes; 0 if the kernel is not slow."""
        total = sum(self._recent)
        is_slow = total > max(tuning.SLOW_EVIDENCE, tuning.SLOW_CALL * len(self._recent))
        return total / len(self._recent) if is_slow else 0

    def thinned(self, batch: Sequence[Probe]) -> list[Probe]:
        """Returns all of `batch`, or for a slow kernel the share that fits the time left.

        The share is spread evenly, so that each kind of probe still gets its turn.
        """
        left = max(tuning.BUDGET - self._offered, tuning.CHECK_BUDGET)
        self._offered += len(batch)
        if not self.per_call:
            return list(batch)
        seconds_left = tuning.PROBING_SECONDS - self._spent
        share = seconds_left / (self.per_call * left)
        kept = []
        for probe in batch:
            self._credit += min(max(share, 0), 1)
            if self._credit >= 1:
                self._credit -= 1
                kept.append(probe)
        return kept
