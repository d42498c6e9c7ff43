"""The process in which one op's kernel and fake run."""

import functools
import importlib
import pickle
import sys
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import cast

import torch

from codegen.diagnostics.stacks import first_line
from codegen.evidence import probes
from codegen.evidence.capture import Capture
from codegen.evidence.comparison import Fault
from codegen.evidence.probes import Fill, Outcome, Probe, Status
from codegen.observe import packages, private
from codegen.observe.kernels import reproduction
from codegen.observe.kernels.runner import Question, Runner, resolve
from codegen.observe.simulated.device import become
from codegen.process import isolation, processes, simulation
from codegen.process.processes import Died
from codegen.process.server import SECONDS, Server, Unanswered

#: CPU seconds. An accelerator's kernel may be loaded, or compiled, for each new size.
PROBE_SECONDS, ACCELERATOR_SECONDS = 1.0, 10.0
SPARE_BYTES = 2**30


class Worker(Server[Runner]):
    """Forked from the process that saw the calls where that can be, because ops do not pickle.

    The arguments at the `frozen` positions keep their observed values in every probe. `inner` are
    the ops that this one calls. `device` is another simulated one, on which to run them.
    """

    def __init__(
        self,
        capture: Capture,
        frozen: Collection[int] = (),
        inner: Sequence[Capture] = (),
        trains: bool = False,
        device: str = "",
    ) -> None:
        self.capture = capture
        self._runner = functools.partial(Runner, capture, frozen, inner)
        self._device, devices = device, [] if simulation.device() else capture.devices
        self._seconds = ACCELERATOR_SECONDS if devices else PROBE_SECONDS
        largest = max(
            (probes.elements(c.arguments + c.outcome.results) for c in capture.calls), default=0
        )
        # Once a driver is started, a fork can use neither the device nor autograd. And a library
        # asks only once which device it has, or whether its own CUDA runtime works.
        is_fork = isolation.can_fork() and not (device or simulation.obstacle())
        is_fork |= not (trains or capture.devices)
        make = functools.partial(_on_device, device, self._runner)
        super().__init__(make, self._remade, devices, is_fork, SPARE_BYTES + 64 * largest)

    def run(self, batch: Sequence[Probe], seconds: float = 0) -> list[Outcome]:
        """An outcome per probe, up to and including one that kills the worker."""
        answers = self.ask(Runner.run, batch, seconds or self._seconds)
        if any(probe.fill >= Fill.PADDED for probe in batch):
            self.renew()
        if answers and isinstance(death := answers[-1], Died):
            status = Status.HUNG if death.hung else Status.CRASHED
            status = Status.UNUSABLE if isinstance(death, Unanswered) else status
            answers[-1] = Outcome(status, message=f"it {death}")
        return cast(list[Outcome], answers)

    def starts(self) -> bool:
        return not self.ask(Runner.run, list[Probe]())

    def replay(self, probe: Probe) -> Outcome:
        """An observed call. A probe that takes much longer than any of these has hung."""
        self.starts()
        started = time.monotonic()
        if (outcome := self.run([probe], SECONDS)[0]).ok:
            self._seconds = max(self._seconds, 3 * (time.monotonic() - started))
        return outcome

    def judge(self, questions: Sequence[Question]) -> Sequence[Fault | Died | None]:
        """A new process lacks the fakes that this one has registered, and a fake touches no data."""
        capture = self.capture
        if not self.is_fork and (self.cannot_start or has_fake(capture) or questions[0].function):
            with processes.quiet():
                return list(map(self._runner().judge, questions))
        # A probe may have corrupted the process, and a fake must not get the blame.
        self.renew()
        return self.ask(Runner.judge, questions)

    def _remade(self) -> Iterator[Callable[[], Runner]]:
        modules, libraries = reproduction.homes(self.capture), sorted(torch.ops.loaded_libraries)
        try:
            if "__main__" in modules:
                raise Died(
                    "is defined by the program itself, which a new process must not run again; "
                    "move it to a module"
                )
            state = pickle.dumps((self.capture, self._runner, torch.get_default_dtype()))
        except (TypeError, RuntimeError, pickle.PicklingError):
            raise Died("takes an argument that cannot be sent to another process") from None
        # Mostly a module loads its libraries, in an order that matters. But a program may have.
        for first in ((), libraries) if libraries else ((),):
            make = functools.partial(_imported, first, modules, libraries, packages.hidden(), state)
            yield functools.partial(_on_device, self._device, make)


def has_fake(capture: Capture) -> bool:
    """Now, which may be after a generated package was imported."""
    return private.has_twin(capture.key) or (
        not capture.function and private.has_fake(capture.name)
    )


def _on_device(device: str, make: Callable[[], Runner]) -> Runner:
    if device:
        become(device)
    return make()


def _imported(
    first: Sequence[str],
    modules: Mapping[str, str],
    libraries: Sequence[str],
    hidden: Sequence[str],
    state: bytes,
) -> Runner:
    try:
        for name in hidden:
            packages.hide_package(name)
        for library in first:
            torch.ops.load_library(library)  # type: ignore[no-untyped-call]
        for name, folder in modules.items():
            sys.path += [folder] if folder not in sys.path else []
            importlib.import_module(name)
        for library in libraries:
            torch.ops.load_library(library)  # type: ignore[no-untyped-call]
        capture, make, dtype = pickle.loads(state)
        torch.set_default_dtype(dtype)
        runner: Runner | None = make() if resolve(capture) else None
    except Exception as error:
        raise Died(f"does not import in a new process: {first_line(error)}") from None
    if runner is None:
        raise Died("is not defined by importing its module in a new process")
    return runner
