"""Thins out the probes of a slow kernel, so that its search ends in about a minute."""

from collections import deque
from collections.abc import Sequence

from codegen.evidence.probes import Probe
from codegen.probe import tuning


class Pace:
    """A kernel that is not slow gets every probe, so that no clock decides its rule."""

    def __init__(self) -> None:
        self._recent = deque[float](maxlen=tuning.PACE_WINDOW)
        self._spent, self._offered, self._credit = 0.0, 0, 0.5

    def note(self, calls: int, seconds: float) -> None:
        self._recent += [seconds / calls] * calls
        self._spent += seconds

    @property
    def per_call(self) -> float:
        """The seconds that a call takes; 0 if the kernel is not slow."""
        total = sum(self._recent)
        is_slow = total > max(tuning.SLOW_EVIDENCE, tuning.SLOW_CALL * len(self._recent))
        return total / len(self._recent) if is_slow else 0

    def thinned(self, batch: Sequence[Probe]) -> list[Probe]:
        """An even share of `batch`, so that each kind of probe still gets its turn."""
        left = max(tuning.BUDGET - self._offered, tuning.CHECK_BUDGET)
        self._offered += len(batch)
        if not self.per_call:
            return list(batch)
        share, kept = (tuning.PROBING_SECONDS - self._spent) / (self.per_call * left), []
        for probe in batch:
            self._credit += min(max(share, 0), 1)
            if self._credit >= 1:
                self._credit -= 1
                kept.append(probe)
        return kept
