"""Child processes, for code that may crash, hang or change the state of torch."""

from __future__ import annotations

import contextlib
import contextvars
import ctypes
import os
import pickle
import select
import signal
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, NoReturn, TypeVar

from codegen.files.errors import FakegenError

T = TypeVar("T")
Item = TypeVar("Item")


#: In a child made by `start`: its own pid, and the connection to its parent.
_PARENT = contextvars.ContextVar[tuple[int, "Connection | None"]]("parent", default=(0, None))


class Died(Exception):
    """The message completes a sentence about the process, such as `was killed by SIGSEGV`."""

    def __init__(self, how: str, hung: bool = False) -> None:
        super().__init__(how)
        self.hung = hung


def can_fork() -> bool:
    """A child cannot use an accelerator that its parent has initialised."""
    torch = sys.modules.get("torch")
    backends = (getattr(torch, name, None) for name in ("cuda", "xpu"))
    return hasattr(os, "fork") and not any(b and b.is_initialized() for b in backends)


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


class Child:
    """A process, and the connection to it."""

    def __init__(self, pid: int, connection: Connection) -> None:
        self.pid, self.connection = pid, connection
        # `Connection.poll` takes longer than a small probe does.
        self._poller = select.poll()
        self._poller.register(connection, select.POLLIN)

    @classmethod
    def fork(cls, main: Callable[[Connection], None]) -> Child:
        ours, theirs = Pipe()
        parent = os.getpid()
        _flush()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # about torch's idle threads
            pid = os.fork()
        if pid == 0:
            ours.close()
            _run_child(main, theirs, parent)
        theirs.close()
        return cls(pid, ours)

    def receive(self, timeout: float | None = None, since: float | None = None) -> Any:
        try:
            left = (timeout or 0) - (time.monotonic() - since if since else 0)
            if timeout is not None and (left <= 0 or not self._poller.poll(left * 1000)):
                self.stop()
                raise Died(f"did not finish within {timeout:g} s", hung=True)
            return self.connection.recv()
        except (EOFError, ConnectionError):
            code = self.stop(is_ending=True)
        if code < 0:
            raise Died(f"was killed by {signal.Signals(-code).name}", -code == signal.SIGPROF)
        raise Died(f"ended its process with status {code}")

    def stop(self, is_ending: bool = False) -> int:
        """Ends the process, and returns its exit code."""
        if self.connection.closed:
            return 0
        self.connection.close()
        with contextlib.suppress(ProcessLookupError, ChildProcessError):
            if not is_ending:
                os.kill(self.pid, signal.SIGKILL)
            return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        return 0


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            stream.flush()


def _run_child(main: Callable[[Connection], None], connection: Connection, parent: int) -> NoReturn:
    try:
        die_with(parent)
        # The parent decides what Ctrl-C means.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        if "faulthandler" in sys.modules:
            sys.modules["faulthandler"].disable()
        if "torch" in sys.modules:
            # OpenMP's threads do not survive a fork, and waiting for them never ends.
            sys.modules["torch"].set_num_threads(1)
        main(connection)
    finally:
        _flush()
        os._exit(0)


def start(work: Callable[[], Iterable[Any]]) -> Child:
    """A child that sends each item of `work()`. Read them with `items_of`."""

    def main(connection: Connection) -> None:
        _PARENT.set((os.getpid(), connection))
        try:
            for item in work():
                connection.send(("item", item))
            connection.send(("done", None))
        except FakegenError as error:
            connection.send(("error", error))
        except Exception:
            connection.send(("error", RuntimeError(traceback.format_exc())))

    return Child.fork(main)


def is_child() -> bool:
    return _PARENT.get()[0] == os.getpid()


def tell_parent(item: object, is_news: bool = True) -> None:
    """Sends an item from deep inside `work`. One that is not news does not reset the timeout."""
    connection = _PARENT.get()[1]
    if connection is not None and is_child():
        connection.send_bytes(pickle.dumps(("item" if is_news else "aside", item)))


def items_of(child: Child, timeout: Callable[[], float | None] = lambda: None) -> Iterator[Any]:
    """Raises Died if the child does, or is silent for `timeout()` seconds."""
    try:
        since = time.monotonic()
        while (message := child.receive(timeout(), since))[0] != "done":
            if message[0] == "error":
                raise message[1]
            yield message[1]
            since = time.monotonic() if message[0] == "item" else since
    finally:
        child.stop()


def isolated(
    work: Callable[[], Iterable[T]], timeout: Callable[[], float | None] = lambda: None
) -> Iterator[T]:
    """The items of `work()`, made in a child process where one can be forked."""
    return items_of(start(work), timeout) if can_fork() else iter(work())


def in_parallel(function: Callable[[Item], T], items: Sequence[Item]) -> Iterator[T]:
    """`function` of each item, one per core at a time, in the order that they finish."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    if not can_fork():
        yield from map(function, items)
        return
    waiting, running = list(items)[::-1], dict[Any, Child]()
    try:
        while waiting or running:
            while waiting and len(running) < min(cores, 8):
                item = waiting.pop()
                child = start(lambda: [function(item)])
                running[child.connection] = child
            for ready in wait(list(running)):
                yield from items_of(running.pop(ready))
    finally:
        for child in running.values():
            child.stop()
