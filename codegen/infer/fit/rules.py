"""Fits a whole rule to the log."""

import enum
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from codegen.evidence.claims import Claim
from codegen.evidence.log import ProbeLog
from codegen.evidence.probes import Fill, Probe, Status, tensors
from codegen.infer.fit import ordinary
from codegen.infer.fit.domain import Evidence, state_domain
from codegen.infer.fit.results import ResultFitter
from codegen.infer.fit.state import Fit, mask_of
from codegen.infer.grammar import terms
from codegen.infer.grammar.conditions import dtype_among
from codegen.infer.grammar.nodes import Form, Node, call, make, node_of
from codegen.infer.grammar.table import NEUTRAL, Mask, Table
from codegen.infer.read.reading import Reading
from codegen.infer.rendering import render
from codegen.infer.rule import InferredRule, Unexplained
from codegen.probe import tuning
from codegen.probe.mutations import FLOATS
from codegen.spec import types
from codegen.spec.dtypes import DTYPES, FLOATING
from codegen.spec.entry import Entry
from codegen.spec.lowering import scope_of
from codegen.spec.schema import Schema
from codegen.spec.types import Type

#: A dynamic size gets a `max` only on this many rows, and if it reaches that at this many distinct
#: values. With less, the bound may be chance.
_MIN_BOUND_ROWS, _MIN_BOUND_HITS = 50, 6
#: A kind of call is ruled out only if less than this share of the refutations would remain.
_MAX_OTHER_REFUTATIONS = 0.2
#: About this many probes are taken from each side of a condition, however common it is.
_PROBES_PER_SIDE = 10


def aliased_results(schema: Schema) -> dict[int, Node]:
    """Returns, by index, the argument that the schema declares each aliased result to be."""
    return {
        index: make(Form.ARGUMENT, position)
        for index, result in enumerate(schema.returns)
        for position, argument in enumerate(schema.arguments)
        if result.aliases and result.aliases == argument.aliases
    }


class Caution(enum.IntEnum):
    """How closely a call must resemble the observed ones for a rule to be fitted on it.

    ORDINARY is only for an op whose first calls were made up, where many probes are nonsense.
    """

    NONE, ORDINARY, RANKS, TENSORS, ALL = range(5)


def _without_one(probe: Probe) -> list[tuple[int, ...]]:
    """Returns for each argument a key that is equal for calls that differ only in that one."""
    # Python gives -1 and -2 one hash.
    hashes = [hash(repr(value) if type(value) is int else value) for value in probe.arguments]
    return [(at, *hashes[:at], *hashes[at + 1 :]) for at in range(len(hashes))]


