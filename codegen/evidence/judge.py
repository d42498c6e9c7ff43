"""Holds a written rule to a real outcome, with the evaluator."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from typing import Any

from codegen.evidence.probes import Outcome, Probe, is_list
from codegen.spec.entry import Entry
from codegen.spec.evaluator import DYNAMIC, evaluator
from codegen.spec.metadata import TensorMeta
from codegen.spec.model import Op
from codegen.spec.problem import Refusal

_TRIAL = 1_000_003


class Verdict(enum.Enum):
    AGREES, REFUSES, WRONG = range(3)


class Judge:
    """`problem` is set if the entry is not a valid one."""

    def __init__(self, entry: Entry | Op) -> None:
        op, findings = entry.check() if isinstance(entry, Entry) else (entry, [])
        self.problem = findings[0].message if findings else ""
        self._names = entry.fake_schema.rule_names
        # An assumption is the user's claim about their data, not about the kernel.
        body = [s for s in op.body if getattr(s, "key", "") != "assume"] if op else []
        self._evaluate = evaluator(body)

    def __call__(self, probe: Probe, outcome: Outcome) -> Verdict:
        bounds: list[tuple[int, int | None]] = []
        sizes: dict[int, int] = {}

        def dynamic(least: int, most: int | None) -> int:
            bounds.append((least, most))
            return sizes.get(len(bounds) - 1, _TRIAL + len(bounds) - 1)

        values = {**dict(zip(self._names, probe.arguments)), DYNAMIC: dynamic}
        try:
            results = self._evaluate(values)
            if results is None:
                return Verdict.REFUSES
            if bounds:
                for guess, size in zip(_numbers(results), _numbers(outcome.results)):
                    if isinstance(guess, int) and 0 <= guess - _TRIAL < len(bounds):
                        sizes.setdefault(guess - _TRIAL, size)
                if any(
                    not bounds[i][0] <= n <= (n if bounds[i][1] is None else bounds[i][1] or 0)
                    for i, n in sizes.items()
                ):
                    return Verdict.WRONG
                bounds.clear()
                results = self._evaluate(values)
        except Refusal:
            return Verdict.REFUSES
        return Verdict.AGREES if _same(results, outcome.results) else Verdict.WRONG


def _numbers(value: Any) -> Iterator[Any]:
    if is_list(value):
        for item in value:
            yield from _numbers(item)
    else:
        yield from value.shape if isinstance(value, TensorMeta) else (value,)


def _same(guess: Any, real: Any) -> bool:
    if is_list(guess) and is_list(real):
        return len(guess) == len(real) and all(map(_same, guess, real))
    if isinstance(guess, TensorMeta) and isinstance(real, TensorMeta):
        alike = (guess.shape, guess.dtype, guess.device) == (real.shape, real.dtype, real.device)
        return alike and real.has_strides(guess.strides)
    return bool(guess == real)
