"""The process in which real kernels run. A crash, a hang or a huge allocation costs one probe."""

from __future__ import annotations

import contextlib
import importlib
import os
import pickle
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Collection, Sequence
from multiprocessing.connection import Connection, Pipe
from typing import Any

import torch

from codegen.files.resources import PACKAGE
from codegen.observe import isolation, private, probes, reproduction, stacks
from codegen.observe.isolation import Child, Died
from codegen.observe.probes import Outcome, Probe, Status
from codegen.observe.runner import Runner
from codegen.observe.targets import Target

#: CPU seconds, so that a busy machine does not turn a slow probe into a hang.
PROBE_SECONDS = 1.0
FIRST_SECONDS = 60.0
SPARE_BYTES = 2**30


class Worker:
    """Forked from the process that saw the calls, because ops do not pickle.

    Once an accelerator is initialised a fork cannot use it, so a new interpreter imports the
    op's modules instead. That one lacks the fakes that this process has registered since, so
    they are asked here: a fake touches no data.
    """

    def __init__(
        self, target: Target, copies_aliases: bool = False, frozen: Collection[int] = ()
    ) -> None:
        """The arguments at the `frozen` positions keep their observed values in every probe."""
        self._frozen = tuple(frozen)
        self._target, self.copies_aliases = target, copies_aliases
        self._child: Child | None = None
        self._seconds, self._allowed = FIRST_SECONDS, PROBE_SECONDS
        self._cannot_start: Died | None = None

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
        if isolation.can_fork() or not self._has_own_fake():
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
        if method == "compare" and not isolation.can_fork() and self._has_own_fake():
            runner = Runner(self._target, self.copies_aliases)
            with private.quiet():
                return [runner.compare(request) for request in requests]
        answers: list[Any] = []
        try:
            self._child = self._child or self._start()
            with contextlib.suppress(ConnectionError):
                self._child.connection.send((method, requests, seconds))
            for _ in requests:
                # A kernel that sleeps or deadlocks uses no CPU time.
                answers.append(self._child.receive(timeout=5 * seconds))
        except Died as death:
            answers.append(death)
            self.restart()
        return answers

    def _start(self) -> Child:
        if isolation.can_fork():
            return Child.fork(
                lambda connection: _serve(
                    connection, self._target, self.copies_aliases, self._frozen
                )
            )
        if self._cannot_start is None:
            try:
                return self._spawn()
            except Died as death:
                self._cannot_start = death
        raise self._cannot_start

    def _has_own_fake(self) -> bool:
        name = self._target.function or self._target.name
        return private.has_twin(name) or not self._target.function and private.has_fake(name)

    def _spawn(self) -> Child:
        names = reproduction.homes(self._target)
        if "__main__" in names:
            raise Died(
                "is defined by the program itself, which a new process must not run again; "
                "move it to a module"
            )
        ours, theirs = Pipe()
        code = f"import sys; sys.path[:0] = {[str(PACKAGE.parent), *sys.path]!r}; import {__name__} as w; w.main()"
        command = [sys.executable, "-c", code, str(theirs.fileno()), str(os.getpid())]
        self._process = subprocess.Popen(command, pass_fds=[theirs.fileno()])
        theirs.close()
        child = Child(self._process.pid, ours)
        libraries = sorted(torch.ops.loaded_libraries)
        ours.send((names, libraries, self._target.without_data()))
        if problem := child.receive(timeout=10 * FIRST_SECONDS):
            child.stop()
            raise Died(problem)
        # `send` would share the tensors' memory with the worker, where a kernel could damage it.
        try:
            ours.send_bytes(pickle.dumps((self._target, self.copies_aliases, self._frozen)))
        except (TypeError, RuntimeError, pickle.PicklingError, ConnectionError):
            child.stop()
            raise Died("takes an argument that cannot be sent to another process") from None
        return child


def _outcome(answer: Outcome | Died) -> Outcome:
    if isinstance(answer, Died):
        return Outcome(Status.HUNG if answer.hung else Status.CRASHED, message=f"it {answer}")
    return answer


def main() -> None:
    connection = Connection(int(sys.argv[1]))
    isolation.die_with(int(sys.argv[2]))
    isolation.silence()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    names, libraries, target = connection.recv()
    try:
        for name, folder in names.items():
            sys.path += [folder] * (folder not in sys.path)
            importlib.import_module(name)
        for library in libraries:
            torch.ops.load_library(library)  # type: ignore[no-untyped-call]
        if target.resolve() is None:
            return connection.send("is not defined by importing its module in a new process")
    except Exception as error:
        return connection.send(f"does not import in a new process: {stacks.first_line(error)}")
    connection.send(None)
    _serve(connection, *connection.recv())


def _serve(
    connection: Connection, target: Target, copies_aliases: bool, frozen: Collection[int]
) -> None:
    isolation.silence()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    runner = Runner(target, copies_aliases, frozen)
    _limit_memory(target)
    with private.quiet():
        while True:
            method, requests, seconds = connection.recv()
            for request in requests:
                signal.setitimer(signal.ITIMER_PROF, seconds)
                answer = None if method == "ready" else getattr(runner, method)(request)
                signal.setitimer(signal.ITIMER_PROF, 0)
                connection.send(answer)


def _limit_memory(target: Target) -> None:
    metas = [
        t for c in target.calls for t in probes.tensors(c.arguments + c.outcome.results).values()
    ]
    # An accelerator's driver reserves far more address space than it uses.
    if any(meta.device != "cpu" for meta in metas):
        return
    with contextlib.suppress(OSError, ValueError), open("/proc/self/statm") as file:
        used = int(file.read().split()[0]) * resource.getpagesize()
        limit = used + SPARE_BYTES + 64 * sum(meta.numel for meta in metas)
        resource.setrlimit(resource.RLIMIT_AS, (limit, resource.getrlimit(resource.RLIMIT_AS)[1]))
