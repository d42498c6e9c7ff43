"""A Triton kernel's launch is counted, and the kernel is neither compiled nor tuned."""

import importlib
import importlib.util
import inspect
from typing import Any

from codegen.observe import values
from codegen.process import simulation


def install() -> None:
    if importlib.util.find_spec("triton"):
        runtime = importlib.import_module("triton.runtime")
        runtime.JITFunction.run = _launch
        runtime.Autotuner._bench = _bench


def _bench(tuner: Any, /, *args: Any, config: Any, **kwargs: Any) -> list[float]:
    """The first config wins, but on the smaller device the last, so that a size that follows it shows."""
    at = tuner.configs.index(config) if config in tuner.configs else 0
    return [1 / (1 + at) if "smaller" in simulation.device() else 1.0 + at] * 3


def _launch(kernel: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> None:
    signature: inspect.Signature = kernel.signature
    bound = signature.bind(*args, **{n: v for n, v in kwargs.items() if n in signature.parameters})
    bound.apply_defaults()
    if warmup:
        return
    for name, value in bound.arguments.items():
        for tensor in values.tensors_in(value):
            if tensor.is_complex() or not (tensor.is_cuda or tensor.is_pinned()):
                raise ValueError(f"Triton cannot read {name}, a {values.describe(tensor)}")
    blocks = tuple(grid(bound.arguments) if callable(grid) else grid)
    if max(blocks[1:], default=0) > 65535:
        raise RuntimeError(f"Triton cannot launch a grid of {blocks}")
    # Unlike CUDA, Triton skips an empty grid.
    simulation.state().launches += all(blocks)
