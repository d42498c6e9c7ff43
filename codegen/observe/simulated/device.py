"""Makes torch ready for the simulated device, and says what one call did there."""

import contextlib
import ctypes
import functools
import os
from collections.abc import Callable
from typing import Any

import torch

from codegen.evidence.probes import Outcome, Probe, Stale, Status
from codegen.observe import private
from codegen.observe.simulated import aten, triton_kernels
from codegen.process import simulation

_FOR_LIFE = contextlib.ExitStack()


@functools.cache
def prepare() -> None:
    """Sets torch up for the simulated device, if there is one. Call it before the user's code."""
    if not simulation.device():
        return
    # A fork lacks the threads that autograd starts for a device, so it must never use them.
    _FOR_LIFE.enter_context(private.around_backward(_in_this_thread))
    simulation.state().ignores_forks = 1
    with torch.enable_grad():
        torch.empty(0, device="cuda", requires_grad=True).sum().backward()  # type: ignore[no-untyped-call]
    simulation.state().ignores_forks = 0
    aten.install()
    triton_kernels.install()
    _use_fused_kernels(False)
    simulation.state().launches = 0


def _in_this_thread(backward: Callable[..., Any]) -> Callable[..., Any]:
    def run(*args: Any, **kwargs: Any) -> Any:
        with torch.autograd.set_multithreading_enabled(False):
            return backward(*args, **kwargs)

    return run


def _use_fused_kernels(is_wanted: bool) -> None:
    """Turns cuDNN and fused attention on or off.

    The CPU cannot compute these, so a program runs without. A probe has them, to show that it needs
    one.
    """
    backends: Any = torch.backends
    backends.cudnn.enabled = is_wanted
    for kind in ("flash", "mem_efficient", "cudnn"):
        getattr(backends.cuda, f"enable_{kind}_sdp")(is_wanted)


def become(device: str) -> None:
    """Switches to another simulated device, and rewrites torch's cached properties of it."""
    os.environ[simulation.VARIABLE] = device
    simulation.library().cudaGetDeviceProperties(ctypes.c_void_p(private.cuda_properties_address()))


class Probing:
    """A context for a probe's call, in which launches are counted and their results invented."""

    def __init__(self, probe: Probe) -> None:
        self._seed, self.stale, self.obstacle = probe.fill, Stale.NO, ""

    def __enter__(self) -> None:
        if simulation.device():
            _use_fused_kernels(True)
            private.free_pinned_cache()
            state = simulation.state()
            state.launches, state.reads, state.waits, state.refused = 0, 0, 0, None
            state.inside, state.seed = 1, self._seed

    def __exit__(self, *_: object) -> None:
        if simulation.device():
            state, self.obstacle = simulation.state(), simulation.obstacle()
            self.stale = Stale.UNKNOWN if state.waits else Stale.READ if state.reads else Stale.NO
            state.inside = 0
            simulation.library().cudaGetLastError()
            _use_fused_kernels(False)

    def qualified(self, outcome: Outcome) -> Outcome:
        """Returns `outcome`, corrected for what the simulation could not do.

        A rejection that may be of an invented value is unusable.
        """
        if self.obstacle:
            return Outcome(Status.UNSIMULATED, message=self.obstacle)
        if self.stale and outcome.status is Status.REJECTED:
            return Outcome(Status.UNUSABLE, message="it checks what a kernel has computed")
        return outcome._replace(stale=self.stale) if self.stale else outcome
