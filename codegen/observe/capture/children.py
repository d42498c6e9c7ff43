"""Calls that a recorded program's child processes make. Each leaves its captures in a folder."""

import atexit
import contextlib
import importlib
import os
import pickle
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from unittest import mock

from codegen.evidence.capture import MAX_CALLS, Capture
from codegen.files import disk
from codegen.files.hashing import digest
from codegen.observe import private
from codegen.observe.capture import modules
from codegen.observe.capture.watcher import Watcher
from codegen.observe.simulated import device
from codegen.process import launcher

_FOLDER = "FAKEGEN_CALLS"


@contextlib.contextmanager
def inheriting() -> Iterator[Path]:
    """Children that are started meanwhile leave their calls in this folder."""
    path = [str(Path(__file__).with_name("startup")), *filter(None, [os.environ.get("PYTHONPATH")])]
    with tempfile.TemporaryDirectory(prefix="fakegen-") as folder:
        with mock.patch.dict(os.environ, {_FOLDER: folder, "PYTHONPATH": os.pathsep.join(path)}):
            yield Path(folder)


def watch() -> None:
    if _FOLDER in os.environ and not any(launcher.__name__ in word for word in sys.orig_argv):
        device.prepare()
        stack = contextlib.ExitStack()
        stack.enter_context(Watcher(leave).watching())
        atexit.register(stack.close)


def leave(capture: Capture) -> None:
    """After each new call, because a child may be killed at any time."""
    home = (modules.defining(capture), sys.path)
    try:
        content = pickle.dumps((capture, home))
    except (TypeError, RuntimeError, pickle.PicklingError):
        content = pickle.dumps((capture.portable(), home))
    if os.path.isdir(folder := os.environ.get(_FOLDER, "")):
        disk.write_atomically(Path(folder, f"{digest(capture.name)}-{os.getpid()}"), content)


def joined(own: dict[str, Capture], folder: Path) -> dict[str, Capture]:
    """`own` with the children's calls. An op that only they have defined is imported, if it can be."""
    left = [pickle.loads(path.read_bytes()) for path in folder.glob("[!.]*")]
    for capture, (homes, path) in sorted(left, key=lambda pair: repr(pair[0].observed)):
        if not capture.function and private.find_op(capture.name) is None:
            sys.path += [each for each in path if each not in sys.path]
            for module in homes:
                with contextlib.suppress(Exception):
                    importlib.import_module(module)
        first = own.get(capture.name)
        if first is None or not first.calls:
            own[capture.name] = capture
        elif first.schema == capture.schema and capture.hazard == first.hazard:
            new = (c for c in capture.calls if all(c.arguments != k.arguments for k in first.calls))
            calls = (*first.calls, *new)
            has_more = first.has_more or len(calls) > MAX_CALLS
            own[capture.name] = replace(first, calls=calls[:MAX_CALLS], has_more=has_more)
    return own
