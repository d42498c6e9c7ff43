"""Passes captures from watched processes to the command, as files in the run's folder.

A process writes one after each new call, because it may crash or be killed at any time.
"""

import atexit
import contextlib
import os
import pickle
import sys
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

from codegen.evidence.capture import Capture
from codegen.files import disk
from codegen.files.hashing import digest
from codegen.observe import private, startup
from codegen.observe.capture import registered
from codegen.observe.capture.watcher import Watcher
from codegen.observe.cases import programs
from codegen.observe.simulated import device
from codegen.process import templates
from codegen.process.jobs import Origin


class Outbox:
    """Writes this process's captures for `evidence.capture_files.collect`."""

    def __init__(self, folder: str, is_main: bool = True) -> None:
        self._folder, self._main = folder, os.getpid() if is_main else None
        self._order: dict[str, int] = {}

    def put(self, capture: Capture) -> None:
        """Writes a capture's file, replacing this process's earlier one for the op."""
        is_main = os.getpid() == self._main
        rank = self._order.setdefault(capture.name, len(self._order)) if is_main else None
        path = Path(self._folder, f"{digest(capture.name)[:16]}-{os.getpid()}.capture")
        if os.path.isdir(self._folder):  # a child may outlive the command
            disk.write_atomically(path, pickle.dumps((rank, registered.described(capture))))

    def put_all(self, captures: Iterable[Capture]) -> None:
        """Writes each capture's file."""
        for capture in captures:
            self.put(capture)


@contextlib.contextmanager
def snapshot(folder: str) -> Iterator[Origin]:
    """Forks a template that has all that this process has defined and set so far."""
    with templates.forked(folder, _leave_the_program) as origin:
        yield origin


def _leave_the_program() -> None:
    os.environ.pop(programs.FOLDER, None)
    # The program's threads were shut down as at exit, and a kernel may want to start others.
    for module, flag in (
        ("threading", "_SHUTTING_DOWN"),
        ("concurrent.futures.thread", "_shutdown"),
        ("concurrent.futures.process", "_global_shutdown"),
    ):
        if module in sys.modules:
            setattr(sys.modules[module], flag, False)
    startup.prepare()


def watch() -> None:
    """Watches a recorded program, or a child of it, from the moment that it has imported torch."""
    folder, command = os.environ[programs.FOLDER], programs.command()
    device.prepare()
    outbox, stack = Outbox(folder, is_main=command is not None), contextlib.ExitStack()
    watcher, lock = Watcher(folder, outbox.put), threading.RLock()
    stack.enter_context(watcher.watching())
    atexit.register(stack.close)

    def hand_over(names: set[str] | None = None) -> None:
        """Gives the command the captures of these ops, or of all, and waits while it works."""
        with lock, watcher.paused():
            if not programs.command():
                return
            captures = watcher.take(names)
            outbox.put_all(captures.values())
            if captures or names is None:
                with snapshot(folder) as origin:
                    programs.ask(programs.Waiting(origin, names))

    def finish() -> list[programs.Refusal]:
        stack.close()
        return watcher.refusals

    if command:
        # An op that a test defines for itself must be probed while it still exists.
        stack.enter_context(private.before_undefining(hand_over))
        programs.at_end(finish, hand_over)
