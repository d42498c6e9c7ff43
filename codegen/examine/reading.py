"""Lets inference read a kernel that is written in Python."""

from collections.abc import Sequence

from codegen.evidence.paths import Path, Reader, Route
from codegen.evidence.probes import Arguments, Probe
from codegen.examine.task import Task
from codegen.observe.kernels.worker import Worker
from codegen.observe.reading import requests


def reader(task: Task, worker: Worker) -> Reader | None:
    """Returns a function that runs the kernel on symbolic tensors, or None for compiled code."""
    if not (task.capture.function or task.capture.registration.has_python_kernel):
        return None

    def read(routes: Sequence[Route]) -> list[Path]:
        answers = worker.ask_reader(requests.read, routes)
        return [answer for answer in answers if isinstance(answer, Path)]

    return read


def words_in(task: Task, worker: Worker, arguments: Arguments) -> list[str]:
    """Returns the strings in the Python code that a call runs."""
    read = reader(task, worker)
    paths = read([Route(Probe(arguments), ())]) if read else []
    return [each for path in paths for each in path.constants if isinstance(each, str)]
