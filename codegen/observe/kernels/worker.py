"""The process in which real kernels run. A crash, a hang or a huge allocation costs one probe."""

from __future__ import annotations

import contextlib
import functools
import importlib
import pickle
import resource
import signal
import sys
import time
from collections.abc import Collection, Mapping, Sequence
from multiprocessing.connection import Connection
from typing import Any

import torch

from codegen.evidence import probes
from codegen.evidence.capture import Target
from codegen.evidence.probes import Outcome, Probe, Status
from codegen.observe import packages, private, stacks
from codegen.observe.kernels import reproduction
from codegen.observe.kernels.runner import Runner
from codegen.process import accelerators, isolation, launcher, processes
from codegen.process.processes import Child, Died

#: CPU seconds, so that a busy machine does not turn a slow probe into a hang.
PROBE_SECONDS = 1.0
#: An accelerator's kernel may be loaded, or compiled, for each new size.
ACCELERATOR_SECONDS = 10.0
FIRST_SECONDS = 60.0
SPARE_BYTES = 2**30


class Worker:
    """Forked from the process that saw the calls, because ops do not pickle.

    Once a driver is started, a fork can use neither the device nor autograd. If it needs one of
    them, the worker is a new process that imports the op's modules. That one lacks the fakes that
    this process has registered since, so they are asked here: a fake touches no data.
    """

    def __init__(
        self,
        target: Target,
        copies_aliases: bool = False,
        frozen: Collection[int] = (),
        uses_autograd: bool = False,
    ) -> None:
        """The arguments at the `frozen` positions keep their observed values in every probe."""
        self._target, self.copies_aliases, self._frozen = target, copies_aliases, tuple(frozen)
        self._needs_driver = uses_autograd or bool(target.devices)
        self._child: Child | None = None
        self._seconds = FIRST_SECONDS
        self._allowed = ACCELERATOR_SECONDS if target.devices else PROBE_SECONDS
        #: Why a new process cannot have the op, once that has been tried.
        self.cannot_start: Died | None = None

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, *_: object) -> None:
        self.restart()

    def restart(self) -> None:
        """The next request gets a fresh process."""
        if self._child:
            self._child.stop()
        self._child = None

    def renew_for_fakes(self) -> None:
        """A probe may have corrupted the process, and a fake must not get the blame."""
        if not self._asks_fakes_here():
            self.restart()

    def run(self, batch: Sequence[Probe]) -> list[Outcome]:
        """An outcome per probe, up to and including one that kills the worker."""
        answers = self.ask("real", batch, self._seconds)
        return [_outcome(answer) for answer in answers]

    def inspect(self, probe: Probe) -> Outcome:
        """One call with all its effects. The slowest so far sets the time that a probe gets."""
        self.ask("ready", [None])
        started = time.monotonic()
        outcome = _outcome(self.ask("inspect", [probe], self._seconds)[0])
        if outcome.ok and probe.fill is probes.Fill.OBSERVED:
            self._allowed = max(self._allowed, 3 * (time.monotonic() - started))
        return outcome

    def limit_time(self) -> None:
        """From now on, a probe that takes much longer than the observed calls has hung."""
        self._seconds = self._allowed

    def ask(
        self, method: str, requests: Sequence[Any], seconds: float = FIRST_SECONDS
    ) -> list[Any]:
        """Runner's `method` of each request. If the worker dies, Died is the last answer."""
        if method == "compare" and self._asks_fakes_here():
            runner = Runner(self._target, self.copies_aliases)
            with processes.quiet():
                return [runner.compare(request) for request in requests]
        answers: list[Any] = []
        try:
            self._child = self._child or self._start()
            with contextlib.suppress(ConnectionError):
                self._child.connection.send((method, requests, seconds))
            for _ in requests:
                # A kernel that sleeps or deadlocks uses no CPU time.
                answer = self._child.receive(timeout=5 * seconds)
                if isinstance(answer, Died):
                    raise answer
                answers.append(answer)
        except Died as death:
            answers.append(death)
            self.restart()
        return answers

    @property
    def is_new_process(self) -> bool:
        """Then it lacks whatever the program has set since the op's module was imported."""
        return not self._forks()

    def _forks(self) -> bool:
        return not self._needs_driver or isolation.can_fork()

    def _asks_fakes_here(self) -> bool:
        if self._forks():
            return False
        name, is_op = self._target.function or self._target.name, not self._target.function
        has_fake = private.has_twin(name) or (is_op and private.has_fake(name))
        return has_fake or self.cannot_start is not None

    def _start(self) -> Child:
        job = (self._target, self.copies_aliases, self._frozen)
        if self._forks():
            return Child.fork(functools.partial(_serve, *job))
        if self.cannot_start is None:
            try:
                return _launch(job)
            except Died as death:
                self.cannot_start = death
        raise self.cannot_start


