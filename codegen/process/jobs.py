"""A job: one function, run in a process that a template forks for it.

A template (see `templates.py`) is a fork server. The user's model and kernels run in jobs, so that
a crash does not end the command. The exceptions are `record`'s own program, and the export that
`codegen.fix()` returns.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import select
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, NamedTuple

import psutil

from codegen.files.errors import FakegenError
from codegen.process import variables

#: Is given what its origin's setup returned. It must pickle, and so must its result.
Work = Callable[[Any], Any]

#: Seconds for a template to fork a job. One that is a new interpreter imports torch first.
START_SECONDS = 600.0
#: Seconds without any CPU time, after which a job may be waiting for a thread that it lacks.
STALL_SECONDS = 3.0
STALLED = "waits for a thread that a fork does not have"
#: Jobs that run at once by default. Each may hold a copy of the model.
MAX_PARALLEL = 8
#: Seconds between looks at whether a silent job still uses CPU time.
_POLL_SECONDS = 0.5


class Origin(NamedTuple):
    """Where jobs start: as forks of the template at `address`, which then run `setup` if given."""

    address: str
    setup: Callable[[], Any] | None = None
    #: Why such a fork cannot run a backward pass or use a GPU, if it cannot.
    defect: str = ""
    #: Whether the forked process had threads, which no fork has.
    lost_threads: bool = False


class Died(Exception):
    """A job ended early. The message completes a sentence, as in `was killed by SIGSEGV`."""

    def __init__(self, how: str, hung: bool = False) -> None:
        super().__init__(how)
        self.hung = hung


class Failed(Died):
    """The tool could not do the work. Unlike any other Died, it is no evidence against a kernel."""


class _Raised(NamedTuple):
    error: Exception


class Job:
    """A running job. Leaving its `with` block kills it, and every process that it started.

    With a `scratch` folder the job is confined to that folder.
    """

    def __init__(self, origin: Origin, work: Work, scratch: str = "") -> None:
        request = pickle.dumps((origin.setup, work))
        self.origin = origin
        self.connection, theirs = Pipe()
        try:
            with socket.socket(socket.AF_UNIX) as control, theirs:
                control.connect(origin.address)
                socket.send_fds(control, [b"+" + os.fsencode(scratch)], [theirs.fileno()])
                self._control = Connection(control.detach())
            if not self._control.poll(START_SECONDS):
                raise TimeoutError
            self.pid: int = self._control.recv()
        except (EOFError, OSError):
            self.connection.close()
            raise Failed("could not be started, because its template has ended") from None
        # `Connection.poll` takes longer than a small probe does.
        self._poller = select.poll()
        self._poller.register(self.connection, select.POLLIN)
        with contextlib.suppress(ConnectionError):
            self.connection.send_bytes(request)

    def __enter__(self) -> Job:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        """Kills the job. The template does that when the control connection closes."""
        self.connection.close()
        self._control.close()

    def send(self, item: object) -> None:
        """Sends `item` to the job, unless that has ended."""
        with contextlib.suppress(ConnectionError):  # `receive` then says how the job ended
            self.connection.send(item)

    def receive(self, timeout: float, since: float | None = None, patience: float = 0) -> Any:
        """Returns the job's next message. Its last one is the result of its work.

        Raises Died if the job ends, is silent until `timeout` seconds after `since`, or uses no
        CPU time for `patience` seconds. Raises a FakegenError that the work has raised.
        """
        try:
            self._wait(timeout, since or time.monotonic(), patience)
            message = self.connection.recv()
        except (EOFError, OSError):
            message = _Raised(self._death())
        except Died as death:
            message = _Raised(death)
        if isinstance(message, _Raised):
            self.stop()
            raise message.error
        return message

    def _wait(self, timeout: float, since: float, patience: float) -> None:
        used, active = -1.0, time.monotonic()
        while True:
            left = since + timeout - time.monotonic()
            if left <= 0:
                raise Died(f"did not finish within {timeout:g} s", hung=True)
            if self._poller.poll(min(left, _POLL_SECONDS) * 1000):
                return
            if patience and used != (used := _cpu_seconds(self.pid)):
                active = time.monotonic()
            if patience and time.monotonic() - active > patience:
                raise Died(STALLED, hung=True)

    def _death(self) -> Died:
        try:
            code = self._control.recv() if self._control.poll(STALL_SECONDS) else None
        except (EOFError, OSError):
            return Failed("ended with its template")
        if code is None:
            return Died("closed its connection to fakegen")
        return Died(ending(code), hung=-code == signal.SIGPROF)


def ending(code: int) -> str:
    """Says how a process ended, given its exit code or minus its signal."""
    if -code == signal.SIGPROF:
        return "passed its limit of CPU time"
    if code >= 0:
        return f"ended its process with status {code}"
    names = {number.value: number.name for number in signal.Signals}
    return f"was killed by {names.get(-code, f'signal {-code}')}"


def _cpu_seconds(pid: int) -> float:
    """Returns the CPU time of a process and its descendants, such as a compiler."""
    total = 0.0
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        for each in (process, *process.children(recursive=True)):
            total += sum(each.cpu_times())
    return total


def run(origin: Origin, work: Work, timeout: float, patience: float = 0) -> Any:
    """Returns the result of a job that sends nothing else."""
    with Job(origin, work) as job:
        return job.receive(timeout, patience=patience)


class Progress(NamedTuple):
    """A message from one of several parallel jobs that is not yet its result. It may be empty."""

    text: str


def in_parallel(
    origin: Origin,
    works: Sequence[Work],
    timeout: float,
    on_progress: Callable[[str], None] = lambda _: None,
) -> Iterator[tuple[int, Any]]:
    """Runs one job per core, and yields each one's index and result as it finishes.

    The result is Died for a job that dies, or is silent for `timeout` seconds.
    """
    waiting, running = list(enumerate(works))[::-1], dict[Job, tuple[int, float]]()
    try:
        while waiting or running:
            while waiting and len(running) < _parallel_jobs():
                index, work = waiting.pop()
                try:
                    running[Job(origin, work)] = (index, time.monotonic())
                except Died as death:
                    yield index, death
            ready = wait([job.connection for job in running], 1 if running else 0)
            for job, (index, heard) in list(running.items()):
                is_ready = job.connection in ready
                if not is_ready and time.monotonic() - heard < timeout:
                    continue
                try:
                    message = job.receive(timeout, None if is_ready else heard)
                except Died as death:
                    message = death
                if isinstance(message, Progress):
                    running[job] = (index, time.monotonic())
                    if message.text:
                        on_progress(message.text)
                else:
                    del running[job]
                    job.stop()
                    yield index, message
    finally:
        for job in running:
            job.stop()


def _parallel_jobs() -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    wanted = os.environ.get(variables.JOBS, "")
    return max(int(wanted), 1) if wanted.isdecimal() else min(cores, MAX_PARALLEL)


# Inside a job

_connection: Connection | None = None


def connection() -> Connection:
    """Returns this job's connection to whoever started it."""
    assert _connection is not None
    return _connection


def main(given: Connection, state: Any) -> None:
    """Reads a job's work, runs it, and sends the result. `state` is the template's."""
    global _connection
    _connection = given

    def work() -> Any:
        setup, function = given.recv()
        return function(setup() if setup else state)

    given.send(result_of(work))


def result_of(work: Callable[[], Any]) -> Any:
    """Returns `work()`, or its error in a form that `unwrapped` and `Job.receive` raise."""
    from codegen.process.versions import blaming_the_version

    try:
        with blaming_the_version():
            return work()
    except (FakegenError, Died) as error:
        return _Raised(error)
    except Exception:
        return _Raised(Failed(f"met an internal error:\n{traceback.format_exc()}"))


def unwrapped(result: Any) -> Any:
    """Returns what `result_of` gave, or raises the error in it."""
    if isinstance(result, _Raised):
        raise result.error
    return result
