"""A Triton kernel is neither compiled nor tuned. Its launch is interpreted, or leaves a mark."""

import contextlib
import ctypes
import functools
import importlib
import importlib.util
import sys
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import torch

from codegen.observe import private
from codegen.observe.simulated.triton_interpreter import Interpreter
from codegen.observe.simulated.triton_writes import written_parameters
from codegen.process import simulation

#: CUDA's limit on the blocks along y and z.
_MAX_BLOCKS = 65535
_INTERPRETER = Interpreter()


def install() -> None:
    """Replaces Triton's launch and its autotuner's timing, if Triton is installed."""
    if importlib.util.find_spec("triton"):
        runtime = importlib.import_module("triton.runtime")
        runtime.JITFunction.run = run
        runtime.Autotuner._bench = _bench
        # Saved timings would also give the smaller device the first one's config.
        runtime.Autotuner.check_disk_cache = lambda tuner, key, configs, measure: measure()


def _bench(tuner: Any, /, *args: Any, config: Any, **kwargs: Any) -> list[float]:
    """Returns made-up timings, by which the first config wins, or on the smaller device the last.

    A result size that depends on the config then differs between the two devices.
    """
    at = tuner.configs.index(config) if config in tuner.configs else 0
    return [1 / (1 + at) if "smaller" in simulation.device() else 1.0 + at] * 3


class _Compiled:
    """What launchers read of Triton's CompiledKernel, to choose a grid and to launch it."""

    #: As the CUDA stub gives them for any kernel. Launchers divide by these and by `shared`.
    n_regs, n_spills, n_max_threads = 32, 0, 1024

    def __init__(self, kernel: Any, options: Mapping[str, Any]) -> None:
        self._kernel, self.name, self.asm = kernel, kernel.__name__, dict[str, str]()
        defaults = {"name": self.name, "shared": 1024, "num_warps": 4, "num_stages": 3}
        self.metadata = SimpleNamespace(**{**defaults, "num_ctas": 1, **options})

    def _init_handles(self) -> None:
        """Does nothing: there is no binary to load."""

    def __getitem__(self, grid: Any) -> Any:
        return functools.partial(run, self._kernel, grid=grid, warmup=False)


def run(kernel: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> _Compiled:
    """Replaces `JITFunction.run`: checks a launch as Triton would, and then simulates it."""
    options = {name: kwargs.pop(name) for name in kwargs.keys() - set(kernel.arg_names)}
    bound = kernel.signature.bind(*args, **kwargs)
    bound.apply_defaults()
    if not warmup:
        _check_pointers(bound.arguments)
        blocks = tuple(grid(bound.arguments) if callable(grid) else grid)
        if max(blocks[1:], default=0) > _MAX_BLOCKS:
            raise RuntimeError(f"Triton cannot launch a grid of {blocks}")
        # Unlike CUDA, Triton skips an empty grid.
        if all(blocks):
            with _unwatched():
                _launch(kernel, blocks, bound.arguments)
    return _Compiled(kernel, options)


def _tensors(value: Any) -> list[torch.Tensor]:
    """Returns the tensors in an argument, also inside a descriptor or `triton.reinterpret`."""
    if isinstance(value, tuple):
        return [tensor for item in value for tensor in _tensors(item)]
    tensor = value if isinstance(value, torch.Tensor) else getattr(value, "base", None)
    return [tensor] if isinstance(tensor, torch.Tensor) else []


def _check_pointers(arguments: Mapping[str, Any]) -> None:
    for name, value in arguments.items():
        for tensor in _tensors(value):
            if private.is_traced(tensor):
                raise RuntimeError(f"Triton cannot access the data pointer of {name} in a trace")
            # A tensor with no elements is a null pointer, on any device.
            is_reachable = tensor.is_cuda or not tensor.numel() or tensor.is_pinned()
            if tensor.is_complex() or not is_reachable:
                raise ValueError(f"Triton cannot read {name}, {tensor.dtype} on {tensor.device}")


@contextlib.contextmanager
def _unwatched() -> Iterator[None]:
    """Hides the block from the watcher and from modes, as a real launch runs no Python or op."""
    profile = sys.getprofile()
    sys.setprofile(None)
    try:
        with private.outside_modes():
            yield
    finally:
        sys.setprofile(profile)


def _launch(kernel: Any, blocks: tuple[int, ...], arguments: Mapping[str, Any]) -> None:
    # After one skipped launch no value is true, and an index may be out of bounds.
    if simulation.has_true_values() and _INTERPRETER.run(kernel, blocks, arguments):
        return
    simulation.state().launches += 1
    for name in written_parameters(kernel, arguments):
        for tensor in _tensors(arguments[name]):
            _mark(tensor)


def _mark(tensor: torch.Tensor) -> None:
    """Changes the lowest bits of the last element, so that a checksum shows the write.

    Offsets that were zeros then still rise, and floats stay as good as they were.
    """
    if tensor.numel():
        last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride()))
        byte = ctypes.c_ubyte.from_address(tensor.data_ptr() + last * tensor.element_size())
        byte.value = not byte.value if tensor.dtype is torch.bool else byte.value + 1
