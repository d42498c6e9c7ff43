"""From a kernel and a log of its probes to a rule: read, fit, try to refute, and state the domain."""

import logging

import numpy as np

from codegen.evidence.paths import Reader
from codegen.evidence.probes import Fill, Probe
from codegen.infer.fit.rules import RuleFitter, aliased_results
from codegen.infer.read.reading import Reading, read_kernel
from codegen.infer.rule import InferredRule, Unexplained
from codegen.probe import phases, tuning
from codegen.probe.challenge import challenge
from codegen.probe.explorer import Explorer
from codegen.spec.entry import Entry

_LOG = logging.getLogger(__name__)
#: Tenths of the budget that are spent before fitting. The rest is kept to refute the rule.
_EXPLORED_TENTHS = 7
#: Quarters of a check's budget that are spent before reading, which may lower the budget.
_QUARTERS_BEFORE_READING = 3
#: Each round spends `budget // 16` around the rule's bounds, and 3/16 of it on the challenge, so
#: that one round fits in what exploring left.
_AROUND_DIVISOR, _CHALLENGE_SIXTEENTHS = 16, 3
#: A gap around a bound is probed at about this many even steps, and at the powers of two in it,
#: where bounds usually lie.
_GAP_SAMPLES, _GAP_POWERS = 12, 26
#: A gap of two values is the last probe below a bound and the first above it.
_CLOSED_GAP = 2
#: A bound above the first is located only to one part in the second. See `_is_wide`.
_LARGE_BOUND, _LARGE_BOUND_PRECISION = 2**16, 256


@np.errstate(all="ignore")
def infer(entry: Entry, explorer: Explorer, budget: int, read: Reader | None = None) -> Entry:
    """Returns `entry` with the first rule that survives probes that it was not fitted on.

    With `read`, the kernel's own formulas are tried first. Raises Unexplained if no rule does.
    """
    log, aliased = explorer.log, aliased_results(entry.fake_schema)
    if len(aliased) == len(entry.schema.returns):
        return InferredRule([(None, [*aliased.values()])]).written_into(entry, len(log.observed))
    before_reading = tuning.CHECK_BUDGET * _QUARTERS_BEFORE_READING // 4
    phases.explore(explorer, min(budget * _EXPLORED_TENTHS // 10, before_reading))
    reading = read_kernel(read, explorer)
    _LOG.debug("%s: reading took %.2f s", entry.schema.op, reading.seconds)
    if reading.is_exhaustive:
        budget = min(budget, tuning.READ_BUDGET)
    else:
        explorer.around(reading.constants, budget // _AROUND_DIVISOR)
    phases.explore(explorer, budget * _EXPLORED_TENTHS // 10)
    if not reading.is_exhaustive:
        explorer.grow(budget / tuning.BUDGET, tuning.LARGEST)
    # Every other probe keeps a sum equal to a size, so it cannot show which one a result follows.
    explorer.strain(Fill.SHORT)
    try:
        return _survivor(entry, explorer, budget, reading, leaves_open=False)
    except Unexplained as failure:
        if not _may_leave_open(entry):
            raise
        try:
            return _survivor(entry, explorer, budget, reading, leaves_open=True)
        except Unexplained:
            raise failure from None


def _may_leave_open(entry: Entry) -> bool:
    """Whether a size may be `dynamic()` for want of a formula.

    It may not take the place of one that the op's own fake often has right.
    """
    return "shape" not in (entry.corrects or ())


def _survivor(
    entry: Entry, explorer: Explorer, budget: int, reading: Reading, leaves_open: bool
) -> Entry:
    """Fits and challenges rules until one is not refuted, and returns `entry` with it.

    With `leaves_open`, a size that no formula explains becomes `dynamic()`.
    """
    fitter = RuleFitter(entry, explorer.log, reading, leaves_open)
    doubts, refutations = list[Probe](), list[Probe]()
    for attempt in range(tuning.ROUNDS + 2):
        # A rule that keeps failing is cut back to calls like the observed ones.
        rule, claim, gaps = fitter.fit(is_late=attempt >= tuning.ROUNDS)
        near = doubts + fitter.rare(rule)
        between = {n for gap in gaps for n in (*gap[:: len(gap) // _GAP_SAMPLES + 1], *gap[-2:])}
        between |= {2**n for n in range(_GAP_POWERS) if any(2**n in gap for gap in gaps)}
        explorer.around(between, budget // _AROUND_DIVISOR, near)
        verdict = challenge(claim, explorer, budget * _CHALLENGE_SIXTEENTHS // 16, near)
        doubts = [fault.probe for fault in verdict.wrong if fault.probe]
        refutations += doubts
        _LOG.debug("%s: round %d, %d probes refute", entry.schema.op, attempt + 1, len(doubts))
        if doubts and attempt >= 1:
            fitter.rule_out(refutations)
        has_gap = attempt < tuning.ROUNDS - 1 and any(map(_is_wide, gaps))
        if not doubts and not has_gap:
            # The fresh probes may have widened the domain.
            wider = fitter.with_domain(rule)
            again = challenge(wider.claim(entry), explorer, 0)
            rule, verdict = (rule, verdict) if again.wrong else (wider, again)
            fitter.check_generality(rule)
            if rule.is_open and not _may_leave_open(entry):
                raise Unexplained("too few calls were accepted to tell a formula for a size")
            return rule.written_into(entry, len(verdict.agreed))
    raise Unexplained("each rule that fitted was refuted by later probes")


def _is_wide(gap: range) -> bool:
    """Returns whether the values around a bound need more probes.

    A product of sizes cannot take every value, so a large bound is only known to a fraction.
    """
    return len(gap) > max(
        _CLOSED_GAP, gap.start // _LARGE_BOUND_PRECISION if gap.start > _LARGE_BOUND else 0
    )
