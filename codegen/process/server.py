"""An object in a child process. A crash, a hang or a huge allocation costs one request."""

import contextlib
import functools
import resource
import signal
from collections.abc import Callable, Iterable, Sequence
from multiprocessing.connection import Connection
from typing import Any, Generic, TypeVar

from codegen.diagnostics.stacks import first_line
from codegen.process import accelerators, launcher, processes
from codegen.process.processes import Child, Died, Main

Served = TypeVar("Served")
Request = TypeVar("Request")
Answer = TypeVar("Answer")
Self = TypeVar("Self")

#: CPU seconds, so that a busy machine does not turn a slow request into a hang.
SECONDS = 60.0


class Unanswered(Died):
    """The served object's own code raised, which is no word of a kernel's."""


class Server(Generic[Served]):
    """The child is a fork, in which `make` gives the object.

    Unless it `is_fork`, it is a new process, which tries each of `remakes()`. They may raise Died.
    `devices` are the real accelerators that it uses.
    """

    def __init__(
        self,
        make: Callable[[], Served],
        remakes: Callable[[], Iterable[Callable[[], Served]]],
        devices: Sequence[str],
        is_fork: bool,
        spare_bytes: int,
    ) -> None:
        self._make, self._remakes, self._limits = make, remakes, (devices, spare_bytes)
        self._child: Child | None = None
        self.is_fork = is_fork
        #: Why a new process cannot have the object, once that has been tried.
        self.cannot_start: Died | None = None

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.renew()

    def renew(self) -> None:
        """The next request gets a fresh process."""
        if self._child:
            self._child.stop()
        self._child = None

    def ask(
        self,
        method: Callable[[Served, Request], Answer],
        requests: Sequence[Request],
        seconds: float = SECONDS,
    ) -> list[Answer | Died]:
        """If the child dies, Died is the last answer."""
        answers: list[Answer | Died] = []
        try:
            self._child = self._child or self._start()
            with contextlib.suppress(ConnectionError):
                self._child.connection.send((method, requests, seconds))
            for _ in requests:
                # A kernel that sleeps or deadlocks uses no CPU time.
                answers.append(_received(self._child, 5 * seconds))
        except Died as death:
            answers.append(death)
            self.renew()
        return answers

    def _start(self) -> Child:
        if self.cannot_start is None:
            try:
                return self._launch() if not self.is_fork else self._ready(Child.fork, self._make)
            except Died as death:
                self.cannot_start = death
        raise self.cannot_start

    def _launch(self) -> Child:
        *first, last = self._remakes()
        for make in first:
            with contextlib.suppress(Died):
                return self._ready(launcher.launch, make)
        return self._ready(launcher.launch, last)

    def _ready(self, start: Callable[[Main], Child], make: Callable[[], Served]) -> Child:
        child = start(functools.partial(_serve, make, *self._limits))
        _received(child, 10 * SECONDS)
        return child


def _received(child: Child, timeout: float) -> Any:
    if isinstance(answer := child.receive(timeout), Died):
        child.stop()
        raise answer
    return answer


def _serve(
    make: Callable[[], Any], devices: Sequence[str], spare: int, connection: Connection
) -> None:
    processes.silence()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    try:
        served = make()
    except Died as death:
        return connection.send(death)
    connection.send(None)
    # An accelerator's driver reserves far more address space than it uses.
    with contextlib.suppress(OSError, ValueError), open("/proc/self/statm") as file:
        limit = int(file.read().split()[0]) * resource.getpagesize() + spare
        if not devices:
            resource.setrlimit(
                resource.RLIMIT_AS, (limit, resource.getrlimit(resource.RLIMIT_AS)[1])
            )
    with processes.quiet():
        while True:
            method, requests, seconds = connection.recv()
            for request in requests:
                signal.setitimer(signal.ITIMER_PROF, seconds)
                try:
                    answer = method(served, request)
                except Exception as error:
                    answer = Unanswered(f"could not be examined ({first_line(error)})")
                try:
                    accelerators.synchronize(devices)
                except RuntimeError as error:
                    answer = Died(f"left its device unusable ({first_line(error)})")
                signal.setitimer(signal.ITIMER_PROF, 0)
                connection.send(answer)
