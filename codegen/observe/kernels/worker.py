"""The confined jobs in which one op's kernel and fake run, and the choice of where they start."""

import functools
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, TypeVar, cast

from codegen.evidence import probes
from codegen.evidence.capture import Capture, Recipe
from codegen.evidence.probes import Fill, Outcome, Probe, Status
from codegen.observe import recipes
from codegen.observe.kernels.runner import Runner
from codegen.observe.simulated.device import become
from codegen.process import jobs, simulation
from codegen.process.hosts import Hosts
from codegen.process.jobs import Died, Failed, Origin
from codegen.process.server import SECONDS, Server

Request = TypeVar("Request")
Answer = TypeVar("Answer")
#: Is given the outcomes of replaying the observed calls, and says whether they will do.
Acceptable = Callable[[Sequence[Outcome]], bool]

#: CPU seconds. An accelerator's kernel may be loaded, or compiled, for each new size.
PROBE_SECONDS, ACCELERATOR_SECONDS = 1.0, 10.0
#: CPU seconds for a run on symbolic tensors. The first imports much of torch.
READING_SECONDS = 10.0
#: A call that takes this many times as long as an observed one has hung.
SLOWDOWN = 3
#: Memory that a probe may take: this much, and this many bytes per element of the largest call.
SPARE_BYTES, BYTES_PER_ELEMENT = 2**30, 64
#: Resized calls on which a clean process must agree with the program's.
CROSS_CHECKS = 12


