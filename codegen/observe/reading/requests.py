"""The one request that a job for reading answers."""

import functools
from collections.abc import Callable
from typing import Any

from codegen.evidence.paths import Path, Route
from codegen.evidence.probes import Probe
from codegen.observe import values
from codegen.observe.kernels.runner import Runner
from codegen.observe.reading.functions import python_kernel

#: By runner, what reads its kernel.
_READERS: dict[Runner, Callable[..., Path]] = {}


def read(runner: Runner, route: Route) -> Path:
    """Runs the kernel's Python code on symbolic tensors."""
    if runner not in _READERS:
        _READERS[runner] = _reader(runner, route.probe)
    return _READERS[runner](runner.metadata_for(route.probe), route.sides)


def _reader(runner: Runner, probe: Probe) -> Callable[..., Path]:
    """Finds the Python kernel with `probe`, and returns a function that reads its paths."""
    # A torch that lacks one of the private APIs behind these loses only the reading.
    from codegen.observe.reading.runs import Tracer
    from codegen.observe.reading.symbols import backend_call

    capture, kernel = runner.capture, runner.function
    if not capture.function:
        given: Any = runner.arguments_for(probe)
        args, kwargs = values.split(capture.declared or capture.schema, given)
        device = next((t.device.type for t in values.tensors_in(given)), "cpu")
        device = (runner.devices or [device])[0].partition(":")[0]
        kernel = python_kernel(backend_call(runner.function, device), args, kwargs)
    if kernel is None:
        return lambda *_: Path(error="its kernel is not written in Python")
    return functools.partial(Tracer().path, functools.partial(runner.call_with, function=kernel))
