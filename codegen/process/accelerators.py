"""What an accelerator changes for a process: whether it can fork, and when its errors show."""

import ctypes
import os
import re
import sys
from collections.abc import Iterable, Sequence

import torch

from codegen.diagnostics.stacks import first_line
from codegen.process import simulation

_NEEDS_GPU = re.compile(
    r"Found no NVIDIA driver|not compiled with CUDA|No CUDA GPUs|libcuda\.so|0 active drivers"
    r"|Cannot re-initialize CUDA"
    r"|from the 'CPU' backend.*only available for these backends: \[CUDA",
    re.DOTALL,
)
#: With this, `torch.cuda.is_available()` leaves the driver alone, and the process can still fork.
GENTLE_CHECK = {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}


def is_in_use() -> bool:
    """Returns whether this process has started a driver.

    With a GPU present, any `backward` does that.
    """
    if simulation.device():
        return False
    if torch.cuda.is_initialized() or torch.xpu.is_initialized():  # type: ignore[no-untyped-call]
        return True
    if sys.platform != "linux":
        return False
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return False
    # This call fails until the driver is started, and does not start it.
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0)


def explained(error: BaseException) -> str:
    """Returns an error's first line, with its cause if that is a missing or simulated GPU."""
    if simulation.device():
        return "; ".join(filter(None, (first_line(error), simulation.obstacle())))
    if _NEEDS_GPU.search(str(error)) and not torch.cuda.device_count():
        return f"{type(error).__name__} for want of a GPU; without one, run with {simulation.FLAG}"
    return first_line(error)


def cuda_devices_in_use() -> range:
    """Returns the indices of the CUDA devices; none if CUDA is not initialised."""
    return range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)  # type: ignore[no-untyped-call]


def synchronize(devices: Iterable[str]) -> None:
    """Waits for the devices. Raises if a kernel has failed, which leaves its device unusable."""
    for device in devices:
        torch.get_device_module(device).synchronize(device)


def seed(devices: Sequence[str], value: int) -> list[torch.Tensor]:
    """Seeds the generators of the CPU and of `devices`, and returns their states."""
    torch.default_generator.manual_seed(value)
    for device in devices:
        torch.get_device_module(device).manual_seed(value)
    return generator_states(devices)


def generator_states(devices: Iterable[str]) -> list[torch.Tensor]:
    """Returns the generator state of the CPU, and then of each device."""
    return [torch.get_rng_state(), *(torch.get_device_module(d).get_rng_state(d) for d in devices)]
