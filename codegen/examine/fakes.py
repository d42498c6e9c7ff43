"""Holds an op's existing fake to its kernel."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from codegen.evidence import probes
from codegen.evidence.probes import Outcome, Probe
from codegen.examine.report import Calls, Examination, Fault
from codegen.observe.kernels.fakes import Difference
from codegen.observe.kernels.worker import Worker
from codegen.probe.explorer import Explorer
from codegen.process.processes import Died

_COMPARED = 120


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


def check_fake(
    worker: Worker,
    result: Examination,
    observed: Calls,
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
