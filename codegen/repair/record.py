"""`record`: run any program, and infer a rule for each op whose fake is missing or wrong."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from codegen.diagnostics.catalog import rule
from codegen.diagnostics.model import Finding
from codegen.evidence import probes
from codegen.evidence.capture import Target
from codegen.evidence.judge import Judge, Verdict
from codegen.examine.driver import SIZES_AND_FLAGS, Options, from_observed_calls
from codegen.examine.report import Examination
from codegen.files.disk import check_writable
from codegen.files.errors import FakegenError
from codegen.files.paths import PathLike
from codegen.observe import private
from codegen.observe.capture import modules
from codegen.observe.capture.watcher import MAX_CALLS, Watcher
from codegen.observe.cases import programs
from codegen.process import isolation
from codegen.process.processes import Died
from codegen.repair import defaults, reporting
from codegen.repair.loop import Progress, examine_all
from codegen.repair.reconcile import Change, reconcile
from codegen.spec.entry import Entry
from codegen.spec.merge import merge_into, open_spec
from codegen.spec.model import Spec

NO_CALLS = (
    "the program called no custom op. Ops that run in child processes are not seen, as under "
    "pytest -n, torchrun or a DataLoader's workers; nor are ATen's own, or calls on fake tensors"
)


@dataclass(frozen=True)
class Recording:
    """`outcomes` says in words what became of each op; `failure` how the program ended, if badly."""

    outcomes: dict[str, str] = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()
    failure: str = ""

    def successful(self) -> bool:
        """Whether the program ran to its end and every op that needs a rule has one."""
        return not self.failure and not any(finding.fails for finding in self.findings)


@dataclass(frozen=True)
class _Result:
    change: Change
    imports: list[str]
    findings: list[Finding]


@dataclass(frozen=True)
class _Ended:
    failure: str
    findings: list[Finding]


def record(
    out: PathLike,
    script: PathLike | None = None,
    args: Sequence[str] = (),
    *,
    module: str | None = None,
    budget: int = defaults.BUDGET,
    progress: Progress | None = None,
) -> Recording:
    """Run `script`, or `module` as `python -m` would, and merge what is learned into `out`.

    `budget` is the number of probes per op; with 0, kernels get no inputs but the program's.
    """
    if (script is None) == (module is None):
        raise FakegenError("give a script or a module to record")
    if script is not None and not os.path.exists(script):
        raise FakegenError(f"there is no file {script}")
    _, spec = open_spec(Path(out))
    check_writable(Path(out))
    private.preload()
    program = programs.Program(None if script is None else os.fspath(script), module, tuple(args))
    child = isolation.start(functools.partial(_watch, program, Path(out), budget))
    seen, results, ended, failure = dict[str, Target](), dict[str, _Result](), None, ""
    try:
        with contextlib.ExitStack() as running:
            running.enter_context(_forwarding_interrupts(child.pid))
            for event in isolation.items_of(child):
                if isinstance(event, Target):
                    seen[event.name] = event
                elif isinstance(event, _Ended):
                    ended, failure = event, event.failure
                    running.close()
                else:
                    name = event.change.op
                    # One test may define an op with a fake, and another without.
                    if event.change.flagged or name not in results:
                        results[name] = event
                    if progress:
                        progress(f"[{len(results)}/{len(seen)}] {name}: {event.change.outcome}")
    except Died as death:
        failure = f"the program {death}"
        for name in seen.keys() - results.keys():
            change = reconcile(from_observed_calls(seen[name]), spec.find(name))
            if not change.flagged:
                change = replace(change, outcome="not examined: its process ended")
            results[name] = _Result(change, [], [])
    except KeyboardInterrupt:
        failure = "it was interrupted before every op was examined"
    except RuntimeError as error:  # a fault of this tool must not cost the ops that are done
        failure = f"not every op was examined, because of an internal error:\n{error}"
    ordered = [results[name] for name in seen if name in results]
    if not seen:
        return Recording(
            {}, tuple(ended.findings if ended else ()), "; ".join(filter(None, [failure, NO_CALLS]))
        )
    imports = list(dict.fromkeys(name for result in ordered for name in result.imports))
    merge_into(Path(out), [r.change.entry for r in ordered if r.change.entry], imports)
    findings = [f for r in ordered for f in (*r.findings, *filter(None, [r.change.finding]))]
    outcomes = {
        r.change.op: r.change.outcome + f" ({', '.join(r.change.flagged)})" * bool(r.change.flagged)
        for r in ordered
    }
    return Recording(
        outcomes, tuple(reporting.tidy([*findings, *(ended.findings if ended else ())])), failure
    )


@contextlib.contextmanager
def _forwarding_interrupts(pid: int) -> Iterator[None]:
    """The first Ctrl-C or SIGTERM stops the program but not the inference; the third kills it."""
    count = 0

    def forward(*_: Any) -> None:
        nonlocal count
        count += 1
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGINT if count < 3 else signal.SIGKILL)

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = {number: signal.signal(number, forward) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _has_tensors(target: Target) -> bool:
    """An op such as a library's version query is no evidence that its kernels were seen."""
    return any(probes.tensors(call.arguments + call.outcome.results) for call in target.calls)


