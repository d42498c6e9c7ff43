"""Learns which probes kill the worker, because each death costs a new process."""

import math
from collections import Counter
from typing import Any

from codegen.evidence import probes
from codegen.evidence.probes import Outcome, Probe, Status
from codegen.probe import tuning
from codegen.spec.metadata import TensorMeta


class Crashes:
    def __init__(self) -> None:
        self._accepted: set[Any] = set()
        self._fatal: Counter[Any] = Counter()
        self._deaths: Counter[Status] = Counter()

    def note(self, probe: Probe, outcome: Outcome) -> None:
        if outcome.ok:
            self._accepted |= _facts(probe)
        elif outcome.status in (Status.CRASHED, Status.HUNG):
            self._deaths[outcome.status] += 1
            for fact in _facts(probe) - self._accepted:
                self._fatal[fact] += 3 if outcome.status is Status.HUNG else 1
                self._fatal[fact[:2]] += outcome.status is Status.HUNG

    @property
    def count(self) -> int:
        return self._deaths.total()

    @property
    def are_too_many(self) -> bool:
        crashes, hangs = self._deaths[Status.CRASHED], self._deaths[Status.HUNG]
        return crashes >= tuning.MAX_CRASHES or hangs >= tuning.MAX_HANGS

    def is_fatal(self, probe: Probe) -> bool:
        """Whether it has a trait that has only ever killed the worker, or is of a kind that hangs it."""
        if not self._fatal:
            return False
        patience = 1 if self._deaths[Status.CRASHED] > tuning.WARY_CRASHES else 3
        unproven = _facts(probe) - self._accepted
        return any(self._fatal[f] >= patience or self._fatal[f[:2]] >= 2 for f in unproven)

    def has_accepted(self, position: int, dtype: str) -> bool:
        return (position, "dtype", dtype) in self._accepted


def _facts(probe: Probe) -> set[tuple[Any, ...]]:
    """A call's traits, each as (where, which kind, value)."""
    facts: set[tuple[Any, ...]] = {(-1, "fill", probe.fill)}
    for at, _, value in probes.leaves(probe.arguments):
        if type(value) is TensorMeta:
            shape = value.shape
            facts |= {(at, "rank", len(shape)), (at, "empty", 0 in shape)}
            facts.add((at, "dtype", value.dtype))
            facts |= {(at, dim, math.gcd(size, 64)) for dim, size in enumerate(shape)}
        elif type(value) is int:
            facts.add((at, "sign", (value > 0) - (value < 0)))
        elif type(value) is not float:
            facts.add((at, "value", value))
    return facts
