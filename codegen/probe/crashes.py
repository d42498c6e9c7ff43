"""Learns which probes kill the worker, because each death costs a new process."""

import math
from collections import Counter
from typing import Any

from codegen.evidence import probes
from codegen.evidence.probes import Outcome, Probe, Status
from codegen.probe import tuning
from codegen.spec.metadata import TensorMeta

#: Crashes after which a trait is avoided, and how many a hang counts as: one hang is enough.
_PATIENCE, _HANG_BLAME = 3, 3
#: Hangs after which every unproven value of that kind of trait is avoided, not only the one seen.
_HANGS_OF_A_KIND = 2
#: A size's trait is its alignment, up to this, so that one crash speaks for many sizes.
_MAX_ALIGNMENT = 64


class Crashes:
    """Counts crashes and hangs, and predicts which probes would cause another."""

    def __init__(self) -> None:
        self._accepted: set[Any] = set()
        self._fatal: Counter[Any] = Counter()
        self._deaths: Counter[Status] = Counter()

    def note(self, probe: Probe, outcome: Outcome) -> None:
        """Records a trial.

        A crash or hang is blamed on each trait that no accepted probe has had.
        """
        if outcome.ok:
            self._accepted |= _traits(probe)
        elif outcome.status in (Status.CRASHED, Status.HUNG):
            self._deaths[outcome.status] += 1
            for trait in _traits(probe) - self._accepted:
                self._fatal[trait] += _HANG_BLAME if outcome.status is Status.HUNG else 1
                self._fatal[trait[:2]] += outcome.status is Status.HUNG

    @property
    def count(self) -> int:
        """The number of crashes and hangs so far."""
        return self._deaths.total()

    @property
    def are_too_many(self) -> bool:
        """Whether so many probes have crashed or hung that probing must stop."""
        crashes, hangs = self._deaths[Status.CRASHED], self._deaths[Status.HUNG]
        return crashes >= tuning.MAX_CRASHES or hangs >= tuning.MAX_HANGS

    def is_fatal(self, probe: Probe) -> bool:
        """Returns whether `probe` is likely to kill the worker.

        It is if it has a trait that has only ever killed the worker, or is of a kind that hangs it.
        """
        if not self._fatal:
            return False
        patience = 1 if self._deaths[Status.CRASHED] > tuning.WARY_CRASHES else _PATIENCE
        unproven = _traits(probe) - self._accepted
        return any(
            self._fatal[f] >= patience or self._fatal[f[:2]] >= _HANGS_OF_A_KIND for f in unproven
        )

    def has_accepted(self, position: int, dtype: str) -> bool:
        """Returns whether the kernel has accepted `dtype` for the argument at `position`."""
        return (position, "dtype", dtype) in self._accepted


def _traits(probe: Probe) -> set[tuple[Any, ...]]:
    """Returns a call's traits, each as (argument position, kind, value)."""
    traits: set[tuple[Any, ...]] = {(-1, "fill", probe.fill)}
    for at, _, value in probes.leaves(probe.arguments):
        if type(value) is TensorMeta:
            shape = value.shape
            traits |= {(at, "rank", len(shape)), (at, "empty", 0 in shape)}
            traits.add((at, "dtype", value.dtype))
            traits |= {(at, dim, math.gcd(size, _MAX_ALIGNMENT)) for dim, size in enumerate(shape)}
        elif type(value) is int:
            traits.add((at, "sign", (value > 0) - (value < 0)))
        elif type(value) is not float:
            traits.add((at, "value", value))
    return traits
