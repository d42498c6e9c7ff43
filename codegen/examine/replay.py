"""Before any probe, the worker must give the answers that the program got."""

from __future__ import annotations

from codegen.evidence import probes
from codegen.evidence.capture import Call, Target
from codegen.evidence.probes import Outcome
from codegen.examine.report import Calls
from codegen.observe.kernels.worker import Worker


def replay(worker: Worker, target: Target, sizes_may_differ: bool = False) -> tuple[Calls, str]:
    """The observed calls that went as before, with their new outcomes; or why none did."""
    replays = [(probe, worker.inspect(probe)) for probe, _ in target.observed]
    worker.limit_time()
    is_new = worker.is_new_process
    repeated = [
        (probe, again)
        for (probe, again), call in zip(replays, target.calls)
        if again.ok
        and (again.random or (sizes_may_differ and not is_new) or _has_sizes(again, call))
        and (not is_new or _has_types(again, call))
    ]
    if repeated:
        return repeated, ""
    if worker.cannot_start:
        return [], f"it {worker.cannot_start}"
    where = " in a new process, which lacks what the program has set" * is_new
    return (
        [],
        f"a replay of its call went differently{where} ({replays[0][1].message or 'other results'})",
    )


def _has_sizes(again: Outcome, call: Call) -> bool:
    def sizes(outcome: Outcome) -> list[object]:
        # A float result may differ in its last bits.
        leaves = (value for _, _, value in probes.leaves(outcome.results))
        return [getattr(value, "shape", value) for value in leaves if not isinstance(value, float)]

    return sizes(again) == sizes(call.outcome)


def _has_types(again: Outcome, call: Call) -> bool:
    pairs = zip(*(probes.tensors(outcome.results).values() for outcome in (again, call.outcome)))
    return all(a.device == b.device and (a.dtype == b.dtype or call.in_autocast) for a, b in pairs)