class Worker:
    """Runs an op on probes, in confined jobs that each hold a Runner.

    The kernel, its fake, its backward and its runs on symbolic tensors each get their own job.

    The arguments at the `frozen` positions keep their observed values in every probe. `inner` are
    the ops that this one calls. `device` is another simulated one, on which to run them.
    """

    def __init__(
        self,
        capture: Capture,
        hosts: Hosts,
        frozen: Collection[int] = (),
        inner: Sequence[Capture] = (),
        device: str = "",
    ) -> None:
        self.capture, self._hosts, self._frozen, self._device = capture, hosts, frozen, device
        self._runner = functools.partial(Runner, capture, frozen, inner)
        self._devices = [] if simulation.device() else capture.devices
        self._seconds = ACCELERATOR_SECONDS if self._devices else PROBE_SECONDS
        self._slowest = SLOWDOWN * max((call.seconds for call in capture.calls), default=0)
        self._scratch = hosts.scratch()
        self._servers: list[Server[Runner]] = []
        self._untried = self._started(self._origins())
        self._is_acceptable: Acceptable = lambda _: True
        self._replays: Sequence[Outcome] = ()
        #: Why the op could not be found or called in a place that was tried.
        self.obstacle = ""

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        for server in self._servers:
            server.renew()

    # Choosing a process

    def _origins(self, needs_autograd: bool = False) -> Iterator[Origin]:
        """Yields the places that may have the op, best first. A fork with a defect comes last."""
        hosts, capture = self._hosts, self.capture
        # A library asks only once which device it has, or whether its own CUDA runtime works.
        needs_new = bool(self._device or capture.obstacle)
        is_picky = needs_autograd or bool(self._devices)

        def is_unfit(origin: Origin) -> bool:
            return (is_picky and bool(origin.defect)) or (needs_new and not origin.setup)

        known = [origin for origin in (hosts.clean, hosts.watched) if origin]
        # To import the op's module is quicker than to load a whole case for each job.
        if known and not (is_unfit(known[0]) or known[0].setup):
            yield known.pop(0)
        yield self._anew
        yield from sorted(known, key=is_unfit)

    @functools.cached_property
    def _anew(self) -> Origin:
        return self._hosts.blank._replace(setup=functools.partial(recipes.follow, self._recipe()))

    def _recipe(self) -> Recipe:
        if self._hosts.watched is None:
            return self.capture.recipe
        work = functools.partial(recipes.with_definitions, self.capture)
        try:
            return cast(Recipe, jobs.run(self._hosts.watched, work, SECONDS, jobs.STALL_SECONDS))
        except Died:
            return self.capture.recipe

    def _server(self, origin: Origin, for_fakes: bool = False) -> Server[Runner]:
        if self._device:
            origin = origin._replace(setup=functools.partial(_on, self._device, origin.setup))
        calls = self.capture.calls
        largest = max((probes.elements(c.arguments + c.outcome.results) for c in calls), default=0)
        make = functools.partial(self._runner, for_fakes)
        spare = SPARE_BYTES + BYTES_PER_ELEMENT * largest
        self._servers.append(server := Server(origin, make, self._scratch, self._devices, spare))
        return server

    def _started(
        self, origins: Iterator[Origin], for_fakes: bool = False
    ) -> Iterator[Server[Runner]]:
        """Yields a started server for each of the origins that has the op."""
        for origin in origins:
            if (server := self._server(origin, for_fakes)).start():
                yield server
            else:
                self.obstacle = f"it {server.cannot_start}"

    @functools.cached_property
    def _kernel(self) -> Server[Runner] | None:
        return next(self._untried, None)

    @functools.cached_property
    def _fakes(self) -> Server[Runner] | None:
        """The server for fakes. It is separate, so that no fake is blamed for a probe's damage."""
        # Unless a replay has shown otherwise, a fake may read what only the program has set.
        best = self._kernel.origin if self._replays and self._kernel else self._hosts.watched
        first = [best] if best and not (best.defect and self._devices) else []
        return next(self._started(_chain(first, self._origins()), for_fakes=True), None)

    @functools.cached_property
    def _autograd(self) -> Server[Runner] | None:
        first = [self._kernel.origin] if self._kernel else []
        origins = _chain(first, self._origins(needs_autograd=True))
        return next(self._started(origin for origin in origins if not origin.defect), None)

    @functools.cached_property
    def _reader(self) -> Server[Runner] | None:
        """The server for reading. It is separate, because a kernel may cache fake tensors."""
        return next(self._started(iter([self._kernel.origin] if self._kernel else [])), None)

    def has_op(self) -> bool:
        """Returns whether any process that is still there, or a new one, has the op."""
        return self._kernel is not None

    @property
    def is_confined(self) -> bool:
        """Whether the system confines the process in which the kernel runs."""
        return bool(self._kernel and self._kernel.is_confined)

    @property
    def is_new_process(self) -> bool:
        """Whether the kernel runs where the program has not, and so lacks what that has set."""
        return bool(self._kernel and self._kernel.origin != self._hosts.watched)

    def replay_observed(self, is_acceptable: Acceptable, may_vary: bool) -> Sequence[Outcome]:
        """Moves to the first process whose replays are acceptable, and returns their outcomes.

        If there is none, it stays in the first one. With `may_vary`, it may also make up inputs.
        """
        self._is_acceptable = is_acceptable
        replays = self._replay_all()
        if is_acceptable(replays):
            self._replays = replays
        elif not self._move_on():
            return replays
        if may_vary:
            self._prefer_the_programs_state()
        return self._replays

    def _replay_all(self) -> list[Outcome]:
        outcomes: list[Outcome] = []
        for probe, _ in self.capture.observed:
            has_hung = outcomes and outcomes[-1].status is Status.HUNG
            outcomes.append(outcomes[-1] if has_hung else self.replay(probe))
        return outcomes

    def _move_on(self) -> bool:
        """Returns whether another process was found whose replays are acceptable."""
        before = self._kernel
        for server in self._untried:
            self._kernel = server
            if self._is_acceptable(replays := self._replay_all()):
                self._replays = replays
                return True
            self.renew()
        self._kernel = before
        return False

    def _prefer_the_programs_state(self) -> None:
        """Moves to a fork of the program if resized calls give other results there.

        A setting that the program has changed, such as a block size, may show only at other sizes.
        """
        watched, clean = self._hosts.watched, self._kernel
        tried = [server.origin for server in self._servers]
        if not (watched and clean) or watched in tried:
            return
        if (watched.defect and self._devices) or not (theirs := self._server(watched)).start():
            return
        batch = list(self._resized())[:CROSS_CHECKS]
        ours = self._outcomes(clean, batch, self._seconds)
        pairs = zip(ours, self._outcomes(theirs, batch, self._seconds))
        if any(a.ok and b.ok and a.results != b.results for a, b in pairs):
            self._kernel = theirs
        (clean if self._kernel is theirs else theirs).renew()

    def _resized(self) -> Iterator[Probe]:
        probe = self.capture.observed[0][0]
        slots = probes.slots(probe.arguments).items()
        sizes = {
            slot: n for slot, n in slots if slot.dim >= 0 and slot.argument not in self._frozen
        }
        for size in dict.fromkeys(sizes.values()):
            for other in (size + 1, size // 2 + 1, 2 * size + 3):
                changes = {slot: other for slot, n in sizes.items() if n == size}
                yield probe._replace(arguments=probes.with_slots(probe.arguments, changes))

    # Running

    def renew(self) -> None:
        """Ends the kernel's process, so that the next probe gets a fresh one."""
        if self._kernel:
            self._kernel.renew()

    def run(self, batch: Sequence[Probe]) -> list[Outcome]:
        """Returns an outcome per probe, up to and including one that kills the worker."""
        outcomes = self._outcomes(self._kernel, batch, self._seconds)
        if any(probe.fill >= Fill.PADDED for probe in batch):
            self.renew()
        # A kernel may use its threads only for large inputs.
        if outcomes and outcomes[-1].message.endswith(jobs.STALLED) and self._move_on():
            return outcomes[:-1] + self.run(batch[len(outcomes) - 1 :])
        return outcomes

    def replay(self, probe: Probe) -> Outcome:
        """Runs an observed call, and raises the time limit for probes if it is slow."""
        if self._kernel:
            self._kernel.start()
        started = time.monotonic()
        outcome = self._outcomes(self._kernel, [probe], max(SECONDS, self._slowest))[0]
        if outcome.ok:
            self._seconds = max(self._seconds, SLOWDOWN * (time.monotonic() - started))
        return outcome

    def _outcomes(
        self, server: Server[Runner] | None, batch: Sequence[Probe], seconds: float
    ) -> list[Outcome]:
        return [
            _outcome_of(answer) if isinstance(answer, Died) else answer
            for answer in self._ask(server, Runner.run, batch, seconds)
        ]

    def _ask(
        self,
        server: Server[Runner] | None,
        method: Callable[[Runner, Request], Answer],
        requests: Sequence[Request],
        seconds: float = SECONDS,
    ) -> list[Answer | Died]:
        if server is None:
            return [Failed(self.obstacle.removeprefix("it "))]
        patience = max(jobs.STALL_SECONDS, self._slowest) if server.origin.lost_threads else 0
        return server.ask(method, requests, seconds, patience)

    def ask_kernel(
        self, method: Callable[[Runner, Request], Answer], requests: Sequence[Request]
    ) -> list[Answer | Died]:
        """Returns `method(runner, request)` for each request, computed in the kernel's job.

        `method` is pickled, so it cannot be a lambda or a nested function. Errors are returned, not
        raised: the list ends early with Died if the job dies, or with Failed if `method` raises.
        Both are truthy, so test an answer's type first.
        """
        return self._ask(self._kernel, method, requests)

    def ask_fakes(
        self, method: Callable[[Runner, Request], Answer], requests: Sequence[Request]
    ) -> list[Answer | Died]:
        """Like `ask_kernel`, in a job that has the program's fakes and runs no real kernel."""
        return self._ask(self._fakes, method, requests)

    def ask_reader(
        self, method: Callable[[Runner, Request], Answer], requests: Sequence[Request]
    ) -> list[Answer | Died]:
        """Like `ask_kernel`, in a job that runs the kernel only on symbolic tensors."""
        return self._ask(self._reader, method, requests, READING_SECONDS + self._seconds)

    def ask_autograd(
        self, method: Callable[[Runner, Request], Answer], requests: Sequence[Request]
    ) -> list[Answer | Died]:
        """Like `ask_kernel`, in a job that can run a backward pass."""
        return self._ask(self._autograd, method, requests)


def _outcome_of(death: Died) -> Outcome:
    if isinstance(death, Failed):
        return Outcome(Status.UNUSABLE, message=f"it {death}")
    return Outcome(Status.HUNG if death.hung else Status.CRASHED, message=f"it {death}")


def _chain(first: Sequence[Origin], rest: Iterator[Origin]) -> Iterator[Origin]:
    yield from first
    yield from (origin for origin in rest if origin not in first)


def _on(device: str, setup: Callable[[], Any] | None) -> None:
    become(device)
    if setup:
        setup()
