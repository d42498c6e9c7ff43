"""Keeps a job that makes up calls from changing anything outside a scratch folder.

seccomp shows and feigns what it tries, and Landlock denies whatever write gets past that. Neither
covers what was open before, so such files and mappings are replaced by private copies.
"""

import contextlib
import ctypes
import fcntl
import gc
import io
import mmap
import os
import re
import socket
import stat
import struct
import sys
import tempfile
from collections.abc import Collection

from codegen.process import output, seccomp

#: Each names a compiler's cache.
_CACHES = (
    *("TRITON_CACHE_DIR", "NUMBA_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"),
    *("CUDA_CACHE_PATH", "CUPY_CACHE_DIR", "PYTORCH_KERNEL_CACHE_PATH"),
)

_CHANNEL = "a pipe or a socket"

# From linux/landlock.h, linux/prctl.h and linux/mman.h.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_WRITE_FILE, _REMOVE_OR_MAKE, _REFER, _TRUNCATE, _TCP = 0x2, 0x1FF0, 0x2000, 0x4000, 0x3
_NO_NEW_PRIVILEGES, _MAP_FIXED = 38, 0x10


class Confinement:
    """The state of a confined job."""

    def __init__(self, scratch: str, is_enforced: bool, copies: dict[int, str]) -> None:
        self.is_enforced, self._scratch, self._copies = is_enforced, scratch, copies
        flags = os.O_RDWR | os.O_CREAT | os.O_APPEND
        self._effects = os.open(os.path.join(scratch, seccomp.EFFECTS), flags)
        self._buffers: list[io.IOBase] = []

    def watch_open_files(self) -> None:
        """Starts to watch for writes to the files that are open now.

        Call it after importing the user's code, which may keep a file open and write to it later.
        """
        for descriptor in _descriptors():
            name = os.readlink(f"/proc/self/fd/{descriptor}")
            if name.startswith(os.path.realpath(self._scratch)) and name.endswith("(deleted)"):
                self._copies.setdefault(descriptor, "a file that it keeps open")
        # A write to a log stays in Python's buffer. Looking for those is slow, so only if needed.
        if set(self._copies.values()) - {_CHANNEL}:
            files = (
                f for f in gc.get_objects() if type(f) in (io.TextIOWrapper, io.BufferedWriter)
            )
            self._buffers = [f for f in files if _descriptor_of(f) in self._copies]
        self.effect()

    def effect(self) -> str:
        """Returns what the job has tried to change since this was last called, if anything."""
        found = ""
        for file in self._buffers:
            with contextlib.suppress(OSError, ValueError):
                file.flush()
        for descriptor, name in self._copies.items():
            with contextlib.suppress(OSError):  # the kernel has closed it
                status = os.fstat(descriptor)
                if status.st_mtime_ns and not status.st_nlink and stat.S_ISREG(status.st_mode):
                    found = f"it writes to {name}"
                    os.utime(descriptor, (0, 0))
        if noted := os.pread(self._effects, 4096, 0):
            os.ftruncate(self._effects, 0)
            found = os.fsdecode(noted.partition(b"\n")[0])
        return found


#: In a confined job, its Confinement.
current: Confinement | None = None


def enter(scratch: str, kept: int, template: socket.socket) -> None:
    """Confines this process for good. `kept` is the one descriptor that it may still write to."""
    global current
    output.silence()
    sys.dont_write_bytecode = True
    tempfile.tempdir = os.environ["TMPDIR"] = scratch
    os.environ.update({name: os.path.join(scratch, name.lower()) for name in _CACHES})
    if sys.platform != "linux":
        current = Confinement(scratch, False, {})
        return
    copies = _replace_open_files(scratch, (kept, template.fileno()))
    unshare_memory()
    ctypes.CDLL(None).prctl(_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    _landlock(scratch)
    listener = seccomp.install()
    if listener is not None:
        socket.send_fds(template, [b"+"], [listener])
        os.close(listener)
    current = Confinement(scratch, listener is not None, copies)


def _descriptors() -> list[int]:
    names = os.listdir("/proc/self/fd") if sys.platform == "linux" else ()
    return [int(name) for name in names if os.path.lexists(f"/proc/self/fd/{name}")]


def _descriptor_of(file: io.IOBase) -> int | None:
    with contextlib.suppress(OSError, ValueError):
        return file.fileno()
    return None


def _replace_open_files(scratch: str, kept: Collection[int]) -> dict[int, str]:
    """Replaces open files by private copies. Returns the names of the writable, by descriptor."""
    replaced = {}
    for descriptor in (each for each in _descriptors() if each not in kept):
        link, mode = f"/proc/self/fd/{descriptor}", os.fstat(descriptor).st_mode
        flags, name = fcntl.fcntl(descriptor, fcntl.F_GETFL), os.readlink(link)
        is_file, is_writable = stat.S_ISREG(mode), flags & os.O_ACCMODE != os.O_RDONLY
        if flags & os.O_PATH or not (is_file or stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)):
            continue
        with contextlib.suppress(OSError):
            # Even a file that is only read shares its position with the program's.
            position = os.lseek(descriptor, 0, os.SEEK_CUR) if is_file else 0
            is_copied = is_writable or not is_file
            with (
                seccomp.private_copy(link, flags, scratch) if is_copied else open(link, "rb")
            ) as new:
                os.dup2(new.fileno(), descriptor, inheritable=False)
            os.lseek(descriptor, position, os.SEEK_SET)
            if is_writable:
                replaced[descriptor] = name if is_file else _CHANNEL
    return replaced


def unshare_memory() -> None:
    """Makes shared memory this process's own: NumPy's `memmap`, and tensors after `share_memory_()`."""
    if sys.platform != "linux":
        return
    libc, rights = ctypes.CDLL(None), mmap.PROT_READ | mmap.PROT_WRITE
    libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
    with open("/proc/self/maps", "rb") as file:
        shared = re.findall(rb"(?m)^(\w+)-(\w+) rw.s (\w+) \S+ \d+ +(/.*)$", file.read())
    for *numbers, path in shared:
        start, end, offset = (int(number, 16) for number in numbers)
        how = mmap.MAP_PRIVATE | _MAP_FIXED
        if os.path.isfile(path):
            with open(path, "rb") as file:
                libc.mmap(start, end - start, rights, how, file.fileno(), offset)
        elif path.startswith((b"/dev/shm/", b"/dev/zero")):  # its file has no name any more
            content = ctypes.string_at(start, end - start)
            libc.mmap(start, end - start, rights, how | mmap.MAP_ANONYMOUS, -1, 0)
            ctypes.memmove(start, content, end - start)


def _landlock(scratch: str) -> None:
    """Denies writes outside `scratch` and /dev, and TCP, as far as this Linux can."""
    call = ctypes.CDLL(None).syscall
    version = call(_CREATE_RULESET, None, 0, 1)
    if version < 1:
        return
    rights = _WRITE_FILE | _REMOVE_OR_MAKE | _REFER * (version >= 2) | _TRUNCATE * (version >= 3)
    handled = struct.pack("QQ", rights, _TCP) if version >= 4 else struct.pack("Q", rights)
    ruleset = call(_CREATE_RULESET, handled, ctypes.c_size_t(len(handled)), 0)
    for path, allowed in ((scratch, rights), ("/dev", _WRITE_FILE)):
        folder = os.open(path, os.O_PATH)
        call(_ADD_RULE, ruleset, 1, struct.pack("=Qi", allowed, folder), 0)
        os.close(folder)
    call(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
