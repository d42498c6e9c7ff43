"""A child process that dies with its parent, and the connection to it."""

from __future__ import annotations

import contextlib
import ctypes
import io
import logging
import os
import select
import signal
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, Pipe
from typing import Any, NoReturn

import torch

from codegen.process import accelerators

Main = Callable[[Connection], None]


class Died(Exception):
    """The message completes a sentence about the process, such as `was killed by SIGSEGV`."""

    def __init__(self, how: str, hung: bool = False) -> None:
        super().__init__(how)
        self.hung = hung


def die_with(parent: int) -> None:
    """Makes the kernel kill this process when its parent goes, however that happens."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG
    if os.getppid() != parent:
        os._exit(1)


def silence() -> None:
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(null, descriptor)
    sys.stdout = sys.stderr = open(os.devnull, "w")
    warnings.simplefilter("ignore")


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """torch logs a failed trace at length, and prints the partial graph."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)


def wait_for(pid: int) -> int:
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


class Child:
    """`wait` gives the exit code of the process, which may be another process's child."""

    def __init__(
        self, pid: int, connection: Connection, wait: Callable[[int], int] = wait_for
    ) -> None:
        self.pid, self.connection, self._wait = pid, connection, wait
        # `Connection.poll` takes longer than a small probe does.
        self._poller = select.poll()
        self._poller.register(connection, select.POLLIN)

    @classmethod
    def fork(cls, main: Main) -> Child:
        ours, theirs = Pipe()
        return cls(fork(main, theirs, ours), ours)

    def receive(self, timeout: float | None = None, since: float | None = None) -> Any:
        try:
            left = (timeout or 0) - (time.monotonic() - since if since else 0)
            if timeout is not None and (left <= 0 or not self._poller.poll(left * 1000)):
                self.stop()
                raise Died(f"did not finish within {timeout:g} s", hung=True)
            return self.connection.recv()
        except (EOFError, ConnectionError):
            code = self.stop(is_ending=True)
        if -code == signal.SIGPROF:
            raise Died("passed its limit of CPU time", True)
        if code < 0:
            raise Died(f"was killed by {signal.Signals(-code).name}")
        raise Died(f"ended its process with status {code}")

    def stop(self, is_ending: bool = False) -> int:
        """Ends the process, and returns its exit code."""
        if self.connection.closed:
            return 0
        self.connection.close()
        with contextlib.suppress(ProcessLookupError, ChildProcessError):
            if not is_ending:
                os.kill(self.pid, signal.SIGKILL)
            return self._wait(self.pid)
        return 0


def fork(main: Main, connection: Connection, unwanted: Connection) -> int:
    """Runs `main(connection)` in a child, which closes `unwanted`. Returns the child's pid."""
    parent = os.getpid()
    flush()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # about torch's idle threads
        pid = os.fork()
    if pid == 0:
        unwanted.close()
        _run_child(main, connection, parent)
    connection.close()
    return pid


def flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            stream.flush()


def _run_child(main: Main, connection: Connection, parent: int) -> NoReturn:
    try:
        die_with(parent)
        # The parent decides what Ctrl-C means.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        if "faulthandler" in sys.modules:
            sys.modules["faulthandler"].disable()
        # OpenMP's threads do not survive a fork, and waiting for them never ends.
        torch.set_num_threads(1)
        os.environ.update(accelerators.GENTLE_CHECK | os.environ)
        main(connection)
    finally:
        flush()
        os._exit(0)
