"""From a log of probes to a rule: fit, try to refute, and state the domain."""

import logging

import numpy as np

from codegen.evidence.probes import Fill, Probe
from codegen.infer.fit.rules import RuleFitter, aliased_results
from codegen.infer.rule import InferredRule, Unexplained
from codegen.probe import tuning
from codegen.probe.challenge import challenge
from codegen.probe.explorer import Explorer
from codegen.spec.entry import Entry

_LOG = logging.getLogger(__name__)


@np.errstate(all="ignore")
def infer(entry: Entry, explorer: Explorer, budget: int) -> Entry:
    """`entry` with the first rule that survives probes that it was not fitted on.

    Raises Unexplained.
    """
    log, aliased = explorer.log, aliased_results(entry.fake_schema)
    if len(aliased) == len(entry.schema.returns):
        return InferredRule([(None, [*aliased.values()])]).written_into(entry, len(log.observed))
    explorer.explore(budget * 7 // 10)
    # Every other probe keeps a sum equal to a size, so it cannot show which one a result follows.
    explorer.strain(Fill.SHORT)
    fitter, doubts, refutations = RuleFitter(entry, log), list[Probe](), list[Probe]()
    for attempt in range(tuning.ROUNDS + 2):
        # A rule that keeps failing is cut back to calls like the observed ones.
        rule, claim, gaps = fitter.fit(is_late=attempt >= tuning.ROUNDS)
        between = {n for gap in gaps for n in (*gap[:: len(gap) // 12 + 1], *gap[-2:])}
        between |= {2**n for n in range(17) if any(2**n in gap for gap in gaps)}
        explorer.around(between, budget // 16, doubts)
        verdict = challenge(claim, explorer, budget * 3 // 16, doubts + fitter.rare(rule))
        doubts = [fault.probe for fault in verdict.wrong if fault.probe]
        refutations += doubts
        _LOG.debug("%s: round %d, %d probes refute", entry.schema.op, attempt + 1, len(doubts))
        if doubts and attempt >= 1:
            fitter.rule_out(refutations)
        has_gap = attempt < tuning.ROUNDS - 1 and any(len(gap) > 2 for gap in gaps)
        if not doubts and not has_gap:
            # The fresh probes may have widened the domain.
            wider = fitter.with_domain(rule)
            again = challenge(wider.claim(entry), explorer, 0)
            rule, verdict = (rule, verdict) if again.wrong else (wider, again)
            return rule.written_into(entry, len(verdict.agreed))
    raise Unexplained("each rule that fitted was refuted by later probes")