def _outcome(answer: Outcome | Died) -> Outcome:
    if isinstance(answer, Died):
        return Outcome(Status.HUNG if answer.hung else Status.CRASHED, message=f"it {answer}")
    return answer


def _launch(job: tuple[Target, bool, Collection[int]]) -> Child:
    modules = reproduction.homes(job[0])
    if "__main__" in modules:
        raise Died(
            "is defined by the program itself, which a new process must not run again; "
            "move it to a module"
        )
    try:
        # `Connection.send` would share the tensors' memory, where a kernel could damage it.
        pickled = pickle.dumps((*job, torch.get_default_dtype()))
    except (TypeError, RuntimeError, pickle.PicklingError):
        raise Died("takes an argument that cannot be sent to another process") from None
    libraries = sorted(torch.ops.loaded_libraries)
    # Mostly a module loads its libraries, in an order that matters. But a program may have done so.
    for first in ((), libraries) if libraries else ((),):
        setup = (first, modules, libraries, packages.hidden(), pickled)
        child = launcher.launch(functools.partial(_import_and_serve, *setup))
        if not (problem := child.receive(timeout=10 * FIRST_SECONDS)):
            return child
        child.stop()
    raise Died(problem)


def _import_and_serve(
    first_libraries: Sequence[str],
    modules: Mapping[str, str],
    libraries: Sequence[str],
    hidden: Sequence[str],
    pickled: bytes,
    connection: Connection,
) -> None:
    """First sends why it cannot serve, or None."""
    processes.silence()
    try:
        for name in hidden:
            packages.hide_package(name)
        for library in first_libraries:
            torch.ops.load_library(library)  # type: ignore[no-untyped-call]
        for name, folder in modules.items():
            sys.path += [folder] * (folder not in sys.path)
            importlib.import_module(name)
        for library in libraries:
            torch.ops.load_library(library)  # type: ignore[no-untyped-call]
        target, copies_aliases, frozen, dtype = pickle.loads(pickled)
        torch.set_default_dtype(dtype)
        if target.resolve() is None:
            return connection.send("is not defined by importing its module in a new process")
    except Exception as error:
        return connection.send(f"does not import in a new process: {stacks.first_line(error)}")
    connection.send(None)
    _serve(target, copies_aliases, frozen, connection)


def _serve(
    target: Target, copies_aliases: bool, frozen: Collection[int], connection: Connection
) -> None:
    processes.silence()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    runner, devices = Runner(target, copies_aliases, frozen), target.devices
    # An accelerator's driver reserves far more address space than it uses.
    if not devices:
        _limit_memory(target)
    with processes.quiet():
        while True:
            method, requests, seconds = connection.recv()
            for request in requests:
                signal.setitimer(signal.ITIMER_PROF, seconds)
                answer = _answer(runner, method, request, devices)
                signal.setitimer(signal.ITIMER_PROF, 0)
                connection.send(answer)


def _answer(runner: Runner, method: str, request: Any, devices: Sequence[str]) -> Any:
    answer = None if method == "ready" else getattr(runner, method)(request)
    try:
        accelerators.synchronize(devices)
    except RuntimeError as error:
        return Died(f"left its device unusable ({stacks.first_line(error)})")
    return answer


def _limit_memory(target: Target) -> None:
    metas = [
        t for c in target.calls for t in probes.tensors(c.arguments + c.outcome.results).values()
    ]
    with contextlib.suppress(OSError, ValueError), open("/proc/self/statm") as file:
        used = int(file.read().split()[0]) * resource.getpagesize()
        limit = used + SPARE_BYTES + 64 * sum(meta.numel for meta in metas)
        resource.setrlimit(resource.RLIMIT_AS, (limit, resource.getrlimit(resource.RLIMIT_AS)[1]))
