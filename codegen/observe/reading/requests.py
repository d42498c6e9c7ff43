"""The one request that a job for reading answers."""

import functools
from collections.abc import Callable
from typing import Any

from codegen.evidence.paths import Path, Route
from codegen.evidence.probes import Probe
from codegen.observe import values
from codegen.observe.kernels.runner import Runner
from codegen.observe.reading.functions import python_kernel


def read(runner: Runner, route: Route) -> Path:
    """Runs the kernel's Python code on symbolic tensors."""
    return _tracer(runner)(runner.metadata_for(route.probe), route.sides)


@functools.cache
def _tracer(runner: Runner) -> Callable[..., Path]:
    # A torch that lacks one of the private APIs behind these loses only the reading.
    from codegen.observe.reading.runs import Tracer
    from codegen.observe.reading.symbols import backend_call

    capture, kernel = runner.capture, runner.function
    if not capture.function:
        given: Any = runner.arguments_for(Probe(capture.calls[0].arguments))
        args, kwargs = values.split(capture.declared or capture.schema, given)
        device = (runner.devices or ["cpu"])[0].partition(":")[0]
        kernel = python_kernel(backend_call(runner.function, device), args, kwargs)
    if kernel is None:
        return lambda *_: Path(error="its kernel is not written in Python")
    return functools.partial(Tracer().path, functools.partial(runner.call_with, function=kernel))
