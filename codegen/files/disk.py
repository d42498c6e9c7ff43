"""Atomic writes, and a lock on a folder."""

import contextlib
import os
import re
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from codegen.files.errors import GenerationError

_PARTIAL = re.compile(r"\.fakegen-[0-9a-f]{16}\.partial")
#: To generate 20,000 ops with formatting holds the lock for some minutes.
LOCK_SECONDS = 1800.0
#: The folders that a thread of a process has locked, and may lock again.
_HELD: set[tuple[int, int, str]] = set()


def read_if_present(path: Path) -> bytes | None:
    """Returns a file's content, or None if there is no such file."""
    try:
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None


def write_atomically(path: Path, content: bytes, durable: bool = False) -> None:
    """Replace `path`, so that a reader or a crash sees the old content or the new.

    `durable` extends that to a power cut, for a file that cannot be generated again.
    """
    partial = path.with_name(f".fakegen-{os.urandom(8).hex()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        with contextlib.suppress(FileNotFoundError):
            partial.chmod(path.stat().st_mode & 0o777)
        partial.replace(path)
    except OSError as error:
        raise GenerationError(f"cannot write {path}: {error.strerror}") from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def write_users_file(path: Path, content: bytes) -> None:
    """Write a file that the user named: through a link, and to a device or a pipe as it is."""
    if path.exists() and not path.is_file() and not path.is_dir():
        path.write_bytes(content)
    else:
        write_atomically(path.resolve() if path.is_symlink() else path, content, durable=True)


def check_writable(path: Path, is_folder: bool = False) -> None:
    """Raises GenerationError if `path` could not be written. Call it before long work.

    It finds a file in a folder's place, the reverse, and a folder without write permission.
    """
    if not is_folder and os.path.isdir(path):
        raise GenerationError(f"cannot write {path}: it is a folder")
    for folder in (path, *path.parents) if is_folder else path.parents:
        if os.path.exists(folder) and not os.path.isdir(folder):
            raise GenerationError(f"cannot write {path}: {folder} is not a folder")
    # A file is replaced, so it is its folder that must be writable.
    real = Path(os.path.realpath(path))
    folders = (real, *real.parents) if is_folder else real.parents
    nearest = next(folder for folder in folders if os.path.isdir(folder))
    is_special = os.path.exists(path) and not os.path.isfile(path) and not is_folder
    if not is_special and not os.access(nearest, os.W_OK | os.X_OK):
        raise GenerationError(f"cannot write {path}: no permission to write in {nearest}")


def partials(folder: Path) -> list[Path]:
    """The files in `folder` that are being written, or were when a run was killed."""
    try:
        return [folder / name for name in os.listdir(folder) if _PARTIAL.fullmatch(name)]
    except OSError:
        return []


def remove_partials(folder: Path) -> None:
    """Remove what killed runs left in `folder`. The caller holds the lock."""
    for path in partials(folder):
        with contextlib.suppress(OSError):
            path.unlink()


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make `folder`, and keep other runs out of it. The lock dies with the process."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise GenerationError(f"cannot make the folder {folder}: {error.strerror}") from error
    key = (os.getpid(), threading.get_ident(), os.path.realpath(folder))
    if sys.platform == "win32" or key in _HELD:
        yield
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        _lock(descriptor, folder)
        _HELD.add(key)
        yield
    finally:
        _HELD.discard(key)
        os.close(descriptor)


def _lock(descriptor: int, folder: Path) -> None:
    import fcntl

    deadline = time.monotonic() + LOCK_SECONDS
    while time.monotonic() < deadline:
        try:
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.005)
        except OSError:  # some network file systems have no locks; each write is still atomic there
            return
    raise GenerationError(f"another process has held {folder} locked for {LOCK_SECONDS:g} s")