class RuleFitter:
    """Fits rules to an op's log, round after round as the log grows.

    With `leaves_open`, a size that no formula explains becomes `dynamic()`.
    """

    def __init__(self, entry: Entry, log: ProbeLog, reading: Reading, leaves_open: bool) -> None:
        self._reading, self._leaves_open = reading, leaves_open
        self._entry, self._log, self._schema = entry, log, entry.fake_schema
        live = entry.wrap.live if entry.wrap else ()
        names = scope_of(self._schema).names.items()
        # The key of a live object is a string that says nothing.
        given = enumerate(Type("opaque") if name in live else type for name, type in names)
        self._table = Table({make(Form.ARGUMENT, position): type for position, type in given})
        self._table.read_sizes, self._table.read_conditions = reading.sizes, reading.conditions
        self._rows: dict[Probe, int] = {}
        self._results: list[tuple[Any, ...]] = []
        #: The limits that refutations have taught, and all those of the last rule.
        self._ruled_out: list[Node] = []
        self._limits: list[Node] = []
        self._memory: dict[str, list[Node]] = {}
        self._caution, self._is_late = Caution.NONE, False

    def _accepted(self) -> Mask:
        """Brings the table up to date with the log, and returns the accepted rows."""
        for probe, outcome in (*self._log.accepted, *self._reading.trials):
            if self._rows.setdefault(probe, len(self._rows)) == len(self._results):
                self._results.append(outcome.seen_through(self._entry.wrap).results)
                self._table.rows.append(self._table.row(probe.arguments))
        outcomes = self._log.outcomes
        return mask_of(probe not in outcomes or outcomes[probe].ok for probe in self._rows)

    def fit(self, is_late: bool = False) -> tuple[InferredRule, Claim, list[range]]:
        """Returns a rule, its claim, and the unprobed values around each of its bounds.

        Where no rule fits, it tries again on calls that are more like the observed ones, and in the
        end raises Unexplained. With `is_late`, it starts from the most alike.
        """
        self._is_late = is_late
        caution = Caution.ALL if is_late else self._caution
        try:
            return self._fit(caution)
        except Unexplained:
            if caution is Caution.ALL:
                raise
        # A probe may have returned nonsense after an earlier one corrupted the worker.
        suspects = [probe for probe, _ in reversed(self._log.accepted)]
        if self._log.counts[Status.CRASHED] and not self._log.confirm(suspects):
            return self.fit()
        self._memory, self._caution = {}, Caution(caution + 1)
        if self._caution is Caution.ORDINARY and not self._entry.is_made_up:
            self._caution = Caution.RANKS
        return self.fit()

    def _fit(self, caution: Caution) -> tuple[InferredRule, Claim, list[range]]:
        live = self._accepted()
        failed = (probe for probe, outcome in self._log.outcomes.items() if not outcome.ok)
        self._table.unanswered = [self._table.row(probe.arguments) for probe in failed]
        numbers = dict[Any, int]()
        is_wary = caution is Caution.ALL
        observed = np.arange(len(live)) < len(self._log.observed)
        groups = np.array([numbers.setdefault(p.arguments, len(numbers)) for p in self._rows])
        fit = Fit(self._table, live, observed, groups, {} if is_wary else self._memory, is_wary)
        fit.leaves_open = self._leaves_open
        fit.limit(test for test in self._reading.limits if self._table.mask(test)[observed].all())
        like = self._like(observed) if caution >= Caution.RANKS else ()
        traits = ("ndim",) if caution is Caution.RANKS else ("ndim", "dtype", "is_row_major")
        doubted = [t for t in like if is_wary or t.has(*traits)]
        if caution is Caution.RANKS and not doubted:
            raise Unexplained("every call has the observed ranks")
        if caution and self._entry.is_made_up:
            limits = ordinary.ordinary_limits(self._table, self._schema, observed, live)
            doubted = list(dict.fromkeys((*doubted, *limits)))
        is_uniform = self._entry.wrap and self._entry.wrap.uniform
        if is_uniform:
            # Without the empty results, too few calls of another dtype are left to fit on.
            doubted += (t for t in self._like(observed) if t.has("dtype") and t not in doubted)
        fit.limit([*self._ties(fit), *self._ruled_out, *doubted])
        if is_uniform:
            fit.limit(test for test in self._like(observed) if test.has("ndim"))
            # The rule for the other calls decides what an empty result looks like.
            fit.live &= mask_of(all(t.numel for t in tensors(r).values()) for r in self._results)
        given, live = set(fit.limits), fit.live.copy()
        fitter, aliased = ResultFitter(fit), aliased_results(self._schema)
        results = []
        for at, (result, values) in enumerate(zip(self._schema.returns, zip(*self._results))):
            read, type = self._reading.shapes_of(at), types.from_schema(result.type)
            fit.read_shapes = [*map(fit.as_taken, read)] if is_uniform else read
            results.append(aliased.get(at) or fitter.part(f"result {at}", type, values, live))
        # Only probes in which the data changed a size are evidence of a bound on it.
        unbounded = {*fit.unexplained, *fit.read_holes.values()}
        dynamic = {
            name: call("dynamic") if name in unbounded else self._dynamic(sizes)
            for name, sizes in fit.dynamic.items()
        }
        names = self._table.optionals
        tests = (test for name in names for test in (name.is_none, ~name.is_none))
        known = [test for test in tests if self._table.mask(test)[fit.live].all()]
        rule = render(self._table, known, [*map(fit.pruned, results)], dynamic)
        is_read = self._reading.is_complete and not (fit.has_guessed or fit.unexplained)
        rule = replace(
            rule, is_read=is_read, is_guessed=fit.has_guessed, is_open=bool(fit.unexplained)
        )
        parts = rule.expressions if self._entry.is_made_up else rule.let.values()
        guessed = () if is_read else parts
        choices = (n for n in guessed if sum(p.form is Form.IF for p in n.walk()) > 1)
        is_tangled = any(len(NEUTRAL.text(node)) > tuning.MAX_TANGLE for node in choices)
        if is_tangled or len(set(fit.limits) - given) + len(rule.cases) > tuning.MAX_CONDITIONS:
            raise Unexplained("the rule that fits has too many conditions to believe")
        if self._entry.is_made_up:
            # The special cases of a rule that was read are the kernel's own.
            is_special = not (caution or is_read) and ordinary.has_special_cases(rule)
            if is_special or ordinary.has_stray_broadcast(rule, self._table, fit.live):
                raise Unexplained("the rule that fits has parts that serve only odd calls")
        self._limits = fit.limits
        if doubted and not self._is_late:
            self._widen(replace(rule, domain=known), [t for t in doubted if t not in known])
        rule = self.with_domain(rule)
        claim = rule.claim(self._entry)
        if claim.judge(self._log.accepted[: len(self._log.observed)]):
            raise Unexplained("no rule covers the observed calls")
        return rule, claim, fit.gaps

    def _widen(self, rule: InferredRule, doubted: Sequence[Node]) -> None:
        """Drops each limit beyond which the rule, though not fitted there, is right."""
        faulty = {fault.probe for fault in rule.claim(self._entry).judge(self._log.accepted)}
        wrong = mask_of(probe in faulty for probe in self._rows)
        for test in doubted:
            rest = [limit for limit in self._limits if limit is not test]
            if not np.all([wrong, *map(self._table.mask, rest)], axis=0).any():
                self._limits = rest

    def with_domain(self, rule: InferredRule) -> InferredRule:
        """Returns `rule` with the `requires` and `domain` that the whole log gives."""
        accepted, names = self._accepted(), list(self._table.arguments)
        nearly = {key for probe in self._rows for key in _without_one(probe)}
        rejected = {
            (at, probe.arguments[at], outcome.message): (
                self._table.row(probe.arguments),
                names[at],
            )
            for probe, outcome in self._log.outcomes.items()
            if outcome.status is Status.REJECTED and probe.fill is Fill.OBSERVED
            for at, key in enumerate(_without_one(probe))
            if key in nearly
        }
        read = {node for root in rule.expressions for node in root.walk()}
        messages = {message for _, _, message in rejected}
        evidence = Evidence(accepted, [*rejected.values()], messages, self._log.is_open)
        demands = self._reading.requires if rule.is_read else None
        checks = state_domain(self._table, evidence, self._limits, read, demands, rule.is_guessed)
        return replace(rule, requires=checks[0], domain=checks[1])

    def check_generality(self, rule: InferredRule) -> None:
        """Raises Unexplained if the first call was made up, and `rule` covers little else."""
        if self._entry.is_made_up:
            ordinary.check_generality(self._table, self._schema, rule.domain)

    def _ties(self, fit: Fit) -> list[Node]:
        """Returns the observed ties between lengths and sizes that the kernel needs but does not
        check.

        Without such a tie it reads past an end, and equal calls give unequal sizes.
        """
        table = self._table
        lists = [call("len", name) for name in table.of_type("int[]", "Tensor[]", "float[]")]
        sizes = [tensor.shape[0] for tensor in table.tensors()]
        tests = [a.eq(c) for a in lists for b in lists + sizes if b is not a for c in (b, b + 1)]
        tests += [a.eq(c) for a, b in itertools.combinations(sizes, 2) for c in (b, b + 1, b - 1)]
        tests = [test for test in tests if not set(test.variables) & set(table.optionals)]
        # On bools, `a > b` is `a and not b`: it holds in the observed calls, but not in all.
        ties = [
            t for t in tests if table.mask(t)[fit.observed].all() > table.mask(t)[fit.live].all()
        ]

        def is_steady(kept: Sequence[Node]) -> bool:
            rows = np.flatnonzero(np.all([fit.live, *map(table.mask, kept)], axis=0)).tolist()
            pairs = {(fit.groups[row], self._results[row]) for row in rows}
            return len(pairs) == len(set(fit.groups[rows]))

        if not ties or is_steady([]) or not is_steady(ties):
            return [tie for tie in ties if fit.cautious and tie.parts[0] in lists]
        for tie in reversed(list(ties)):
            if tie.parts[0] not in lists and is_steady([t for t in ties if t is not tie]):
                ties.remove(tie)
        return ties

    def _like(self, observed: Mask) -> Iterator[Node]:
        """Yields the conditions that all observed calls meet, and some probes do not."""
        table = self._table
        for name, type in table.arguments.items():
            values = [v for v, keep in zip(table.column(name), observed) if keep and v is not None]
            kind, tests = str(type).rstrip("?") if values else "", list[Node]()
            if kind == "Tensor":
                ranks, dtype = tuple(sorted({value.ndim for value in values})), values[0].dtype
                tests += [name.ndim.among(ranks), name.numel > 0, call("is_row_major", name)]
                tests.append(dtype_among(name.dtype, *(FLOATS if dtype in FLOATS else [dtype])))
            elif kind in ("bool", "str", "int"):
                tests += {
                    "bool": [name, ~name],
                    "str": [name.eq(values[0])],
                    "int": [name > 0, name.eq(values[0])],
                }[kind]
            if kind == "Tensor":
                others = [t for t in table.of_type("Tensor") if t.label < name.label]
                others = [t for t in others if t not in table.optionals]
                tests += (name.shape.eq(t.shape) for t in others)
                # No formula for a dtype promotes more than three tensors.
                is_crowded = len(table.of_type("Tensor")) > 3
                tests += (name.dtype.eq(t.dtype) for t in others[:1] if is_crowded)
            if name in table.optionals:
                tests = [name.is_none, ~name.is_none, *(name.is_none | test for test in tests)]
            yield from (t for t in tests if table.mask(t)[observed].all() > table.mask(t).all())

    def _dynamic(self, sizes: Mapping[int, int]) -> Node:
        """Returns `dynamic()` for a data-dependent size, with a `max` if the probes show one.

        A bound is safe for a filter over floats. Integer data can make a size as large as it likes.
        """
        table, rows, values = self._table, list(sizes), np.array(list(sizes.values()))
        dtypes = (DTYPES.get(table.column(tensor.dtype)[0]) for tensor in table.tensors())
        is_invented = any(outcome.stale for _, outcome in self._log.accepted)
        if (
            len(values) >= _MIN_BOUND_ROWS
            and not is_invented
            and not any(d and 0 < d.category < FLOATING for d in dtypes)
        ):
            for tensor in (t for t in table.tensors() if t.variables[0] not in table.optionals):
                for size in (*terms.sizes(table, tensor), tensor.numel):
                    bound = table.ints(size)[rows]
                    if (values <= bound).all() and len(
                        np.unique(bound[values == bound])
                    ) >= _MIN_BOUND_HITS:
                        return call("dynamic", max=size)
        return call("dynamic")

    def rule_out(self, refutations: Sequence[Probe]) -> None:
        """Drops a kind of call from the domain, if nearly all of `refutations` are of that kind."""
        self._accepted()
        table, observed = self._table, len(self._log.observed)
        rows = [self._rows[probe] for probe in refutations if probe in self._rows]
        given = [t for t in table.of_type("Tensor") if t not in table.optionals]
        lists = [name for name in table.of_type("int[]") if name not in table.optionals]
        for group in (
            [~node_of(0).among(t.method("stride")) for t in given],
            [t.numel > 0 for t in given],
            [call("is_row_major", t) for t in given],
            [a.dtype.eq(b.dtype) for a, b in zip(given, given[1:])],
            [t.ndim > 0 for t in given],
            [call("len", n).eq(len(table.column(n)[0])) for n in lists],
            [t.ndim.eq(table.column(t.ndim)[0]) for t in given],
        ):
            tests = [t for t in group if table.mask(t)[:observed].all() > table.mask(t)[rows].all()]
            if (
                tests
                and np.all([table.mask(test)[rows] for test in tests], axis=0).mean()
                < _MAX_OTHER_REFUTATIONS
            ):
                self._ruled_out = list(dict.fromkeys([*self._ruled_out, *tests]))
                return

    def rare(self, rule: InferredRule) -> list[Probe]:
        """Returns probes on both sides of each condition, so that rare cases are tested as hard."""
        probes, found = list(self._rows), list[Probe]()
        for test in (t for t in rule.conditions if set(t.variables) <= set(self._table.arguments)):
            for rows in map(np.flatnonzero, (self._table.mask(test), ~self._table.mask(test))):
                found += [probes[row] for row in rows[:: max(1, len(rows) // _PROBES_PER_SIDE)]]
        return [probe for probe in found if probe in self._log.outcomes]
