"""A template: a fork server. It loads code once, and then only forks a job on each request.

It listens on a socket in a private folder, so any process that is given its Origin can start a
job. It ends when its owner does, however that happens, and takes its jobs with it.
"""

import contextlib
import ctypes
import functools
import gc
import os
import pickle
import selectors
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, Pipe, wait
from multiprocessing.queues import Queue, SimpleQueue
from typing import Any

import psutil

from codegen.files.resources import PACKAGE
from codegen.process import confinement, jobs, output, seccomp
from codegen.process.jobs import Died, Origin

#: Where torch is imported from. A case's folder is added later, and may hide a standard module.
_PATH = [*map(os.path.abspath, sys.path), str(PACKAGE.parent)]
#: A socket's path has room for about 100 bytes.
_LONGEST_FOLDER = 60
#: Seconds for a fork to run a backward pass over one number.
_TRIAL_SECONDS = 30.0


@contextlib.contextmanager
def run_folder() -> Iterator[str]:
    """Makes a private folder for one command's sockets and files, and removes it afterwards."""
    parent = None if len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_FOLDER else "/tmp"
    folder = tempfile.mkdtemp(prefix="fakegen-", dir=parent)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def forked(
    folder: str, setup: Callable[[], Any], timeout: float = jobs.START_SECONDS
) -> Iterator[Origin]:
    """Forks this process as a template, whose jobs are given the result of `setup()`.

    Raises what `setup` raises, or Died.
    """
    from codegen.process import accelerators

    address, listener = _listening(folder)
    lifeline, theirs = Pipe()
    has_driver = accelerators.is_in_use()

    def main() -> None:
        state = []

        def start() -> tuple[str, bool]:
            state.append(setup())
            is_gpu = has_driver or accelerators.is_in_use()
            if not is_gpu:  # a driver's pinned memory is shared too
                confinement.unshare_memory()
            return (
                "it has used a GPU" if is_gpu else _queue_defect() or _autograd_defect()
            ), _has_threads()

        lifeline.close()
        theirs.send(jobs.result_of(start))
        if state:
            _Server(listener, theirs, state[0]).serve()

    pid = _fork(main)
    listener.close()
    theirs.close()
    try:
        if not lifeline.poll(timeout):
            raise Died(f"did not finish within {timeout:g} s", hung=True)
        defect, has_threads = jobs.unwrapped(lifeline.recv())
    except EOFError:
        raise Died(jobs.ending(_wait_for(pid))) from None
    except BaseException:
        os.kill(pid, signal.SIGKILL)
        _wait_for(pid)
        raise
    try:
        yield Origin(address, None, defect, has_threads or _has_threads())
    finally:
        _cut(lifeline)
        _wait_for(pid)


