"""Loads a case (a model with example inputs), and runs it eagerly to capture its ops' calls.

Both happen in other processes: see `process/templates.py` and `process/jobs.py`.
"""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from codegen.diagnostics.catalog import rule
from codegen.diagnostics.model import Finding
from codegen.evidence.capture import Capture
from codegen.evidence.capture_files import collect
from codegen.files.errors import FakegenError
from codegen.observe import stacks, startup
from codegen.observe.cases import subjects, watched_run
from codegen.observe.cases.loading import Subject
from codegen.observe.cases.watched_run import CaseSummary, Inside, Ran
from codegen.observe.packages import Package, hide_package
from codegen.process import hosts, jobs, templates
from codegen.process.hosts import Hosts
from codegen.process.jobs import Died, Failed, Job, Origin
from codegen.repair import defaults, reporting
from codegen.spec.model import Spec

#: A model may use no CPU time for this share of `--timeout`, before it counts as stalled.
_PATIENCE = 0.1


@dataclass(frozen=True)
class Run:
    """An eager run of a case, with the ops that it captured.

    `is_whole` means that the model returned. Otherwise the last finding says how it ended.
    """

    hosts: Hosts
    case: CaseSummary
    timeout: float
    captures: dict[str, Capture]
    findings: list[Finding]
    is_whole: bool = False
    backward_failure: str = ""
    #: The model has a `torch.cond`. To run the branch that it does not take is a made-up call.
    has_cond: bool = False
    #: The functions that were captured because they branch on data, and a way to run with more.
    branching: frozenset[str] = frozenset()
    again: "Callable[[frozenset[str]], Run] | None" = None

    @property
    def origin(self) -> Origin:
        """Where a job starts that is given the Subject."""
        assert self.hosts.clean is not None
        return self.hosts.clean

    @property
    def slow_seconds(self) -> float:
        """The time limit of a job that loads or traces the case."""
        return self.timeout * defaults.SLOW


@contextlib.contextmanager
def hosted(
    load: Callable[[], Subject],
    timeout: float,
    hidden: str = "",
    package: Package | None = None,
    spec: Spec | None = None,
) -> Iterator[Run]:
    """Loads the case, runs it once, and yields the Run. Its templates live as long as the block.

    Raises FakegenError if the case does not load.

    An import of the generated package `hidden` does nothing. `package` is imported after the run.
    The functions that `spec` wraps for a branch on data are captured, to be checked again.
    """
    ops = (op for op in (spec.ops if spec else ()) if any(rule(f).has("whole") for f in op.flagged))
    known = frozenset(op.wrap.function for op in ops if op.wrap and op.wrap.function)

    def setup() -> Subject:
        startup.prepare()
        if hidden:
            hide_package(hidden)
        return load()

    with hosts.for_a_command() as found, contextlib.ExitStack() as stack:
        try:
            fork = stack.enter_context(
                templates.forked(found.folder, setup, timeout * defaults.SLOW)
            )
        except Died as death:
            raise FakegenError(f"the case does not import: it {death}") from None

        def run_in(origin: Origin, branching: frozenset[str] = known) -> Run:
            run = _eager_run(found._replace(clean=origin), timeout, package, branching, stack)
            return replace(run, branching=branching, again=functools.partial(run_in, origin))

        run = None if fork.defect else run_in(fork)
        if run is None or (fork.lost_threads and not run.is_whole):
            anew = _anew(found.blank, load, hidden, run_in)
            run = anew if isinstance(anew, Run) else _without_anew(run or run_in(fork), anew)
        yield run


def _anew(
    blank: Origin, load: Callable[[], Subject], hidden: str, run_in: Callable[[Origin], Run]
) -> Run | str:
    """Loads the case in a new process for each job. Returns why that fails, if it does."""
    try:
        run = run_in(blank._replace(setup=subjects.setup_anew(load, hidden)))
    except FakegenError as error:
        return str(error)
    is_faithful = run.is_whole or isinstance(load, subjects.CaseFile)
    return run if is_faithful else f"there {run.findings[-1].message}"


def _without_anew(run: Run, reason: str) -> Run:
    """Returns the run in a fork, unless its failure may be the fork's and not the model's."""
    failure = "" if run.is_whole else run.findings[-1].message
    if failure and (run.origin.defect or jobs.STALLED in failure):
        cause = f"because {run.origin.defect}" if run.origin.defect else "and its threads"
        raise FakegenError(
            f"the model needs this process {cause}: in a fork, {failure}. A new process will not "
            f"do either: {reason}. Define the ops in a module, or give the model as a case file"
        )
    return run


def _eager_run(
    found: Hosts,
    timeout: float,
    package: Package | None,
    branching: frozenset[str],
    stack: contextlib.ExitStack,
) -> Run:
    """Runs the model in a job that captures its ops.

    The job lives as long as `stack`, because some ops may exist only there.
    """
    assert found.clean is not None
    job = stack.enter_context(
        Job(found.clean, functools.partial(watched_run.watch, found.folder, package, branching))
    )
    case: CaseSummary = _from(job, timeout)
    patience = max(timeout * _PATIENCE, jobs.STALL_SECONDS) if found.clean.lost_threads else 0
    started, last = time.monotonic(), Inside()
    try:
        while isinstance(message := job.receive(timeout, started, patience), Inside):
            last = message
    except Failed as failure:
        raise FakegenError(f"the job that runs the model {failure}") from None
    except Died as death:
        where = stacks.blamed(last.stack) or case.location
        detail = f"{death} inside {last.op}" if last.op else death
        finding = rule("model-failed").finding(where, op=last.op, detail=detail)
        return Run(
            found, case, timeout, collect(found.folder), [replace(finding, stack=last.stack)]
        )
    ran: Ran = message
    found = found._replace(watched=_from(job, timeout))
    captures = collect(found.folder)
    if ran.has_cond and not ran.failure:
        captures |= _in_both_branches(found, timeout, package, captures)
    if package:
        named = (str(package.install_dir), package.name)
        captures = {
            n: replace(c, recipe=c.recipe._replace(package=named)) for n, c in captures.items()
        }
    findings = [*reporting.refused(ran.refusals), *filter(None, [ran.failure])]
    return Run(
        found,
        case,
        timeout,
        captures,
        findings,
        not ran.failure,
        ran.backward_failure,
        ran.has_cond,
    )


def _in_both_branches(
    found: Hosts, timeout: float, package: Package | None, known: dict[str, Capture]
) -> dict[str, Capture]:
    """Returns the ops in the branches of each `torch.cond` that the run did not take.

    Export traces both branches. Running the other is a made-up call, so the job is confined.
    """
    assert found.clean is not None
    scratch, work = found.scratch(), watched_run.watch_both_branches
    with Job(found.clean, functools.partial(work, scratch, package), scratch) as job:
        with contextlib.suppress(Died):  # what it has seen by then still counts
            job.receive(timeout * defaults.SLOW)
    seen = collect(scratch).items()
    return {n: c for n, c in seen if n not in known or len(c.sites) > len(known[n].sites)}


def _from(job: Job, timeout: float) -> Any:
    """Returns the job's next message, from before or after the model's own run."""
    try:
        return job.receive(timeout * defaults.SLOW)
    except Died as death:
        raise FakegenError(f"the job that runs the model {death}") from None
