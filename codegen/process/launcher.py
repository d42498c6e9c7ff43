"""Children for a process that cannot fork.

One new interpreter imports torch and nothing of the user's, and forks each of them. A child then
costs the import of the user's module, and not that of torch.
"""

import functools
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from multiprocessing.reduction import recv_handle, send_handle
from typing import NamedTuple

from codegen.files.resources import PACKAGE
from codegen.process import accelerators, processes
from codegen.process.processes import Child, Died, Main

#: Where torch was imported from. A case's folder is added later, and may hide a standard module.
_PATH = [*map(os.path.abspath, sys.path), str(PACKAGE.parent)]
#: What the interpreter does once, so that no child has to. Each must pickle.
PREPARATIONS: list[Callable[[], None]] = []


class _Request(NamedTuple):
    """`main` stays pickled until the child has the paths to import it from."""

    main: bytes
    folder: str
    environment: dict[str, str]
    path: list[str]


class _Launcher:
    def __init__(self) -> None:
        self.connection, theirs = Pipe()
        code = f"import sys; sys.path[:] = {_PATH!r}; import {__name__} as m; m.serve()"
        self.process = subprocess.Popen(
            [sys.executable, "-c", code, str(theirs.fileno()), str(os.getpid())],
            pass_fds=[theirs.fileno()],
        )
        theirs.close()
        self.connection.send(PREPARATIONS)

    def start(self, main: Main) -> Child:
        ours, theirs = Pipe()
        self.connection.send(_Request(pickle.dumps(main), os.getcwd(), {**os.environ}, sys.path))
        send_handle(self.connection, theirs.fileno(), self.process.pid)
        theirs.close()
        return Child(self.connection.recv(), ours, self.wait)

    def wait(self, pid: int) -> int:
        try:
            self.connection.send(pid)
            return int(self.connection.recv())
        except (EOFError, OSError):  # its children went with it
            return -signal.SIGKILL


#: By the pid of its owner, because a fork must not share it.
_LAUNCHERS: dict[int, _Launcher] = {}


def launch(main: Main) -> Child:
    """A child that runs `main`, which must pickle."""
    launcher = _LAUNCHERS.get(os.getpid())
    if launcher is None or launcher.process.poll() is not None:
        launcher = _LAUNCHERS[os.getpid()] = _Launcher()
    processes.flush()
    try:
        return launcher.start(main)
    except BaseException as error:
        # An answer may still be on its way, and would be taken for that of the next request.
        launcher.process.kill()
        launcher.process.wait()
        if isinstance(error, (EOFError, ConnectionError)):
            raise Died("could not be started in a new interpreter") from None
        raise


def serve() -> None:
    connection = Connection(int(sys.argv[1]))
    processes.die_with(int(sys.argv[2]))
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for prepare in connection.recv():
        prepare()
    while True:
        try:
            request = connection.recv()
        except EOFError:
            os._exit(0)
        if isinstance(request, _Request):
            theirs = Connection(recv_handle(connection))
            connection.send(processes.fork(functools.partial(_run, request), theirs, connection))
        else:
            connection.send(processes.wait_for(request))


def _run(request: _Request, connection: Connection) -> None:
    os.chdir(request.folder)
    os.environ.clear()
    os.environ.update(accelerators.GENTLE_CHECK | request.environment)
    sys.path[:] = request.path
    pickle.loads(request.main)(connection)
