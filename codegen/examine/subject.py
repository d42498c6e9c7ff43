"""One op while it is examined: what is known of it, and the experiments that tell more."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from codegen.evidence import probes
from codegen.evidence.claims import Claim
from codegen.evidence.probes import Fill, Probe
from codegen.examine.reading import words_in
from codegen.examine.replay import open_log
from codegen.examine.report import Stop
from codegen.examine.task import Profile, Task
from codegen.observe.kernels import experiments
from codegen.observe.kernels.experiments import Repeats, Repetition
from codegen.observe.kernels.runner import Runner
from codegen.observe.kernels.worker import Worker
from codegen.probe import phases, tuning
from codegen.probe.challenge import Verdict, challenge
from codegen.probe.explorer import NONSENSE, Explorer
from codegen.probe.pool import smallness
from codegen.process.jobs import Died
from codegen.spec.dtypes import DTYPES, FLOATING
from codegen.spec.model import Op

T = TypeVar("T")

#: Calls with different flags that are each repeated, to look for state and for kept memory.
_REPEATED = 6
#: Probes that are differentiated, to find a gradient that the observed calls do not have.
_DIFFERENTIATED = 16
#: After these, the kernel is not called again even with the program's own inputs.
_NO_CALLS = (Stop.FORBIDDEN, Stop.HAZARD, Stop.UNREPEATABLE, Stop.UNCONFINED, Stop.GONE)


class Examined:
    """An op under examination, with its log and its worker.

    Checks get it as `op`. An experiment behind `once` or a cached property runs when a check
    first asks for its result, and not again.
    """

    def __init__(
        self, task: Task, profile: Profile, worker: Worker, progress: Callable[[str], None]
    ) -> None:
        self.task, self.profile, self.worker, self.capture = task, profile, worker, task.capture
        self.registration = task.capture.registration
        #: The wrapper op that a generated package has already registered, if any.
        self.wrapper = self.registration.wrapper
        #: The schema that tracing believes.
        self.schema = self.wrapper.schema if self.wrapper else self.capture.schema
        self.seconds: dict[str, float] = {}
        self._memo: dict[object, object] = {}
        with self.stage("replay"):
            self.log, self.stop, self.cause = open_log(task, profile, worker, progress)
        self.explorer = Explorer(self.capture.schema, self.log, task.frozen)
        #: How the last fake or rule that was challenged has fared.
        self.verdict = Verdict()

    @contextlib.contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Adds the time that the block takes to `seconds[name]`."""
        started = time.monotonic()
        try:
            yield
        finally:
            self.seconds[name] = self.seconds.get(name, 0) + time.monotonic() - started

    def once(self, experiment: Callable[["Examined"], T]) -> T:
        """Returns `experiment(self)`, which runs only the first time.

        The function is the cache key, so a lambda or a nested function would run every time.
        """
        if experiment not in self._memo:
            self._memo[experiment] = experiment(self)
        return self._memo[experiment]  # type: ignore[return-value]

    @property
    def saved(self) -> Op | None:
        """The spec's entry, if this command checks that against the kernel."""
        return self.task.known if self.profile.merges else None

    @property
    def is_plain_function(self) -> bool:
        """Whether it is a function that is no op yet.

        Its wrapper op will declare its writes and copy its aliases.
        """
        return bool(self.capture.function and not self.wrapper)

    @property
    def may_call(self) -> bool:
        """Whether the kernel may get the program's inputs again."""
        return self.profile.repeats and self.stop not in _NO_CALLS

    def explore(self) -> None:
        """Probes the kernel with three quarters of `check_budget`. The rest is for `challenged`."""
        with self.stage("probes"):
            phases.explore(self.explorer, self.profile.check_budget * 3 // 4)
            self.once(_try_own_words)

    def challenged(self, claim: Claim) -> Verdict:
        """Tests a fake or a rule on the log and on fresh probes. Keeps and returns the verdict."""
        self.explore()
        self.verdict = challenge(claim, self.explorer, self.profile.check_budget // 4)
        return self.verdict

    @functools.cached_property
    def repeats(self) -> Sequence[tuple[Probe, Repeats]]:
        """What equal calls show, for some calls with different flags. Empty if none can be made."""
        if not self.may_call or self.stop is Stop.EFFECTS:
            return []
        chosen: dict[object, Probe] = {}
        for probe, _ in self.log.accepted:
            is_own = probe in self.log.observed[: len(self.capture.calls)]
            tensors = probes.tensors(probe.arguments).values()
            is_small = all(0 < tensor.numel <= tuning.SMALL for tensor in tensors)
            # The example's values may be zeros, which hide a factor of noise.
            if is_own or (self.log.is_open and is_small and probe.fill <= Fill.RANDOM):
                flags = tuple(value for value in probe.arguments if type(value) in (bool, str))
                chosen.setdefault((flags, probe.fill), probe)
        batch = list(chosen.values())[:_REPEATED]
        with self.stage("repeats"):
            self.worker.renew()
            requests = [Repetition(p, self._is_valid(p), self.log.is_open) for p in batch]
            answers = self.worker.ask_kernel(experiments.repeat, requests)
        return [pair for pair in zip(batch, answers) if isinstance(pair[1], Repeats)]  # type: ignore[misc]

    def _is_valid(self, probe: Probe) -> bool:
        """Whether it is an observed call, or one with other floats. Integers may be offsets."""
        if probe.arguments != self.capture.calls[probe.origin].arguments:
            return False
        tensors = probes.tensors(probe.arguments).values()
        is_floats = all(DTYPES[tensor.dtype].category >= FLOATING for tensor in tensors)
        return is_floats or (probe.fill is Fill.OBSERVED and not self.task.is_made_up)

    @property
    def trained(self) -> list[Probe]:
        """The observed calls that needed a gradient."""
        calls = self.capture.calls
        return [probe for probe, _ in self.capture.observed if calls[probe.origin].needs_grad]

    @functools.cached_property
    def differentiable(self) -> Sequence[int] | None:
        """The arguments that the real kernel gives a gradient, or None if it cannot be asked."""
        if not self.may_call or self.wrapper:
            return None
        calls = self.trained or [probe for probe, _ in self.capture.observed]
        with self.stage("gradients"):
            answers = self.worker.ask_autograd(Runner.differentiable, calls)
        found = [answer for answer in answers if not isinstance(answer, Died)]
        return sorted(set[int]().union(*found)) if found else None

    @functools.cached_property
    def _differentiable_elsewhere(self) -> set[int]:
        """The arguments that may get a gradient on a branch of a function that no observed call took.

        Those are the ones that get it on another probe, and the ones that no observed call touches.
        """
        if not self.capture.function:
            return set()
        calls = self.trained or [probe for probe, _ in self.capture.observed]
        needed = {at for call in self.capture.calls for at in call.needs_grad}
        rest = (needed or set(range(len(calls[0].arguments)))) - set(self.differentiable or ())
        rest -= {at for _, outcome in self.capture.observed for at in outcome.written}
        if not rest:
            return set()
        with self.stage("gradients"):
            unused = self.worker.ask_kernel(experiments.untouched, [(p, [*rest]) for p in calls])
            others = self.worker.ask_autograd(Runner.differentiable, self._unlike(calls[0]))
        never = rest.intersection(*(a if isinstance(a, tuple) else () for a in unused))
        return never | {at for a in others if isinstance(a, tuple) for at in a if at in rest}

    def _unlike(self, call: Probe) -> list[Probe]:
        """Returns accepted probes with the dtypes of `call`, and other flags, values or sizes."""
        dtypes = [tensor.dtype for tensor in probes.tensors(call.arguments).values()]
        chosen: dict[object, Probe] = {}
        for probe, _ in self.log.accepted:
            size = probes.elements(probe.arguments)
            alike = dtypes == [tensor.dtype for tensor in probes.tensors(probe.arguments).values()]
            if alike and size <= tuning.LARGE and probe not in self.log.observed:
                flags = tuple(value for value in probe.arguments if type(value) in (bool, str))
                chosen.setdefault((flags, probe.fill, len(str(size))), probe)
        return list(chosen.values())[:_DIFFERENTIATED]

    def with_optionals(self) -> dict[int, Probe]:
        """Returns a probe for each optional tensor that the program left out, with floats in it.

        It prefers the call with the fewest sizes below 2.
        """
        calls = self.trained or self.log.observed
        given = {at for call in calls for at, _ in probes.tensors(call.arguments)}
        chosen: dict[int, Probe] = {}
        for probe, outcome in sorted(self.log.accepted, key=lambda trial: smallness(trial[0])[0]):
            for (at, _), tensor in probes.tensors(probe.arguments).items():
                is_float = tensor.numel and DTYPES[tensor.dtype].category >= FLOATING
                if is_float and at not in given and at not in outcome.written:
                    chosen.setdefault(at, probe)
        return chosen

    def wrapper_gradients(self) -> Sequence[int]:
        """Returns the arguments that a wrapper op must differentiate.

        Beside `needing_gradients`, those are the optional tensors that the program left out,
        unless a probe shows that they get no gradient.
        """
        known = self.needing_gradients()
        optional = self.with_optionals() if known else {}
        if optional and self.differentiable is not None:
            requests = [(probe, at) for at, probe in optional.items()]
            answers = zip(requests, self.worker.ask_autograd(Runner.has_no_gradient, requests))
            return sorted({*known, *optional} - {at for (_, at), no in answers if no is True})
        return sorted({*known, *optional})

    def needing_gradients(self) -> Sequence[int]:
        """Returns the arguments of the observed calls that must keep a gradient.

        If the kernel cannot be asked, those are all floating tensors that it does not write.
        """
        if self.differentiable is not None:
            return sorted({*self.differentiable, *self._differentiable_elsewhere})
        first = self.capture.calls[0]
        tensors = probes.tensors(first.arguments).items()
        floats = {at for (at, _), t in tensors if DTYPES[t.dtype].category >= FLOATING}
        return sorted(floats - set(first.outcome.written))


def _try_own_words(op: Examined) -> None:
    """Tries the strings in a Python kernel's code, which its error messages may not list."""
    if op.log.is_open:
        draft = op.explorer.draft(op.explorer.seeds[0].arguments)
        for at in draft.of_type("str"):
            # An unknown string leads past the tests for all the known ones.
            op.explorer.try_words(words_in(op.task, op.worker, draft.set(at, NONSENSE)), [at])
