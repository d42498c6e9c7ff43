"""Hands a confined job's writes and connections to its template, through Linux's seccomp.

The template lets those in the scratch folder through. Any other is noted as an effect and then
feigned: a file that is opened for writing is a private copy, and a removal or a renaming only
reports success. So a kernel that writes a file still returns its results, in any language.
"""

import contextlib
import ctypes
import errno
import fcntl
import os
import select
import shutil
import socket
import stat
import struct
import tempfile
from typing import BinaryIO, NamedTuple

#: In the scratch folder. The template adds a line for each effect, and the job reads them.
EFFECTS = "effects"

#: The first Linux that lets a supervisor put a descriptor into the calling process.
_OLDEST_LINUX = (5, 9)
#: Bytes that a path can have, as PATH_MAX.
_LONGEST_PATH = 4096
#: A larger file is not copied for a kernel that opens it to read and write.
_LARGEST_COPY = 2**28
#: Writes below these keep nothing that a caller relies on, so they are feigned but are no effect.
_CACHE = os.path.realpath(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
_TRANSIENT = (f"{_CACHE}/", "/dev/shm/sem.", "/dev/shm/__KMP", "/proc/")


class _Call(NamedTuple):
    """A system call: its numbers, and for each path the arguments with its folder and its name."""

    x86_64: int | None
    aarch64: int | None
    paths: tuple[tuple[int | None, int | None], ...] = ()
    #: The argument that has the flags of `open`.
    flags: int | None = None


_PLAIN, _AT, _OPEN_FILE = ((None, 0),), ((0, 1),), ((0, None),)
_CALLS = {
    "open": _Call(2, None, _PLAIN, flags=1),
    "openat": _Call(257, 56, _AT, flags=2),
    "creat": _Call(85, None, _PLAIN),
    "truncate": _Call(76, 45, _PLAIN),
    "rename": _Call(82, None, ((None, 0), (None, 1))),
    "renameat": _Call(264, 38, ((0, 1), (2, 3))),
    "renameat2": _Call(316, 276, ((0, 1), (2, 3))),
    "link": _Call(86, None, ((None, 0), (None, 1))),
    "linkat": _Call(265, 37, ((0, 1), (2, 3))),
    "symlink": _Call(88, None, ((None, 1),)),
    "symlinkat": _Call(266, 36, ((1, 2),)),
    "unlink": _Call(87, None, _PLAIN),
    "unlinkat": _Call(263, 35, _AT),
    "mkdir": _Call(83, None, _PLAIN),
    "mkdirat": _Call(258, 34, _AT),
    "rmdir": _Call(84, None, _PLAIN),
    "mknod": _Call(133, None, _PLAIN),
    "mknodat": _Call(259, 33, _AT),
    "chmod": _Call(90, None, _PLAIN),
    "fchmod": _Call(91, 52, _OPEN_FILE),
    "fchmodat": _Call(268, 53, _AT),
    "fchmodat2": _Call(452, 452, _AT),
    "chown": _Call(92, None, _PLAIN),
    "fchown": _Call(93, 55, _OPEN_FILE),
    "lchown": _Call(94, None, _PLAIN),
    "fchownat": _Call(260, 54, _AT),
    "utime": _Call(132, None, _PLAIN),
    "utimes": _Call(235, None, _PLAIN),
    "futimesat": _Call(261, None, _AT),
    "utimensat": _Call(280, 88, _AT),
    "setxattr": _Call(188, 5, _PLAIN),
    "lsetxattr": _Call(189, 6, _PLAIN),
    "fsetxattr": _Call(190, 7, _OPEN_FILE),
    "setxattrat": _Call(463, 463, _AT),
    "removexattr": _Call(197, 14, _PLAIN),
    "lremovexattr": _Call(198, 15, _PLAIN),
    "fremovexattr": _Call(199, 16, _OPEN_FILE),
    "removexattrat": _Call(466, 466, _AT),
    "socket": _Call(41, 198),
    "connect": _Call(42, 203),
    "kill": _Call(62, 129),
}
#: These act on a link itself, and not on the file that it names.
_ON_LINKS = ("rename", "unlink", "symlink", "rmdir", "mkdir", "mknod")
#: `io_uring_setup` and `openat2` would go round the calls above. Callers fall back from ENOSYS.
_ABSENT = (425, 437)
#: By machine: its code in a filter, and the number of `seccomp` itself.
_MACHINES = {"x86_64": (0xC000003E, 317), "aarch64": (0xC00000B7, 277)}
_MACHINE = os.uname().machine
_NAMES = {getattr(call, _MACHINE, None): name for name, call in _CALLS.items()}
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

# From linux/filter.h and linux/seccomp.h.
_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _NOTIFY, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_NUMBER_AT, _MACHINE_AT, _ARGUMENTS_AT = 0, 4, 16
_SET_FILTER, _NEW_LISTENER, _CONTINUE = 1, 8, 1
_RECEIVE, _SEND, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40182103
_NOTIFICATION = struct.Struct("QIIiIQ6Q")
_CURRENT_FOLDER = -100  # AT_FDCWD


def install() -> int | None:
    """Filters this process and its children. Returns what a Supervisor reads, or None.

    It takes Linux 5.9, and no sandbox around this process that listens in the same way.
    """
    release = tuple(map(int, os.uname().release.replace("-", ".").split(".")[:2]))
    if _MACHINE not in _MACHINES or release < _OLDEST_LINUX:
        return None
    code, seccomp = _MACHINES[_MACHINE]
    absent = _step(_RETURN, _FAIL | errno.ENOSYS)
    steps = [_step(_LOAD, _MACHINE_AT), _step(_IF_EQUAL, code, 1, 0), absent]
    steps.append(_step(_LOAD, _NUMBER_AT))
    for missing in _ABSENT:
        steps += [_step(_IF_EQUAL, missing, 0, 1), absent]
    for number, name in _NAMES.items():
        flags, then = _CALLS[name].flags, [_step(_RETURN, _NOTIFY)]
        if flags is not None:  # a file that is only read does not wait for the template
            test = [_step(_LOAD, _ARGUMENTS_AT + 8 * flags), _step(_IF_ANY_BIT, _WRITING, 0, 1)]
            then = [*test, *then, _step(_RETURN, _ALLOW)]
        if number is not None:
            steps += [_step(_IF_EQUAL, number, 0, len(then)), *then]
    steps.append(_step(_RETURN, _ALLOW))
    program = ctypes.create_string_buffer(b"".join(steps))
    header = struct.pack("HP", len(steps), ctypes.addressof(program))
    descriptor: int = ctypes.CDLL(None).syscall(seccomp, _SET_FILTER, _NEW_LISTENER, header)
    return descriptor if descriptor >= 0 else None


def _step(operation: int, operand: int, if_true: int = 0, if_false: int = 0) -> bytes:
    """Packs one BPF instruction. A test skips `if_true` or `if_false` of those that follow."""
    return struct.pack("HBBI", operation, if_true, if_false, operand)


def private_copy(path: str, flags: int, scratch: str) -> BinaryIO:
    """Returns a nameless file in `scratch` that stands for `path`, as opened with `flags`."""
    copy = tempfile.TemporaryFile(dir=scratch, buffering=0)
    if flags & os.O_ACCMODE != os.O_WRONLY and not flags & os.O_TRUNC and os.path.isfile(path):
        if os.path.getsize(path) > _LARGEST_COPY:
            copy.close()
            return open(path, "rb", buffering=0)
        with open(path, "rb") as original:
            shutil.copyfileobj(original, copy)
        copy.seek(0)
    fcntl.fcntl(copy, fcntl.F_SETFL, flags & os.O_APPEND)
    return copy


class Supervisor:
    """Answers the filtered calls of one job, and of the processes that it starts."""

    def __init__(self, descriptor: int, scratch: str) -> None:
        self._descriptor, self._scratch = descriptor, os.path.join(os.path.realpath(scratch), "")

    def fileno(self) -> int:
        """Returns the descriptor that is readable when a call waits for an answer."""
        return self._descriptor

    def close(self) -> None:
        """Stops answering the job's system calls."""
        os.close(self._descriptor)

    def answer(self) -> bool:
        """Answers one call. Returns False once no process is left to make another."""
        poller = select.poll()
        poller.register(self, select.POLLIN)
        events = sum(event for _, event in poller.poll(0))
        if not events & select.POLLIN:
            if events:
                self.close()
            return not events
        buffer = bytearray(_NOTIFICATION.size)
        with contextlib.suppress(OSError):  # the caller was killed meanwhile
            fcntl.ioctl(self, _RECEIVE, buffer)
            ticket, pid, _, number, _, _, *arguments = _NOTIFICATION.unpack(buffer)
            try:
                result, error = self._result(ticket, pid, _NAMES[number], arguments), 0
            except OSError as failure:
                result, error = 0, failure.errno or errno.EACCES
            flags = _CONTINUE if result is None else 0
            fcntl.ioctl(self, _SEND, struct.pack("QqiI", ticket, result or 0, -error, flags))
        return True

    def _result(self, ticket: int, pid: int, name: str, arguments: list[int]) -> int | None:
        """Returns what the call returns, or None to let it happen.

        Raises OSError to make it fail.
        """
        if name in ("socket", "connect"):
            self._refuse_connection(pid, name, arguments)
            return None
        if name == "kill":
            return self._signal(pid, ctypes.c_int(arguments[0]).value, arguments[1])
        call, follows = _CALLS[name], not name.startswith(_ON_LINKS)
        paths = [_path(pid, arguments, folder, text, follows) for folder, text in call.paths]
        path = next((each for each in paths if not self._is_own(each)), None)
        if path is None or (name.startswith("mkdir") and os.path.lexists(path)):
            return None
        if call.flags is None and name != "creat":
            self._note(path, f"it changes {path}")
            return 0
        flags = arguments[call.flags] if call.flags else os.O_WRONLY | os.O_CREAT | os.O_TRUNC
        mode = os.stat(path).st_mode if os.path.exists(path) or not flags & os.O_CREAT else 0
        if stat.S_ISCHR(mode):  # /dev/null, or a GPU
            return None
        if not stat.S_ISDIR(mode):  # there, O_TMPFILE makes a nameless file anyway
            self._note(path, f"it writes to {path}")
        with private_copy(path, flags, self._scratch) as copy:
            request = struct.pack("QIIII", ticket, 0, copy.fileno(), 0, flags & os.O_CLOEXEC)
            return int(fcntl.ioctl(self, _ADD_DESCRIPTOR, bytearray(request)))

    def _refuse_connection(self, pid: int, name: str, arguments: list[int]) -> None:
        if name == "socket" and arguments[0] in (socket.AF_UNIX, socket.AF_NETLINK):
            return
        if name == "connect":
            # The address starts with two bytes for its family.
            path = _path(pid, [arguments[1] + 2], None, 0, follows=True)
            if self._is_own(path) or not os.path.exists(path):
                return
        self._note("", "it opens a network connection")
        raise PermissionError(errno.EACCES, "confined")

    def _signal(self, pid: int, target: int, number: int) -> int | None:
        """Lets a job signal its own process group. Any other signal is noted and feigned."""
        if not number or not target or (target > 0 and os.getpgid(target) == os.getpgid(pid)):
            return None
        self._note("", "it sends a signal to another process")
        return 0

    def _is_own(self, path: str) -> bool:
        return os.path.join(path, "").startswith(self._scratch)

    def _note(self, path: str, effect: str) -> None:
        if not (path.startswith(_TRANSIENT) or "/__pycache__" in path):
            with open(self._scratch + EFFECTS, "ab") as file:
                file.write(os.fsencode(effect) + b"\n")


def _path(
    pid: int, arguments: list[int], folder_at: int | None, text_at: int | None, follows: bool
) -> str:
    """Returns the real path that a call of process `pid` names."""
    text = b""
    if text_at is not None and arguments[text_at]:
        with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
            text = os.pread(memory.fileno(), _LONGEST_PATH, arguments[text_at]).partition(b"\0")[0]
    folder = _CURRENT_FOLDER if folder_at is None else ctypes.c_int(arguments[folder_at]).value
    start = f"/proc/{pid}/cwd" if folder == _CURRENT_FOLDER else f"/proc/{pid}/fd/{folder}"
    path = os.path.join(start, os.fsdecode(text))
    # Here these would name the template's own files.
    for own, theirs in (("/proc/self/", ""), ("/dev/fd/", "fd/")):
        if path.startswith(own):
            path = f"/proc/{pid}/{theirs}{path.removeprefix(own)}"
    if path in ("/dev/stdout", "/dev/stderr"):
        path = f"/proc/{pid}/fd/{1 if path == '/dev/stdout' else 2}"
    if follows:
        return os.path.realpath(path)
    parent, last = os.path.split(path.rstrip("/"))
    return os.path.normpath(os.path.join(os.path.realpath(parent), last))
