"""`verify`: holds fakes to their real kernels on varied inputs."""

from __future__ import annotations

import contextlib
import os
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from codegen.diagnostics.model import Finding
from codegen.diagnostics.text import render_text
from codegen.emit.generate import generate
from codegen.evidence import probes
from codegen.evidence.capture import Target
from codegen.evidence.probes import Outcome, Probe
from codegen.examine.driver import frozen_positions, why_unprobed
from codegen.examine.fakes import differences
from codegen.examine.replay import replay
from codegen.examine.report import Fault
from codegen.files.errors import FakegenError
from codegen.files.paths import Paths, as_paths
from codegen.files.resources import library_specs
from codegen.observe import private, stacks
from codegen.observe.capture.eager import run_eagerly
from codegen.observe.capture.watcher import Watcher
from codegen.observe.cases.loading import Subject
from codegen.observe.cases.subjects import loader
from codegen.observe.kernels import reproduction
from codegen.observe.kernels.fakes import Difference
from codegen.observe.kernels.worker import Worker
from codegen.observe.packages import trying_package
from codegen.probe.explorer import Explorer
from codegen.process import isolation
from codegen.process.processes import Died
from codegen.repair import defaults, reporting
from codegen.spec.model import Op
from codegen.spec.reader import load_spec

_PACKAGE = "fakegen_verified"
_SYMBOLIC = 25
#: A fake that raises one of these has a bug; any other error may be its way of refusing.
_BUGS = ("TypeError", "AttributeError", "NameError", "KeyError", "it was killed")


@dataclass(frozen=True)
class Verdict:
    """Of the calls that the kernel accepted, how many the fake agreed on and refused."""

    op: str
    agreed: int = 0
    refused: int = 0
    finding: Finding | None = None
    note: str = ""

    @property
    def summary(self) -> str:
        return self.note or (self.finding.rule.name if self.finding else "ok")


@dataclass(frozen=True)
class Check:
    spec: Sequence[Path] = ()
    library: Sequence[str] = ()
    budget: int = defaults.VERIFY_BUDGET
    timeout: float = defaults.TIMEOUT


def verify(
    model: Any,
    args: tuple[Any, ...] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    spec: Paths = (),
    library: str | Iterable[str] = (),
    budget: int = defaults.VERIFY_BUDGET,
) -> None:
    """Raise AssertionError, with a program that shows it, if a fake differs from its kernel.

    `model` is an op, a module or any function that calls ops, or a case. With `spec` or
    `library` their rules are checked; without, the fakes that are registered. It warns of an op
    that it could not probe.
    """
    __tracebackhide__ = True
    check = Check(as_paths(spec), [library] if isinstance(library, str) else list(library), budget)
    findings = [v.finding for v in verdicts(loader(model, args, kwargs), check) if v.finding]
    if any(finding.fails for finding in findings):
        raise AssertionError(f"\n{render_text(reporting.tidy(findings))}")
    for finding in findings:
        warnings.warn(finding.message, stacklevel=2)


def verdicts(load: Callable[[], Subject], check: Check) -> Iterator[Verdict]:
    load_spec(check.spec, library_specs(check.library))
    private.preload()
    is_running = True
    try:
        for verdict in isolation.isolated(
            lambda: _work(load, check),
            lambda: defaults.SLOW * check.timeout if is_running else None,
        ):
            is_running = False
            yield from [verdict] if verdict else ()
    except Died as death:
        if is_running:
            raise FakegenError(f"the model {death}; `fakegen scan` says where") from None
        raise FakegenError(f"the process that ran the fakes {death}") from None


def _work(load: Callable[[], Subject], check: Check) -> Iterator[Verdict | None]:
    if isolation.is_child():
        os.dup2(2, 1)
    subject, watcher = load(), Watcher()
    if error := run_eagerly(subject, watcher):
        where = stacks.blamed(stacks.of_error(error), in_forward=False) or "the model"
        raise FakegenError(f"{where}: the model raises {stacks.first_line(error)}")
    yield None
    spec = load_spec(check.spec, library_specs(check.library))
    targets = [target for target in watcher.targets.values() if target.calls]
    with tempfile.TemporaryDirectory(prefix="fakegen-") as folder, contextlib.ExitStack() as stack:
        setup: list[str] = []
        if check.spec or check.library:
            generate(
                folder, check.spec, library=check.library, name=_PACKAGE, shards=1, format=False
            )
            stack.enter_context(trying_package(Path(folder), _PACKAGE))
            targets = [target for target in targets if spec.find(target.name)]
            given = f"{[str(path) for path in check.spec]}, library={list(check.library)}"
            setup = [
                "import codegen, tempfile",
                f"codegen.generate(folder := tempfile.mkdtemp(), {given})",
                'sys.path.insert(0, folder + "/python"); import fakes',
            ]
        else:
            opaque = [
                s
                for t in targets
                if t.function and private.has_twin(t.function)
                for s in t.spellings
            ]
            targets = [
                t
                for t in targets
                if (private.has_twin(t.function) if t.function else reporting.sites(t, opaque))
            ]
        if not targets:
            raise FakegenError(
                f"the model calls no custom op{' of the spec' * bool(setup)}, so there is nothing to verify"
            )

        def verdict(target: Target) -> Verdict:
            # The case comes in too: it may be where the op's fake is registered.
            imports = reproduction.import_lines(target, subject.module)
            return _verdict(target, spec.find(target.name), check.budget, [*imports, *setup])

        yield from isolation.in_parallel(verdict, targets)


