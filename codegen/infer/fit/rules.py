"""Fits a whole rule to the probes, and states its domain."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from codegen.evidence.judge import Judge, Verdict
from codegen.evidence.probes import Fill, Probe, Status
from codegen.infer.fit.domain import state_domain
from codegen.infer.fit.results import Fitter
from codegen.infer.fit.state import Findings, Fit, Unexplained
from codegen.infer.grammar import terms
from codegen.infer.grammar.conditions import literal
from codegen.infer.grammar.table import Mask, Table
from codegen.infer.rendering import render
from codegen.probe.explorer import Explorer, Run
from codegen.probe.mutations import FLOATS
from codegen.spec import types
from codegen.spec.entry import Entry
from codegen.spec.lowering import scope_of
from codegen.spec.metadata import TensorMeta
from codegen.spec.schema import Schema

_MAX_CONDITIONS = 7


def aliased_results(schema: Schema) -> dict[int, str]:
    """Results that the schema declares to be an argument."""
    return {
        index: name
        for index, result in enumerate(schema.returns)
        for name, argument in zip(schema.rule_names, schema.arguments)
        if result.aliases and result.aliases == argument.aliases
    }


class Evidence:
    """The accepted probes so far, and the rule that fits them."""

    def __init__(self, entry: Entry, explorer: Explorer, probed: bool) -> None:
        self._entry, self._explorer, self._probed = entry, explorer, probed
        self._schema = entry.fake_schema
        self._scope = scope_of(self._schema)
        self._table = Table(self._scope)
        self._probes: list[Probe] = []
        self._dropped: set[Probe] = set()
        self.limits: list[str] = []
        self._memory: dict[str, list[str]] = {}

    def _update(self) -> Mask:
        for probe in self._explorer.accepted[len(self._probes) :]:
            self._probes.append(probe)
            self._table.add(dict(zip(self._schema.rule_names, probe.arguments)))
        return np.array([probe not in self._dropped for probe in self._probes])

    def fit(self, cautious: bool = False) -> tuple[Entry, Findings]:
        live = self._update()
        observed = np.arange(len(live)) < len(self._explorer.observed)
        limits = self._ties(live, observed, cautious)
        limits += [*self.limits, *(self._like_observed(observed) if cautious else ())]
        for text in limits:
            live &= self._table.mask(text)
        numbers: dict[Any, int] = {}
        groups = [numbers.setdefault(probe.arguments, len(numbers)) for probe in self._probes]
        fit = Fit(
            self._table,
            live.copy(),
            observed,
            np.array(groups),
            {} if cautious else self._memory,
            cautious,
        )
        fitter = Fitter(fit)
        results = [self._explorer.outcomes[probe].results for probe in self._probes]
        aliased = aliased_results(self._schema)
        rules = [
            aliased.get(index)
            or fitter.part(
                f"result {index}", types.from_schema(result.type), [r[index] for r in results], live
            )
            for index, result in enumerate(self._schema.returns)
        ]
        findings = fit.findings
        findings.domain[:0] = limits
        dynamic = {name: self._dynamic(sizes) for name, sizes in findings.dynamic.items()}
        entry = render(self._with_domain(self._entry, findings), self._scope, rules, dynamic)
        if len(set(findings.domain) - set(limits)) + len(entry.cases) > _MAX_CONDITIONS:
            raise Unexplained("the rule that fits has too many conditions to believe")
        judge = Judge(entry)
        if judge.problem:
            raise Unexplained(f"the rule that fits is outside the language: {judge.problem}")
        for probe in self._explorer.observed:
            if judge(probe, self._explorer.outcomes[probe]) is not Verdict.AGREES:
                raise Unexplained("no rule covers the observed calls")
        return entry, findings

    def restated(self, entry: Entry, findings: Findings) -> Entry:
        """`entry` with the domain of all probes so far, if it holds there, and its count."""
        self._update()
        for candidate in (self._with_domain(entry, findings), entry):
            judge = Judge(candidate)
            if not judge.problem:
                live = (p for p in self._probes if p not in self._dropped)
                verdicts = [judge(probe, self._explorer.outcomes[probe]) for probe in live]
                if Verdict.WRONG not in verdicts:
                    return replace(candidate, probes=verdicts.count(Verdict.AGREES))
        raise Unexplained("the rule that fits its parts does not fit the whole")

    def _with_domain(self, entry: Entry, findings: Findings) -> Entry:
        live = self._update()
        raised = [
            p
            for p, o in self._explorer.outcomes.items()
            if not o.ok and o.status is not Status.HUNG
        ]
        rejected = [
            dict(zip(self._schema.rule_names, p.arguments))
            for p in raised
            if p.fill is Fill.OBSERVED
        ]
        requires, domain = state_domain(
            self._table, live, findings.domain, rejected[:600], self._probed
        )
        return replace(
            entry, requires=tuple(requires), domain=tuple(domain), probes=int(live.sum())
        )

    def _ties(self, live: Mask, observed: Mask, cautious: bool) -> list[str]:
        """The observed ties between lengths and sizes that the kernel needs but does not check.

        Without such a tie it reads past an end, and equal calls give unequal sizes.
        """
        table = self._table
        lists = [f"len({name})" for name in table.of_type("int[]", "Tensor[]", "float[]")]
        sizes = [f"{tensor}.shape[0]" for tensor in table.tensors()]
        pairs = [
            (a, b, more)
            for a, b in itertools.permutations([*lists, *sizes], 2)
            if a in lists
            for more in ("", " + 1")
        ]
        pairs += [
            (a, b, more)
            for a, b in itertools.combinations(sizes, 2)
            for more in ("", " + 1", " - 1")
        ]
        texts = (f"{a} == {b}{more}" for a, b, more in pairs)
        optionals = {name for name, type in table.arguments.items() if type.kind == "optional"}
        ties = [
            t
            for t in texts
            if not optionals & set(table.names(t))
            and table.mask(t)[observed].all()
            and not table.mask(t)[live].all()
        ]

        def is_steady(kept: Sequence[str]) -> bool:
            seen: dict[Any, Any] = {}
            for row in np.flatnonzero(np.all([live, *map(table.mask, kept)], axis=0)).tolist():
                probe = self._probes[row]
                results = self._explorer.outcomes[probe].results
                if seen.setdefault(probe.arguments, results) != results:
                    return False
            return True

        if not ties or is_steady([]) or not is_steady(ties):
            return [tie for tie in ties if cautious and tie.startswith("len(")]
        for tie in reversed(list(ties)):
            if not tie.startswith("len(") and is_steady([other for other in ties if other != tie]):
                ties.remove(tie)
        return ties

    def _like_observed(self, observed: Mask) -> Iterator[str]:
        table, candidates = self._table, list[str]()
        for name, type in table.arguments.items():
            present = f"{name} is None or " * (type.kind == "optional")
            candidates += [f"{name} is None", f"{name} is not None"] * bool(present)
            values = [
                row[name]
                for row, keep in zip(table.rows, observed)
                if keep and row[name] is not None
            ]
            if values and isinstance(values[0], TensorMeta):
                ranks = sorted({value.ndim for value in values})
                rank = f"== {ranks[0]}" if len(ranks) == 1 else f"in {tuple(ranks)}"
                tests = (
                    f"{name}.ndim {rank}",
                    f"{name}.numel() > 0",
                    f"is_row_major({name})",
                    f"{name}.dtype in ({', '.join(f'torch.{d}' for d in dict.fromkeys((values[0].dtype, *FLOATS * (values[0].dtype in FLOATS))))},)",
                )
                candidates += [present + test for test in tests]
            elif values and type.base in ("bool", "str") and type.kind != "list":
                test = (
                    f"{name} == {literal('str', values[0])}"
                    if type.base == "str"
                    else "not " * (not values[0]) + name
                )
                candidates.append(present + test)
            elif values and str(type).rstrip("?") == "int":
                candidates.append(f"{present}{name} > 0")
        return (
            text
            for text in candidates
            if table.mask(text)[observed].all() and not table.mask(text).all()
        )

    def _dynamic(self, sizes: Mapping[int, int]) -> str:
        """A bound is safe for a filter over floats. Integer data can make a size as large as it likes."""
        table, rows, values = self._table, list(sizes), np.array(list(sizes.values()))
        dtypes = (table.column(f"{tensor}.dtype")[0] for tensor in table.tensors())
        if self._probed and len(values) >= 50 and not any("int" in str(dtype) for dtype in dtypes):
            every = [
                size for t in table.tensors() for size in (*terms.sizes(table, t), f"{t}.numel()")
            ]
            for text in every:
                bound = table.ints(text)[rows]
                optional = table.arguments[table.names(text)[0]].kind == "optional"
                if (
                    not optional
                    and (values <= bound).all()
                    and len(np.unique(bound[values == bound])) >= 6
                ):
                    return f"dynamic(max={text})"
        return "dynamic()"

    def rule_out(self, refutations: Sequence[Probe]) -> None:
        """If the calls that refute rule after rule are all odd in one way, that leaves the domain."""
        self._update()
        table, observed = self._table, len(self._explorer.observed)
        rows = [self._probes.index(probe) for probe in refutations]
        tensors = [t for t in table.of_type("Tensor") if table.arguments[t].kind == "Tensor"]
        for group in (
            [f"0 not in {t}.stride()" for t in tensors],
            [f"{t}.numel() > 0" for t in tensors],
            [f"is_row_major({t})" for t in tensors],
            [f"{a}.dtype == {b}.dtype" for a, b in zip(tensors, tensors[1:])],
            [f"{t}.ndim > 0" for t in tensors],
        ):
            texts = [
                t for t in group if table.mask(t)[:observed].all() and not table.mask(t)[rows].all()
            ]
            if texts and np.all([table.mask(text)[rows] for text in texts], axis=0).mean() < 0.2:
                self.limits = list(dict.fromkeys([*self.limits, *texts]))
                return

    def rare(self, entry: Entry) -> list[Probe]:
        """Probes of each case, so that the rarest is tested as hard as the commonest."""
        texts = [*entry.let.values(), *(t for when, returns in entry.cases for t in returns)]
        tests = [when for when, _ in entry.cases if when]
        tests += [test for text in texts for test in re.findall(r" if (.+?) else ", text)]
        found: list[Probe] = []
        for test in tests:
            if test.count("(") == test.count(")") and not set(self._table.names(test)) - set(
                self._table.arguments
            ):
                for side in (self._table.mask(test), ~self._table.mask(test)):
                    rows = np.flatnonzero(side)
                    found += [self._probes[row] for row in rows[:: max(1, len(rows) // 10)]]
        return found

    def drop_unrepeatable(self, run: Run) -> bool:
        """A probe may have returned nonsense after an earlier one corrupted the worker."""
        if not any(o.status is Status.CRASHED for o in self._explorer.outcomes.values()):
            return False
        before = len(self._dropped)
        pending = [
            p for p in self._probes[len(self._explorer.observed) :] if p not in self._dropped
        ][::-1]
        for _ in range(10):
            outcomes = run(pending) if pending else []
            pairs = zip(pending, outcomes)
            self._dropped |= {
                p for p, o in pairs if o.results != self._explorer.outcomes[p].results
            }
            pending = pending[len(outcomes) :]
        return len(self._dropped) > before
