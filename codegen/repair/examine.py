"""Finds what is wrong with one op, and what its entry in a spec must say."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from codegen.diagnostics.catalog import rule
from codegen.infer.explorer import Explorer
from codegen.infer.inference import infer
from codegen.observe import private, probes
from codegen.observe.fakes import Difference
from codegen.observe.isolation import Died
from codegen.observe.probes import Fill, Outcome, Probe
from codegen.observe.targets import Target
from codegen.observe.worker import Worker
from codegen.repair.twin_schema import corrected
from codegen.spec.entry import Entry
from codegen.spec.model import Op, Wrap

#: The mutations that stay close to what a model passes.
SIZES = ("size",)
SIZES_AND_FLAGS = ("size", "flag", "precision")

_COMPARED = 120


@dataclass(frozen=True)
class Options:
    """A `budget` of 0 makes up no inputs. `kinds` are the probes that an existing fake must pass."""

    budget: int
    kinds: tuple[str, ...] = SIZES
    infers: bool = True


@dataclass(frozen=True)
class Fault:
    difference: Difference
    #: The call that shows it, if that is not an observed one.
    probe: Probe | None = None


@dataclass
class Examination:
    target: Target
    faults: list[Fault] = field(default_factory=list)
    entry: Entry | None = None
    #: Why `entry` has no rule, or why the op was not probed.
    failure: str = ""
    unprobed: str = ""
    #: Accepted probes, for holding an existing entry to.
    evidence: list[tuple[Probe, Outcome]] = field(default_factory=list)

    def add(self, name: str, detail: str = "") -> None:
        self.faults.append(Fault(Difference(name, detail)))


def examine(
    target: Target, options: Options, known: Op | None = None, traced: Sequence[Difference] = ()
) -> Examination:
    """`known` is the op's entry in the user's spec, whose `probe` key is obeyed.

    `traced` are faults that tracing has found.
    """
    target = replace(target, has_twin=private.has_twin(target.function or target.name))
    result = Examination(target.without_data(), unprobed=target.hazard)
    if known and known.probe is False:
        result.unprobed = "its entry says `probe: false`"
    names = target.schema.rule_names
    frozen = frozen_positions(target, known)
    with Worker(target, frozen=frozen) as worker:
        is_wrapper = target.fault == "wrapper-reads-data" and not target.has_twin
        if is_wrapper and not any(
            a is True for a in worker.ask("reads_data", [p for p, _ in target.observed])
        ):
            return result
        observed, effects = _replayed(worker, result, options)
        may_probe = bool(options.budget) and not result.unprobed
        for position in target.addresses:
            result.add("baked-address", f"`{names[position]}`")
        if target.function and not target.has_twin:
            result.add(target.fault)
        elif not (target.has_fake or target.has_twin or private.may_run_on_meta(target.name)):
            result.faults += [Fault(Difference("missing-fake-kernel", ""))] * (
                not target.schema.needs_no_fake
            )
        else:
            explorer = (
                Explorer(target.schema, observed, worker.run, frozen, options.kinds)
                if may_probe
                else None
            )
            _check_fake(worker, result, observed, explorer)
        result.faults += map(Fault, traced)
        written = sorted({position for outcome in effects for position in outcome.written})
        # Tracing sees what a sound catch-all op does, so its schema need not say.
        if not target.has_twin and (result.faults or not target.is_catch_all):
            _check_effects(result, written, observed)
        differentiable = _check_gradients(worker, result, observed)
        flagged = tuple(
            dict.fromkeys(
                f.difference.rule for f in result.faults if rule(f.difference.rule).generate
            )
        )
        if not flagged:
            return result
        wrap = known.wrap if known and target.has_twin else None
        if any("wrap" in rule(name).generate for name in flagged):
            schema = corrected(target.schema, written, observed)
            wrap = Wrap(schema, differentiable, any(o.random for o in effects), target.function)
        result.entry = _entry(target, flagged, wrap, known)
        if options.infers:
            _infer(worker, result, options.budget * may_probe, frozen)
    return result


def frozen_positions(target: Target, known: Op | None) -> list[int]:
    fixed = known.probe if known and isinstance(known.probe, tuple) else ()
    return [i for i, name in enumerate(target.schema.rule_names) if name in fixed]


def from_observed_calls(target: Target) -> Examination:
    """For a program that died: its ops are gone, and only the calls are left."""
    result = Examination(target, unprobed="its process ended")
    if not (
        target.has_fake or target.function or target.is_catch_all or target.schema.needs_no_fake
    ):
        result.add("missing-fake-kernel")
        inference = infer(
            _entry(target, ("missing-fake-kernel",), None, None), target.observed, None, 0
        )
        result.entry, result.failure = inference.entry, inference.failure
    return result


def _entry(target: Target, flagged: tuple[str, ...], wrap: Wrap | None, known: Op | None) -> Entry:
    devices = (
        t.device for t in probes.tensors(target.calls[0].arguments).values() if t.device != "cpu"
    )
    probe = known.probe if known else () if not target.hazard else False
    return Entry(target.schema, flagged, wrap, probe, device=next(devices, "cpu").partition(":")[0])


def _replayed(
    worker: Worker, result: Examination, options: Options
) -> tuple[list[tuple[Probe, Outcome]], list[Outcome]]:
    """The observed calls, and every outcome that shows the op's side effects."""
    observed = result.target.observed
    effects = [outcome for _, outcome in observed]
    if result.unprobed:
        return observed, effects
    replays = [(probe, worker.inspect(probe)) for probe, _ in observed]
    worker.limit_time()
    repeated = [
        (p, again)
        for (p, again), first in zip(replays, effects)
        if again.ok and (again.random or _sizes(again) == _sizes(first))
    ]
    if not repeated:
        result.unprobed = (
            f"a replay of its call went differently ({replays[0][1].message or 'other results'})"
        )
        return observed, effects
    effects += [outcome for _, outcome in repeated]
    # A write to a buffer that already holds the answer shows only with other values in it.
    for fill in (Fill.RANDOM, Fill.NEGATIVE) if options.budget else ():
        effects.append(worker.inspect(repeated[0][0]._replace(fill=fill)))
    return repeated, effects


