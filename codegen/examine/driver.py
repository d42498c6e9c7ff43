"""Finds what is wrong with one op, and what its entry in a spec must say."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from codegen.evidence.capture import Target
from codegen.evidence.probes import Fill, Outcome, Probe
from codegen.examine.effects import check_effects, check_gradients
from codegen.examine.fakes import check_fake
from codegen.examine.replay import replay
from codegen.examine.report import Calls, Examination, Fault
from codegen.examine.twin_schema import corrected
from codegen.infer.inference import infer
from codegen.observe import private
from codegen.observe.kernels.fakes import Difference
from codegen.observe.kernels.worker import Worker
from codegen.probe.explorer import Explorer
from codegen.spec.entry import Entry
from codegen.spec.model import Op, Wrap

#: The mutations that stay close to what a model passes.
SIZES = ("size",)
SIZES_AND_FLAGS = ("size", "flag", "precision")


@dataclass(frozen=True)
class Options:
    """A `budget` of 0 makes up no inputs. `kinds` are the probes that an existing fake must pass."""

    budget: int
    kinds: tuple[str, ...] = SIZES
    infers: bool = True


def examine(
    target: Target, options: Options, known: Op | None = None, traced: Sequence[Difference] = ()
) -> Examination:
    """`known` is the op's entry in the user's spec, whose `probe` key is obeyed.

    `traced` are faults that tracing has found.
    """
    target = replace(target, has_twin=private.has_twin(target.function or target.name))
    result = Examination(target.without_data(), unprobed=why_unprobed(target, known))
    names = target.schema.rule_names
    frozen = frozen_positions(target, known)
    with Worker(target, frozen=frozen) as worker:
        is_wrapper = target.fault == "wrapper-reads-data" and not target.has_twin
        if is_wrapper and not any(
            a is True for a in worker.ask("reads_data", [p for p, _ in target.observed])
        ):
            return result
        wants_probes = bool(options.budget) and not result.unprobed
        observed, effects = _replayed(worker, result, options)
        may_probe = wants_probes and not result.unprobed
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
            check_fake(worker, result, observed, explorer)
        result.faults += map(Fault, traced)
        written = sorted({position for outcome in effects for position in outcome.written})
        # Tracing sees what a sound catch-all op does, so its schema need not say.
        if not target.has_twin and (result.faults or not target.is_catch_all):
            check_effects(result, written, observed)
        differentiable = check_gradients(target, result, observed)
        if not result.flagged:
            # A sound catch-all op has no fake that probes could find wrong.
            if wants_probes and not may_probe and (target.has_fake or target.has_twin):
                result.add("op-not-probed", result.unprobed)
            return result
        wrap = known.wrap if known and target.has_twin else None
        if result.needs_twin:
            schema = corrected(target.schema, written, observed)
            wrap = Wrap(schema, differentiable, any(o.random for o in effects), target.function)
        result.entry = _entry(target, result.flagged, wrap, known)
        if options.infers:
            _infer(worker, result, options.budget * may_probe, frozen)
    return result


def why_unprobed(target: Target, known: Op | None) -> str:
    return "its entry says `probe: false`" if known and known.probe is False else target.hazard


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
    probe = known.probe if known else () if not target.hazard else False
    return Entry(
        target.schema, flagged, wrap, probe, device=(target.devices or ["cpu"])[0].partition(":")[0]
    )


def _replayed(worker: Worker, result: Examination, options: Options) -> tuple[Calls, list[Outcome]]:
    """The observed calls, and every outcome that shows the op's side effects."""
    observed = result.target.observed
    effects = [outcome for _, outcome in observed]
    if result.unprobed:
        return observed, effects
    repeated, result.unprobed = replay(worker, result.target)
    if not repeated:
        return observed, effects
    effects += [outcome for _, outcome in repeated]
    # A write to a buffer that already holds the answer shows only with other values in it.
    for fill in (Fill.RANDOM, Fill.NEGATIVE) if options.budget else ():
        effects.append(worker.inspect(repeated[0][0]._replace(fill=fill)))
    return repeated, effects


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