def _watch(program: programs.Program, out: Path, budget: int) -> Iterator[_Result | _Ended]:
    spec, options = open_spec(out)[1], Options(budget, SIZES_AND_FLAGS)
    context, lock = contextvars.copy_context(), threading.RLock()

    def tell(item: Target | _Result) -> None:
        """From any of the program's threads, which do not inherit the way to the parent."""
        if os.getpid() == own:
            with lock:
                context.copy().run(isolation.tell_parent, item)

    def announce(target: Target) -> None:
        if _has_tensors(target) or not target.is_catch_all:
            announced.add(target.name)
            tell(target.without_data())

    watcher, own = Watcher(on_call=announce), os.getpid()
    announced, opaque = set[str](), list[str]()
    #: For ops that tests define again and again: the last definition's calls, and its entry.
    earlier: dict[str, tuple[Target, Entry]] = {}

    def results(targets: dict[str, Target]) -> Iterator[_Result]:
        pending = {}
        for name, target in targets.items():
            if name not in announced or not target.calls:
                continue
            if name in earlier and earlier[name][0].schema == target.schema:
                before, entry = earlier[name]
                judge = Judge(entry)
                if all(judge(*call) is Verdict.AGREES for call in target.observed):
                    continue
                target = replace(target, calls=[*target.calls, *before.calls][: 2 * MAX_CALLS])
            pending[name] = target
        for examination in examine_all(pending, options, spec, opaque):
            if examination.entry:
                name = examination.target.name
                earlier[name] = (pending[name], examination.entry)
            yield _result(examination, spec, program)

    def before_undefined(names: set[str]) -> None:
        """An op that a test defines for itself must be probed while it still exists."""
        going = {n: watcher.targets.pop(n) for n in sorted(names) if n in watcher.targets}
        if going and os.getpid() == own:
            with watcher.paused():
                for result in results(going):
                    tell(result)

    # The program's exit handlers come last, as they may take away what its kernels need.
    with programs.own_exit_handlers():
        with private.before_undefining(before_undefined), watcher.watching():
            failure = program.run()
        if os.getpid() != own:  # the program forked, and this is its child
            os._exit(0)
        refusals = reporting.refused(watcher.refusals)
        yield _Ended(failure, refusals)
        remaining = dict(watcher.targets)
        watcher.targets.clear()
        yield from results(remaining)


def _result(examination: Examination, spec: Spec, program: programs.Program) -> _Result:
    target = examination.target
    change = reconcile(examination, spec.find(target.name))
    faults = [fault for fault in examination.faults if not rule(fault.difference.rule).generate]
    findings = [finding for fault in faults for finding in reporting.fault_findings(target, fault)]
    imports = modules.defining(target, [program.module or ""]) if change.flagged else []
    return _Result(change, imports, findings)