def _sizes(outcome: Outcome) -> list[object]:
    """Autocast may have changed the dtypes, and a float result may differ in its last bits."""
    return [
        getattr(v, "shape", v)
        for _, _, v in probes.leaves(outcome.results)
        if not isinstance(v, float)
    ]


def differences(
    worker: Worker, calls: Sequence[tuple[Probe, Outcome]], symbolic: bool
) -> Iterator[Fault]:
    """How the op's fake differs from these outcomes."""
    pending = list(calls)
    for _ in range(3):
        answers = worker.ask("compare", [(*call, symbolic) for call in pending]) if pending else []
        for (probe, _outcome), answer in zip(pending, answers):
            if isinstance(answer, Died):
                yield Fault(Difference("fake-kernel-raises", f"it {answer}"), probe)
            elif answer is not None:
                yield Fault(answer, probe)
        pending = pending[len(answers) :]


def _check_fake(
    worker: Worker,
    result: Examination,
    observed: list[tuple[Probe, Outcome]],
    explorer: Explorer | None,
) -> None:
    target = result.target
    if target.has_twin:
        worker.copies_aliases = True
        worker.restart()
        observed = [(p, o._replace(aliases=())) for p, o in observed]
    faults = [replace(f, probe=None) for f in differences(worker, observed, symbolic=True)]
    if (
        explorer
        and all(f.difference.rule == "fake-pins-size" for f in faults)
        and (target.has_twin or not target.is_catch_all)
    ):
        explorer.explore(_COMPARED * 2)
        calls = sorted(
            ((p, o) for p, o in explorer.outcomes.items() if o.ok and _is_ordinary(p)),
            key=lambda call: probes.elements(call[0].arguments),
        )
        calls = (
            calls[: _COMPARED // 2] + calls[_COMPARED // 2 :: max(1, len(calls) // _COMPARED * 2)]
        )
        # A fake may refuse more than its kernel does; that is no wrong answer.
        wrong = (
            f
            for f in differences(worker, calls, symbolic=False)
            if f.difference.rule == "mismatched-fake-kernel"
        )
        faults += [fault for fault in [next(wrong, None)] if fault]
    for fault in faults:
        difference = fault.difference
        if target.is_catch_all and not target.has_twin:
            if difference.rule == "missing-fake-kernel" and target.calls_ops:
                continue
            detail = (
                f"it pins {difference.detail}"
                if difference.rule == "fake-pins-size"
                else difference.detail
            )
            difference = difference._replace(rule="catch-all-reads-data", detail=detail)
        elif difference.rule == "fake-kernel-raises" and not (target.has_fake or target.has_twin):
            difference = difference._replace(rule="missing-fake-kernel")
        if all(difference.rule != known.difference.rule for known in result.faults):
            result.faults.append(replace(fault, difference=difference))


def _is_ordinary(probe: Probe) -> bool:
    return all(0 not in tensor.shape for tensor in probes.tensors(probe.arguments).values())


def _check_effects(
    result: Examination, written: Sequence[int], observed: list[tuple[Probe, Outcome]]
) -> None:
    schema = result.target.schema
    names = schema.rule_names
    undeclared = [f"`{names[i]}`" for i in written if not schema.arguments[i].is_written]
    if result.target.function:
        return
    if undeclared:
        result.add("undeclared-mutation", " and ".join(undeclared))
    for index, position, _ in dict.fromkeys(a for _, outcome in observed for a in outcome.aliases):
        declared = schema.returns[index].aliases
        other = f"`{names[position]}`" if position >= 0 else "another result"
        if not declared:
            return result.add("undeclared-alias", f"result {index} shares memory with {other}")
        if result.faults:
            return result.add(
                "undeclared-alias",
                f"result {index} is {other} or a view of it, which torch.compile cannot functionalise",
            )


def _check_gradients(
    worker: Worker, result: Examination, observed: list[tuple[Probe, Outcome]]
) -> tuple[str, ...]:
    """The arguments that a twin must differentiate."""
    target = result.target
    needs_twin = any("wrap" in rule(f.difference.rule).generate for f in result.faults)
    trained = [(p, o) for p, o in observed if target.calls[p.origin].needs_grad]
    if target.has_twin or not (trained or needs_twin):
        return ()
    if result.unprobed:
        return tuple(
            target.schema.rule_names[i]
            for i in sorted({i for c in target.calls for i in c.needs_grad})
        )
    answers = worker.ask("differentiable", [probe for probe, _ in trained + observed])
    positions = sorted({i for answer in answers if isinstance(answer, tuple) for i in answer})
    wanted = (
        tuple(i for i in target.calls[trained[0][0].origin].needs_grad if i in positions)
        if trained
        else ()
    )
    if wanted and not needs_twin and not target.is_catch_all:
        loss = worker.ask("gradient_loss", [(*trained[0], wanted)])[0]
        worker.restart()
        if loss:
            result.add(
                "lost-gradient", loss if isinstance(loss, str) else f"tracing its backward {loss}"
            )
    return tuple(target.schema.rule_names[position] for position in positions)


def _infer(worker: Worker, result: Examination, budget: int, frozen: Sequence[int]) -> None:
    assert result.entry is not None
    observed = result.target.observed
    if not result.unprobed:
        if worker.copies_aliases != bool(result.entry.wrap):
            worker.copies_aliases = bool(result.entry.wrap)
            worker.restart()
        again = zip(observed, worker.run([probe for probe, _ in observed]))
        observed = [(probe, outcome) for (probe, _), outcome in again if outcome.ok] or observed

    def run(batch: Sequence[Probe]) -> list[Outcome]:
        outcomes = worker.run(batch)
        result.evidence += [
            (p, o) for p, o in zip(batch, outcomes) if o.ok and len(result.evidence) < 400
        ]
        if any(probe.fill is Fill.PADDED for probe in batch):
            worker.restart()
        return outcomes

    result.evidence = list(observed)
    inference = infer(result.entry, observed, run if budget else None, budget, frozen)
    result.entry, result.failure = inference.entry, inference.failure
