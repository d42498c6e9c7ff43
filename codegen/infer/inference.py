"""From observed calls to a rule: probe, fit, try to refute, and state the domain."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from codegen.evidence.judge import Judge, Verdict
from codegen.evidence.probes import Outcome, Probe
from codegen.infer.fit.rules import Evidence, aliased_results
from codegen.infer.fit.state import Findings, Unexplained
from codegen.probe.explorer import Explorer, Run
from codegen.spec.entry import Entry

_ROUNDS = 5


@dataclass(frozen=True)
class Inference:
    """`entry` has no rule if `failure` says why none was found."""

    entry: Entry
    failure: str = ""


def infer(
    entry: Entry,
    observed: Sequence[tuple[Probe, Outcome]],
    run: Run | None,
    budget: int,
    frozen: Collection[int] = (),
) -> Inference:
    """`entry` with a rule. Without `run`, the observed calls are all the evidence."""
    schema = entry.fake_schema
    aliased = aliased_results(schema)
    if len(aliased) == len(schema.returns):
        returns = tuple(aliased.values())
        return Inference(replace(entry.with_rule({}, [(None, returns)]), probes=len(observed)))
    explorer = Explorer(schema, observed, run or (lambda batch: []), frozen)
    evidence = Evidence(entry, explorer, probed=run is not None)
    try:
        if run is None:
            return Inference(evidence.fit()[0])
        explorer.explore(budget * 7 // 10)
        return Inference(_refined(evidence, explorer, run, budget // 8))
    except Unexplained as error:
        return Inference(replace(entry, probes=0), str(error))


def _refined(evidence: Evidence, explorer: Explorer, run: Run, step: int) -> Entry:
    """The first rule that survives a round of probes that it was not fitted on."""
    doubts: list[Probe] = []
    refutations: list[Probe] = []
    for attempt in range(_ROUNDS + 2):
        try:
            # A rule that keeps failing is cut back to calls like the observed ones.
            entry, findings = evidence.fit(cautious=attempt >= _ROUNDS)
        except Unexplained:
            if evidence.drop_unrepeatable(run) and attempt < _ROUNDS:
                continue
            entry, findings = evidence.fit(cautious=True)
        known = len(explorer.outcomes)
        judge = Judge(entry)
        near = doubts + evidence.rare(entry)
        explorer.around(_boundaries(entry, findings), step // 2, near)
        explorer.walk(step // 2, near)
        explorer.walk(step // 2)
        explorer.finish()
        fresh = [(p, o) for p, o in list(explorer.outcomes.items())[known:] if o.ok]
        verdicts = {probe: judge(probe, outcome) for probe, outcome in fresh}
        doubts = [probe for probe, verdict in verdicts.items() if verdict is Verdict.WRONG]
        refutations += doubts
        if doubts and attempt >= 1:
            evidence.rule_out(refutations)
        open_gaps = [gap for gap in findings.gaps if len(gap) > 2 and attempt < _ROUNDS - 1]
        if not doubts and not open_gaps:
            return evidence.restated(entry, findings)
    raise Unexplained("each rule that fitted was refuted by later probes")


def _boundaries(entry: Entry, findings: Findings) -> set[int]:
    texts = [
        *entry.let.values(),
        *(t for when, returns in entry.cases for t in (when or "", *returns)),
    ]
    constants = {
        int(n) for text in (*texts, *findings.domain) for n in re.findall(r"\b\d+\b", text)
    }
    numbers = {
        m * n + d for n in constants if 3 < n < 100_000 for m in (1, 2, 3) for d in (-1, 0, 1)
    }
    numbers |= {n // 2 for n in constants if n > 7}
    for gap in findings.gaps:
        numbers |= {
            *gap[:: max(1, len(gap) // 12)],
            *gap[-2:],
            *(2**n for n in range(17) if 2**n in gap),
        }
    return numbers