@contextlib.contextmanager
def blank(folder: str, prepare: str) -> Iterator[Origin]:
    """Starts a template in a new interpreter, which removes `folder` when it ends.

    It calls the function named `prepare` when its first job is asked for, so an unused one is
    cheap.
    """
    address, listener = _listening(folder)
    lifeline, theirs = Pipe()
    descriptors = (listener.fileno(), theirs.fileno())
    call = f"m.serve_blank(*{(*descriptors, folder, prepare)!r})"
    code = f"import sys; sys.path[:] = {_PATH!r}; import {__name__} as m; {call}"
    with listener, theirs:
        process = subprocess.Popen(
            [sys.executable, "-c", code],
            pass_fds=descriptors,
            stdin=subprocess.DEVNULL,
            stdout=2,
            start_new_session=True,  # so that Ctrl-C passes it by
        )
    try:
        yield Origin(address)
    finally:
        _cut(lifeline)
        try:
            process.wait(jobs.STALL_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def serve_blank(listening: int, owner: int, folder: str, prepare: str) -> None:
    """Runs a blank template until its owner ends. The first two arguments are descriptors."""
    import pkgutil

    listener, lifeline = socket.socket(fileno=listening), Connection(owner)
    try:
        if lifeline not in wait([listener, lifeline]):
            pkgutil.resolve_name(prepare)()
            _Server(listener, lifeline, None).serve()
    finally:
        # The owner may have been killed, and the folder holds its program's inputs.
        shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


def die_with(parent: int) -> None:
    """Makes the system kill this process when its parent goes. With 0, takes that back."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(1, signal.SIGKILL if parent else 0)  # PR_SET_PDEATHSIG
    if parent and os.getppid() != parent:
        os._exit(1)


class _Server:
    """The loop of a template."""

    def __init__(self, listener: socket.socket, lifeline: Connection, state: Any) -> None:
        self._listener, self._lifeline, self._state = listener, lifeline, state
        self._selector = selectors.PollSelector()
        #: By pid: the job's control connection, and its end of the connection that it talks on.
        self._jobs: dict[int, tuple[Connection, socket.socket]] = {}
        self._wakeup = socket.socketpair()

    def serve(self) -> None:
        die_with(0)  # from here on the lifeline tells, and there is time to kill the jobs
        self._wakeup[1].setblocking(False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._wakeup[1].fileno())
        self._watch(self._listener, self._start_job)
        self._watch(self._wakeup[0], self._reap)
        self._watch(self._lifeline, None)
        try:
            while True:
                # One at a time, because a handler may close another's descriptor.
                key, _ = self._selector.select()[0]
                if key.data is None:
                    return
                # It goes to the back of the queue, so that a busy job cannot starve the rest.
                self._selector.unregister(key.fileobj)
                if key.data():
                    self._watch(key.fileobj, key.data)
        finally:
            for pid in self._jobs:
                _kill_group(pid)
                _wait_for(pid)

    def _watch(self, source: Any, handler: Callable[[], bool] | None) -> None:
        """Calls `handler` whenever `source` is readable, until it returns False."""
        self._selector.register(source, selectors.EVENT_READ, handler)

    def _start_job(self) -> bool:
        client, _ = self._listener.accept()
        with client:
            request, descriptors, _, _ = socket.recv_fds(client, 4096, 1)
            if not descriptors:
                return True
            control = Connection(client.detach())
        talk, scratch = socket.socket(fileno=descriptors[0]), os.fsdecode(request[1:])
        ours, theirs = socket.socketpair()
        pid = _fork(functools.partial(self._run_job, talk, control, scratch, theirs))
        theirs.close()
        self._jobs[pid] = (control, talk)
        self._watch(control, functools.partial(self._end_job, pid, control))
        self._watch(ours, functools.partial(self._supervise, ours, scratch))
        with contextlib.suppress(OSError):
            control.send(pid)
        return True

    def _run_job(
        self, talk: socket.socket, control: Connection, scratch: str, template: socket.socket
    ) -> None:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.setpgid(0, 0)
        sources: list[Any] = [key.fileobj for key in self._selector.get_map().values()]
        sources += [self._listener, self._wakeup[1], control, *(t for _, t in self._jobs.values())]
        for source in sources:
            source.close()
        talk.set_inheritable(False)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        with template:
            if scratch:
                confinement.enter(scratch, talk.fileno(), template)
        jobs.main(Connection(talk.detach()), self._state)

    def _supervise(self, job: socket.socket, scratch: str) -> bool:
        """Takes over the system calls that a confined job hands to its template."""
        with job:
            for descriptor in socket.recv_fds(job, 1, 1)[1]:
                supervisor = seccomp.Supervisor(descriptor, scratch)
                self._watch(supervisor, supervisor.answer)
        return False

    def _end_job(self, pid: int, control: Connection) -> bool:
        if pid in self._jobs:
            _kill_group(pid)
        control.close()
        return False

    def _reap(self) -> bool:
        self._wakeup[0].recv(4096)
        for pid in list(self._jobs):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                control, talk = self._jobs.pop(pid)
                with contextlib.suppress(OSError):
                    os.killpg(pid, signal.SIGKILL)
                with contextlib.suppress(OSError):
                    control.send(os.waitstatus_to_exitcode(status))
                # A process that the job has forked may still hold its end open.
                with contextlib.suppress(OSError), talk:
                    talk.shutdown(socket.SHUT_RDWR)
        return True


def _listening(folder: str) -> tuple[str, socket.socket]:
    address, listener = os.path.join(folder, os.urandom(6).hex()), socket.socket(socket.AF_UNIX)
    listener.bind(address)
    listener.listen()
    return address, listener


def _cut(lifeline: Connection) -> None:
    """Tells a template to end. Closing would not do: later forks hold the connection too."""
    with lifeline, contextlib.suppress(OSError):
        lifeline.send_bytes(pickle.dumps(None))


def _kill_group(pid: int) -> None:
    for kill in (os.killpg, os.kill):  # a job that has only just started has no group yet
        with contextlib.suppress(OSError):
            kill(pid, signal.SIGKILL)


def _wait_for(pid: int) -> int:
    with contextlib.suppress(ChildProcessError):  # the user's program may reap its children
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return 0


def _fork(main: Callable[[], None]) -> int:
    """Runs `main` in a child that dies with this process. Returns the child's pid."""
    parent = os.getpid()
    output.flush()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # about threads
        pid = os.fork()
    if pid:
        return pid
    status = 1
    try:
        die_with(parent)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the command decides what Ctrl-C means
        if "faulthandler" in sys.modules:
            sys.modules["faulthandler"].disable()
        main()
        status = 0
    finally:
        output.flush()
        os._exit(status)


def _has_threads() -> bool:
    """Returns whether this process has other threads.

    Ask after a fork: a library that knows of forks, as OpenBLAS does, has then stopped its own.
    """
    return psutil.Process().num_threads() > 1


def _queue_defect() -> str:
    """Looks for a queue between processes, as a process pool has. All forks would share its pipe."""
    kinds = {type(value) for value in gc.get_objects()}
    is_held = any(issubclass(kind, (Queue, SimpleQueue)) for kind in kinds)
    return "it has a process pool or a queue" if is_held else ""


def _autograd_defect() -> str:
    """Tries a backward pass in a fork. A CUDA build of torch refuses that once one has run here."""

    def backward() -> None:
        import torch

        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_REAL, _TRIAL_SECONDS)
        with torch.inference_mode(False), torch.enable_grad():
            torch.autograd.backward(torch.ones((), device="cpu", requires_grad=True) * 2)

    return "it has run a backward pass" if _wait_for(_fork(backward)) else ""
