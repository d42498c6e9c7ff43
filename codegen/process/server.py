"""An object in a confined job. A crash, a hang or a huge allocation costs one request."""

import contextlib
import functools
import gc
import resource
import signal
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from codegen.diagnostics.stacks import first_line
from codegen.process import accelerators, confinement, jobs, output
from codegen.process.jobs import Died, Failed, Job, Origin

Served = TypeVar("Served")
Request = TypeVar("Request")
Answer = TypeVar("Answer")

#: CPU seconds for a request, so that a busy machine does not turn a slow one into a hang.
SECONDS = 60.0
#: A kernel that sleeps or deadlocks uses no CPU time, so it gets this many times as long in all.
_WALL_FACTOR = 5


class Server(Generic[Served]):
    """Starts a job from `origin` when it needs one, in which `make` gives the object.

    `devices` are the real accelerators that it uses, and `spare_bytes` the memory that it may add.
    """

    def __init__(
        self,
        origin: Origin,
        make: Callable[[], Served],
        scratch: str,
        devices: Sequence[str],
        spare_bytes: int,
    ) -> None:
        self.origin, self._scratch = origin, scratch
        self._work = functools.partial(_serve, make, devices, spare_bytes)
        self._job: Job | None = None
        #: Why the object cannot be made there, once that has been tried.
        self.cannot_start: Failed | None = None
        #: Whether the system confines the job. It is known once one has started.
        self.is_confined = False

    def renew(self) -> None:
        """Ends the job, so that the next request gets a fresh one."""
        if self._job:
            self._job.stop()
        self._job = None

    def start(self) -> bool:
        """Returns whether a job is ready for requests."""
        if not (self._job or self.cannot_start):
            try:
                job = Job(self.origin, self._work, self._scratch)
                self.is_confined, self._job = job.receive(jobs.START_SECONDS), job
            except Died as death:
                self.cannot_start = Failed(str(death))
        return self._job is not None

    def ask(
        self,
        method: Callable[[Served, Request], Answer],
        requests: Sequence[Request],
        seconds: float = SECONDS,
        patience: float = 0,
    ) -> list[Answer | Died]:
        """Returns `method(object, request)` for each request, computed in the job.

        The list ends early with Died if the job dies, or with Failed if `method` raises.
        """
        if not (self.start() and self._job):
            return [self.cannot_start or Failed("could not be started")]
        answers: list[Answer | Died] = []
        try:
            self._job.send((method, requests, seconds))
            for _ in requests:
                answer = self._job.receive(_WALL_FACTOR * seconds, patience=patience)
                if isinstance(answer, Died):
                    raise answer
                answers.append(answer)
        except Died as death:
            answers.append(death)
            self.renew()
        return answers


def _serve(make: Callable[[], Any], devices: Sequence[str], spare: int, _: object) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    served, connection = make(), jobs.connection()
    assert confinement.current is not None
    confinement.current.watch_open_files()
    gc.freeze()  # a collection would copy most of the template's pages
    connection.send(confinement.current.is_enforced)
    if not devices:  # an accelerator's driver reserves far more address space than it uses
        _limit_memory(spare)
    with output.quiet():
        while True:
            method, requests, seconds = connection.recv()
            for request in requests:
                signal.setitimer(signal.ITIMER_PROF, seconds)
                try:
                    answer = method(served, request)
                except Exception as error:
                    answer = Failed(f"could not be examined ({first_line(error)})")
                try:
                    accelerators.synchronize(devices)
                except RuntimeError as error:
                    answer = Died(f"left its device unusable ({first_line(error)})")
                signal.setitimer(signal.ITIMER_PROF, 0)
                connection.send(answer)


def _limit_memory(spare: int) -> None:
    with contextlib.suppress(OSError, ValueError), open("/proc/self/statm") as file:
        limit = int(file.read().split()[0]) * resource.getpagesize() + spare
        resource.setrlimit(resource.RLIMIT_AS, (limit, resource.getrlimit(resource.RLIMIT_AS)[1]))
