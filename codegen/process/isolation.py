"""Work in a child process, for code that may crash, hang or change the state of torch."""

import contextvars
import functools
import os
import pickle
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

from codegen.files.errors import FakegenError
from codegen.process import accelerators, launcher
from codegen.process.processes import Child, Died
from codegen.process.versions import blaming_the_version

T = TypeVar("T")
Item = TypeVar("Item")


#: In a child made by `start`: its own pid, and the connection to its parent.
_PARENT = contextvars.ContextVar[tuple[int, "Connection | None"]]("parent", default=(0, None))


def can_fork() -> bool:
    """Once a driver is started, a child can use neither its device, nor autograd, nor export."""
    return hasattr(os, "fork") and not accelerators.is_in_use()


def start(work: Callable[[], Iterable[Any]]) -> Child:
    """A child that sends each item of `work()`. Read them with `items_of`.

    `work` must pickle if this process cannot fork.
    """
    main = functools.partial(_send_items, work)
    return Child.fork(main) if can_fork() else launcher.launch(main)


def _items(work: Callable[[], Iterable[T]]) -> Iterator[T]:
    with blaming_the_version():
        yield from work()


def _send_items(work: Callable[[], Iterable[Any]], connection: Connection) -> None:
    _PARENT.set((os.getpid(), connection))
    try:
        for item in _items(work):
            connection.send(("item", item))
        connection.send(("done", None))
    except FakegenError as error:
        connection.send(("error", error))
    except Exception:
        connection.send(("error", RuntimeError(traceback.format_exc())))


def _is_child() -> bool:
    return _PARENT.get()[0] == os.getpid()


def print_to_stderr() -> None:
    """In a child: what the user's code prints is not a result."""
    if _is_child():
        os.dup2(2, 1)


def tell_parent(item: object, is_news: bool = True) -> None:
    """Sends an item from deep inside `work`. One that is not news does not reset the timeout."""
    connection = _PARENT.get()[1]
    if connection is not None and _is_child():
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
    return items_of(start(work), timeout) if can_fork() else _items(work)


def in_parallel(
    function: Callable[[Item], T],
    items: Sequence[Item],
    if_lost: Callable[[Item, str], T] | None = None,
    on_start: Callable[[list[Item]], None] = lambda _: None,
) -> Iterator[T]:
    """`function` of each item, one per core at a time, in the order that they finish.

    Where its process dies or fails, `if_lost` is given the item and the cause. `on_start` hears
    which items are being worked on.
    """
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    jobs = os.environ.get("FAKEGEN_JOBS", "")
    limit = max(int(jobs), 1) if jobs.isdecimal() else min(cores, 8)
    if not can_fork():
        for item in items:
            on_start([item])
            yield function(item)
        return
    waiting, running = list(items)[::-1], dict[Any, tuple[Item, Child]]()
    try:
        while waiting or running:
            while waiting and len(running) < limit:
                item = waiting.pop()
                child = start(lambda: [function(item)])
                running[child.connection] = (item, child)
            on_start([item for item, _ in running.values()])
            for ready in wait(list(running)):
                item, child = running.pop(ready)
                try:
                    yield from items_of(child)
                except (Died, RuntimeError) as error:
                    if if_lost is None:
                        raise
                    cause = "its process" if isinstance(error, Died) else "an internal error:"
                    yield if_lost(item, f"{cause} {error}")
    finally:
        for _, child in running.values():
            child.stop()
