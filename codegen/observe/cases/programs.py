"""Runs `record`'s script or module in a new interpreter, as Python itself would.

Nothing here imports torch: the program may set its environment first. `startup/sitecustomize.py`
starts the watcher once the program has imported it.
"""

import contextlib
import importlib.util
import os
import runpy
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Collection, Iterator, Sequence
from multiprocessing.connection import Connection, Pipe
from types import ModuleType
from typing import Any, NamedTuple

from codegen.diagnostics.stacks import first_line
from codegen.evidence.capture import Stack
from codegen.files.errors import FakegenError
from codegen.files.resources import PACKAGE
from codegen.observe import stacks
from codegen.process import templates
from codegen.process.jobs import Origin

#: The variable that names the run's folder. A process that has it is watched.
FOLDER = "FAKEGEN_CALLS"
#: Ctrl-C arrives twice within this many seconds: from the terminal, and from the command.
_ECHO_SECONDS = 0.5

#: A function that leaves torch and cannot become an op: its name, the reason, and the stack.
Refusal = tuple[str, str, Stack]


class Program(NamedTuple):
    """The script or module that `record` runs, with its arguments."""

    script: str | None
    module: str | None
    args: tuple[str, ...]


class Ended(NamedTuple):
    """A message: the program's threads have ended. `failure` says how, if badly."""

    failure: str
    refusals: Sequence[Refusal] = ()


class Waiting(NamedTuple):
    """A message: the program waits for an answer, while these ops, or all, exist at `origin`."""

    origin: Origin
    names: Collection[str] | None


@contextlib.contextmanager
def started(
    program: Program, folder: str
) -> Iterator[tuple["subprocess.Popen[bytes]", Connection]]:
    """Starts the program. Yields its process, and the connection on which its messages come."""
    ours, theirs = Pipe()
    hook = str(PACKAGE / "observe" / "capture" / "startup")
    path = os.pathsep.join(filter(None, [hook, os.environ.get("PYTHONPATH")]))
    code = (
        f"import sys; sys.path[:] = [*filter(None, sys.path), {str(PACKAGE.parent)!r}]; "
        f"import {__name__} as m; m.main({theirs.fileno()}, {os.getpid()})"
    )
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-c", code],
            pass_fds=[theirs.fileno()],
            env={**os.environ, FOLDER: folder, "PYTHONPATH": path},
        )
    try:
        with ours:
            ours.send(program)
            yield process, ours
    finally:
        process.kill()
        process.wait()


# In the program's process

_command: dict[int, Connection] = {}
_at_end: list[tuple[Callable[[], Sequence[Refusal]], Callable[[], None]]] = []


def command() -> Connection | None:
    """Returns the connection to `record`, in the program's own process and not in its forks."""
    return _command.get(os.getpid())


def ask(message: Waiting) -> None:
    """Sends `message` to `record` and waits for the answer, with Ctrl-C held back."""
    connection = _command[os.getpid()]
    interrupts = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        connection.send(message)
        connection.recv()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, interrupts)


def at_end(stop_watching: Callable[[], Sequence[Refusal]], hand_over: Callable[[], None]) -> None:
    """Registers two steps for when the program's threads have ended."""
    _at_end.append((stop_watching, hand_over))


def main(descriptor: int, parent: int) -> None:
    """Runs the program that `record` sends, and reports how it ended.

    It then returns, so that Python exits as usual. Exit handlers run last, because kernels may need
    the files that those remove.
    """
    templates.die_with(parent)
    sys.path.pop()
    os.set_inheritable(descriptor, False)
    connection = _command[os.getpid()] = Connection(descriptor)
    try:
        failure = _run(connection.recv())
    except FakegenError as error:
        return connection.send(error)
    if command() is None:  # the program forked, and this is its child
        sys.exit(bool(failure))
    connection.send(Ended(failure, [refusal for stop, _ in _at_end for refusal in stop()]))
    for _, hand_over in _at_end:
        hand_over()
    signal.signal(signal.SIGINT, signal.default_int_handler)


def _run(program: Program) -> str:
    """Runs the program as `__main__`, and keeps its globals. Returns how it failed, if it did."""
    if program.module:
        sys.path.insert(0, os.getcwd())
        if importlib.util.find_spec(program.module.partition(".")[0]) is None:
            raise FakegenError(f"there is no module {program.module}")
    last = 0.0

    def interrupt(*_: Any) -> None:
        nonlocal last
        is_new, last = time.monotonic() - last > _ECHO_SECONDS, time.monotonic()
        if is_new:
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    failure = _failure_of(lambda: stacks.run_users_code(_start, program))
    # This is Python's own first step at exit: it ends executors, and then joins the threads.
    failure_of_threads = _failure_of(vars(threading)["_shutdown"])
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    return failure or failure_of_threads


def _failure_of(step: Callable[[], object]) -> str:
    try:
        step()
    except KeyboardInterrupt:
        return "the program was interrupted"
    except SystemExit as stop:
        status = "with status " if isinstance(stop.code, int) else "with: "
        return f"the program exited {status}{stop.code}" if stop.code else ""
    except Exception as error:
        entry = error.__traceback__
        while entry and stacks.is_machinery(entry.tb_frame.f_code.co_filename):
            entry = entry.tb_next
        traceback.print_exception(type(error), error, entry)
        if "torch" not in sys.modules:
            return f"the program raised {first_line(error)}"
        from codegen.process.accelerators import explained

        return f"the program raised {explained(error)}"
    return ""


def _start(program: Program) -> None:
    main = sys.modules["__main__"] = ModuleType("__main__")
    script, sys.argv = program.script, [program.script or "-m", *program.args]
    if program.module:
        # `run_module` would clear the globals afterwards, and with them a Library's ops.
        vars(runpy)["_run_module_as_main"](program.module)
    elif script and os.path.isdir(script):
        sys.path.insert(0, script)
        vars(runpy)["_run_module_as_main"]("__main__", alter_argv=False)
    elif script:
        main.__file__ = os.path.abspath(script)
        sys.path.insert(0, os.path.dirname(os.path.realpath(script)))
        with open(script, "rb") as file:
            code = compile(file.read(), main.__file__, "exec", dont_inherit=True)
        exec(code, vars(main))