def _verdict(target: Target, known: Op | None, budget: int, imports: Sequence[str]) -> Verdict:
    has_twin = private.has_twin(target.function or target.name)
    unprobed, frozen = why_unprobed(target, known), frozen_positions(target, known)
    with Worker(target, has_twin, frozen) as worker:
        observed = target.observed
        wants_probes = bool(budget) and not unprobed
        if not unprobed:
            repeated, unprobed = replay(worker, target, sizes_may_differ=True)
            observed = repeated or observed
        explorer = Explorer(target.schema, observed, worker.run, frozen)
        faults = list(differences(worker, observed, symbolic=True))
        is_broken = any(
            f.difference.rule in ("missing-fake-kernel", "fake-kernel-raises") for f in faults
        )
        if budget and not unprobed and not is_broken:
            explorer.explore(budget)
            worker.renew_for_fakes()
        calls = [(probe, outcome) for probe, outcome in explorer.outcomes.items() if outcome.ok]
        found = list(differences(worker, calls[len(explorer.observed) :], symbolic=False))
        found += differences(worker, calls[:: len(calls) // _SYMBOLIC + 1], symbolic=True)
        refused = {fault.probe for fault in found if not _is_wrong(fault.difference)}
        faults += [fault for fault in found if _is_wrong(fault.difference)]
        agreed = len(calls) - len(refused | {fault.probe for fault in faults})
        if not faults:
            gaps = reporting.fault_findings(target, Fault(Difference("op-not-probed", unprobed)))
            gap = next(gaps) if wants_probes and unprobed else None
            note = unprobed and f"not probed: {unprobed}"
            return Verdict(target.name, agreed, len(refused), gap, note)
        fault = _smallest(
            worker, explorer, faults, shrinks=bool(budget) and not unprobed and not is_broken
        )
        assert fault.probe is not None
        symbolic = not any(
            differences(worker, [(fault.probe, explorer.outcomes[fault.probe])], symbolic=False)
        )
        source = worker.ask("program", [(fault.probe, imports, symbolic)])[0]
    finding = next(reporting.fault_findings(target, fault))
    details = finding.details + (
        (("to reproduce", f"\n{source}"),) if isinstance(source, str) else ()
    )
    return Verdict(
        target.name, agreed, len(refused), replace(finding, details=details, count=1, stack=())
    )


def _is_wrong(difference: Difference) -> bool:
    return difference.rule != "fake-kernel-raises" or difference.detail.startswith(_BUGS)


def _smallest(worker: Worker, explorer: Explorer, faults: list[Fault], shrinks: bool) -> Fault:
    """Of the calls that differ, the smallest among those most like an observed one."""

    def size(fault: Fault) -> tuple[int, int, int]:
        assert fault.probe is not None
        mine = probes.traits(fault.probe.arguments)
        distance = min(
            sum(a != b for a, b in zip(mine, probes.traits(seen.arguments)))
            for seen in explorer.observed
        )
        return (
            fault.difference.rule == "fake-pins-size",
            distance,
            probes.elements(fault.probe.arguments),
        )

    best = min(faults, key=size)
    for _ in range(4 * shrinks):
        assert best.probe is not None
        known = len(explorer.outcomes)
        explorer.walk(60, near=[best.probe])
        worker.renew_for_fakes()
        fresh: list[tuple[Probe, Outcome]] = [
            c for c in list(explorer.outcomes.items())[known:] if c[1].ok
        ]
        smaller = [call for call in fresh if size(replace(best, probe=call[0])) < size(best)]
        same = differences(worker, smaller, symbolic=best.difference.rule == "fake-pins-size")
        best = min(
            [
                best,
                *(
                    f
                    for f in same
                    if f.difference.rule == best.difference.rule and _is_wrong(f.difference)
                ),
            ],
            key=size,
        )
    return best
