"""The parts of a rule as they are fitted, and the state that fitting one rule shares."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from codegen.infer.fit.decisions import Answer, Decider
from codegen.infer.grammar.table import Ints, Mask, Table


class Unexplained(Exception):
    """No rule fits. The message says which part has none."""


@dataclass
class Choice:
    """A value that depends on conditions. The last case has none."""

    cases: list[tuple[str | None, Any]]


@dataclass
class TensorRule:
    shape: Choice
    dtype: Choice
    device: Choice
    strides: Choice
    #: Tensors that were seen on another device than this one.
    elsewhere: tuple[str, ...] = field(default=(), repr=False)


@dataclass
class ListRule:
    """`items` one by one, or a single item for each turn of `loop`."""

    items: list[Any]
    loop: str = ""


@dataclass
class Findings:
    """What fitting adds to a rule besides its results."""

    domain: list[str] = field(default_factory=list)
    gaps: list[range] = field(default_factory=list)
    #: Each data-dependent size, with its value in the rows that have it.
    dynamic: dict[str, dict[int, int]] = field(default_factory=dict)


@dataclass
class Fit:
    table: Table
    #: The rows that are still in the domain. It shrinks as parts leave rows out.
    live: Mask
    observed: Mask
    #: Rows with the same arguments, which differ only in their data, have the same number.
    groups: Ints
    #: Each part's shapes, kept from one round to the next.
    memory: dict[str, list[str]]
    cautious: bool = False
    findings: Findings = field(default_factory=Findings)

    def decide(
        self, part: str, answers: Sequence[Answer], rows: Mask, kinds: tuple[str, ...]
    ) -> Choice:
        rows = rows & self.live
        for answer in answers:
            if answer.holds[rows].all():
                return Choice([(None, answer.text)])
        decision = Decider(self.table, kinds, self.observed, self.cautious).decide(answers, rows)
        if decision is None:
            raise Unexplained(f"nothing short explains {part}")
        for text in decision.domain:
            self.live &= self.table.mask(text)
        self.findings.domain += decision.domain
        self.findings.gaps += decision.gaps
        return Choice(list(decision.cases))

    def among(
        self,
        part: str,
        texts: Sequence[str],
        values: Sequence[Any],
        rows: Mask,
        kinds: tuple[str, ...],
    ) -> Choice:
        answers = []
        for text in dict.fromkeys(texts):
            holds = mask_of(a == b for a, b in zip(self.table.column(text), values))
            if holds[rows & self.live].all():
                return Choice([(None, text)])
            answers.append(Answer(text, holds))
        return self.decide(part, undominated(answers, rows & self.live), rows, kinds)


def mask_of(values: Iterator[Any]) -> Mask:
    return np.fromiter(values, dtype=bool)


def undominated(answers: Sequence[Answer], rows: Mask) -> list[Answer]:
    """Without the answers that are right only where another is. Of equals, the first stays."""
    holds = [answer.holds & rows for answer in answers]
    return [
        answer
        for i, answer in enumerate(answers)
        if holds[i].any()
        and not any(
            not (holds[i] & ~other).any() and (j < i or (other & ~holds[i]).any())
            for j, other in enumerate(holds)
            if j != i
        )
    ]
