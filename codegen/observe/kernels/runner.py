"""What the worker does: calls one op's real kernel, or its fake, on probes."""

import contextlib
import functools
import pkgutil
import re
import time
from collections.abc import Collection, Sequence
from types import FunctionType, NoneType
from typing import Any, NamedTuple

import torch

from codegen.diagnostics.stacks import first_line
from codegen.evidence import probes
from codegen.evidence.capture import Call, Capture
from codegen.evidence.comparison import Fault
from codegen.evidence.probes import Fill, Outcome, Probe, Status, is_list
from codegen.observe import private, python_state, values
from codegen.observe.capture import inputs, registered
from codegen.observe.capture.functions import boundary
from codegen.observe.kernels import fakes, reproduction
from codegen.observe.kernels.fences import Fenced, poisoned_heap
from codegen.observe.kernels.filling import CANARY, CANARY_BYTE, Filler, first_rows
from codegen.observe.simulated.device import Probing
from codegen.process import accelerators, confinement
from codegen.process.jobs import Failed
from codegen.runtime._closures import as_method
from codegen.runtime._names import Nested, find_function
from codegen.runtime._tensors import with_copies
from codegen.spec.metadata import TensorMeta

_OWN_LIMITS = re.compile(
    "can't allocate memory|not enough memory|bad_alloc|start new thread|that is not resizable"
)
#: A call with more elements is large: it is timed, and its data may be zeros.
_LARGE = 2**16
#: Fresh memory is poisoned only for a call of up to this many elements, because that takes time.
_MAX_POISONED = _LARGE // 8
_OVERRUN = Outcome(Status.UNUSABLE, message="it went outside an argument")


class Question(NamedTuple):
    """A request to compare the op's fake, or the one that `function` names, with an outcome."""

    probe: Probe
    outcome: Outcome
    symbolic: bool
    function: str | None = None


def resolve(capture: Capture) -> Any:
    """Returns the callable for a capture's op, or None if this process does not have it."""
    if not capture.function:
        return private.find_op(capture.name)
    if (found := find_function(capture.function)) is None:
        return None
    found = as_method(found) if isinstance(found, Nested) else getattr(found, "apply", found)
    return boundary(capture).kernel(found, lambda live: live.target)


class Runner:
    """Calls one op inside a worker. Each public method answers one kind of request."""

    def __init__(
        self, capture: Capture, frozen: Collection[int], inner: Sequence[Capture], for_fakes: bool
    ) -> None:
        """Raises Failed if this process lacks the op or, with `for_fakes`, the program's fake."""
        self._capture, self._schema = capture, capture.schema
        self._calls = capture.calls or (Call("", (), Outcome(Status.UNUSABLE)),)
        self._frozen, self._inner = frozen, inner
        #: For an observed call, the arguments that the kernel reads past even there.
        self._observed_overruns: dict[int, set[int]] = {}
        self._function, self._devices = resolve(capture), capture.devices
        if self._function is None:
            raise Failed("is defined by the program itself; move it to a module")
        if for_fakes and registered.registration_of(capture) != capture.registration:
            raise Failed("has a fake that the program itself registers; move that to a module")
        try:
            self._inputs = inputs.load([call.saved for call in capture.calls])
        except Exception as error:
            raise Failed(f"cannot be given its observed inputs ({first_line(error)})") from None
        declared = (i for i, argument in enumerate(self._schema.arguments) if argument.is_written)
        self._written = {*declared, *(i for call in capture.calls for i in call.outcome.written)}

    @functools.cached_property
    def _filler(self) -> Filler:
        return Filler(self._calls, self._inputs, self._schema.rule_names)

    def _values(
        self, probe: Probe, blank: bool = False, fences: list[tuple[int, Fenced]] | None = None
    ) -> list[Any]:
        """Builds a probe's arguments.

        With `blank`, tensors stay metadata: a fake needs no data. With `fences`, made-up tensors
        get guard pages, and are added to it with their positions.
        """
        call = self._calls[probe.origin]
        is_replay = probe.fill is Fill.OBSERVED and probe.arguments == call.arguments

        def make(position: int, item: int, value: Any, observed: Any) -> Any:
            if is_list(value):
                seen = observed or [None]
                return [make(position, i, v, seen[i % len(seen)]) for i, v in enumerate(value)]
            if type(value) is not TensorMeta or blank:
                return values.constant(value, self._schema.arguments[position], observed)
            if (is_replay or position in self._frozen) and observed and observed.meta == value:
                return values.thawed(observed)
            is_written = position in self._written
            if fences is None or is_written or value.device != "cpu" or not value.numel:
                return self._filler.tensor(probe, position, item, value, is_written)
            fences.append((position, fenced := Fenced(value)))
            if not _stays_zero(probe, call, value):
                fenced.fill(self._filler.tensor(probe, position, item, first_rows(value), False))
            return fenced.tensor

        # An autocast region is one more argument, which was not saved.
        observed = [
            *(self._inputs[probe.origin] if self._inputs else ()),
            *[None] * len(probe.arguments),
        ]
        return [make(i, -1, *pair) for i, pair in enumerate(zip(probe.arguments, observed))]

    def _call(self, arguments: Sequence[Any], function: Any = None) -> list[Any]:
        declared, region = self._capture.declared, contextlib.nullcontext[Any]()
        args, kwargs = values.split(declared or self._schema, arguments)
        if declared:
            region = values.autocast((self._devices or ["cpu"])[0], arguments[-1])
        with region:
            return values.results_of(self._schema, (function or self._function)(*args, **kwargs))

    @property
    def function(self) -> Any:
        """The op or function that is probed."""
        return self._function

    @property
    def written(self) -> Sequence[int]:
        """The arguments that the schema or an observed call writes to."""
        return sorted(self._written)

    @property
    def is_python_function(self) -> bool:
        """Whether this is a wrapped function that is written in Python."""
        found = find_function(self._capture.function) if self._capture.function else None
        return isinstance(found, (FunctionType, Nested))

    @property
    def devices(self) -> Sequence[str]:
        """The devices that probes may put tensors on."""
        return self._devices

    def arguments_for(self, probe: Probe) -> list[Any]:
        """Returns a probe's arguments, with new tensors that hold its values."""
        return self._values(probe)

    def metadata_for(self, probe: Probe) -> list[Any]:
        """Returns a probe's arguments, with each tensor as a TensorMeta."""
        return self._values(probe, blank=True)

    @property
    def capture(self) -> Capture:
        """The op's schema and observed calls."""
        return self._capture

    def call_with(self, arguments: Sequence[Any], function: Any = None) -> list[Any]:
        """Calls the kernel, or `function` in its place, and returns one value per result."""
        return self._call(arguments, function)

    def run(self, probe: Probe) -> Outcome:
        """Runs the real kernel on a probe, and returns the outcome with any side effect."""
        probing, started = Probing(probe), time.process_time()
        _effect()  # an earlier request's is not this probe's
        generators = python_state.generators()
        fences = list[tuple[int, Fenced]]()
        outcome = probing.qualified(self._outcome(probe, probing, fences))
        fences.clear()  # a reference cycle in `_values` would keep their memory until a collection
        if probes.elements(probe.arguments) > _LARGE:
            outcome = outcome._replace(seconds=time.process_time() - started)
        if outcome.ok and (drawn := python_state.drawn_since(generators)):
            outcome = outcome._replace(effect=drawn)
        if effect := _effect() or outcome.effect:
            # Confinement may be all that the kernel objects to.
            status = Status.UNUSABLE if outcome.status is Status.REJECTED else outcome.status
            return outcome._replace(status=status, effect=effect)
        return outcome

    def _outcome(self, probe: Probe, probing: Probing, fences: list[tuple[int, Fenced]]) -> Outcome:
        try:
            arguments = self._values(probe, fences=fences)
            # A checksum would bring every page of a large tensor into memory.
            zeros = {at: f for at, f in fences if f.is_blank and f.tensor is arguments[at]}
            summed = [None if at in zeros else value for at, value in enumerate(arguments)]
            before = values.checksums(summed)
        except Exception as error:
            return Outcome(Status.UNUSABLE, message=f"it was not built: {first_line(error)}")
        # A size that chance decides then shows as one that the data decides.
        states = _digests(accelerators.seed(self._devices, probe.fill))
        try:
            with probing, poisoned_heap(probes.elements(probe.arguments) <= _MAX_POISONED):
                results = self._call(arguments)
            accelerators.synchronize(self._devices)
        except (Exception, SystemExit) as error:
            return _OVERRUN if self._overruns(probe, fences) else _failure(error)
        if self._overruns(probe, fences):
            return _OVERRUN
        if probe.arguments != self._calls[probe.origin].arguments:
            padded = self._written.difference(self._frozen)
            if not all(_is_intact(arguments[at], probe.arguments[at]) for at in padded):
                return Outcome(Status.UNUSABLE, message="it resized or overran a buffer")
        # Nothing holds a Python function to the schema that its observed calls gave it.
        kinds = [
            (torch.Tensor, NoneType) if r.type.name == "Tensor" else object
            for r in self._schema.returns
        ]
        if len(results) != len(kinds) or not all(map(isinstance, results, kinds)):
            return Outcome(Status.UNUSABLE, message="its results are not those of its schema")
        random = states != _digests(accelerators.generator_states(self._devices))
        changed = (at for at, fenced in zeros.items() if not fenced.is_zero)
        written = tuple(sorted({*values.writes(before, summed), *changed}))
        return values.outcome_of(written, arguments, results, self._written)._replace(random=random)

    def _overruns(self, probe: Probe, fences: Sequence[tuple[int, Fenced]]) -> bool:
        """Returns whether the kernel overran an argument that the observed call does not."""
        overrun = {at for at, fenced in fences if fenced.is_overrun}
        if overrun and probe.origin not in self._observed_overruns:
            call, own = self._calls[probe.origin], list[tuple[int, Fenced]]()
            arguments = self._values(Probe(call.arguments, probe.origin))
            for at, value in enumerate(call.arguments):
                if type(value) is TensorMeta and at in {at for at, _ in fences} and value.numel:
                    own.append((at, fenced := Fenced(value)))
                    fenced.fill(arguments[at].cpu())
                    arguments[at] = fenced.tensor
            # It has returned on these values before, and any error now changes nothing here.
            with contextlib.suppress(Exception):
                self._call(arguments) if call.saved else None
            self._observed_overruns[probe.origin] = {at for at, fenced in own if fenced.is_overrun}
        return bool(overrun and overrun - self._observed_overruns[probe.origin])

    def call(self, probe: Probe) -> tuple[Outcome, list[Any]]:
        """Runs a probe. Returns its outcome and its frozen arguments, as for an observed call."""
        return self.run(probe), values.frozen(self._values(probe))

    def judge(self, question: Question) -> Fault | None:
        """Returns the fault that a fake shows on one probe, or None."""
        call = functools.partial(
            self._call, function=question.function and pkgutil.resolve_name(question.function)
        )
        blank = self._values(question.probe, blank=True)
        with fakes.placeholder_fakes(self._inner if self._capture.is_composite else ()):
            fault = fakes.judge(self._schema, call, blank, question.outcome, question.symbolic)
        return fault and fault._replace(probe=question.probe)

    def refusal(self, probe: Probe) -> str:
        """Returns the message of the fake's own check that refuses the probe, if one does."""
        return fakes.own_refusal(self._call, self._values(probe, blank=True))

    def constants(self, probe: Probe) -> list[int]:
        """Returns the integers in the fake's result sizes and shape guards."""
        return fakes.constants(self._call, self._values(probe, blank=True))

    def program(self, request: tuple[Probe, str, Sequence[str], bool]) -> str:
        """Returns a script that reproduces a probe.

        The request also has the calling module, lines to put after the imports, and whether the
        fake call has symbolic sizes.
        """
        probe, module, setup, symbolic = request
        is_class = isinstance(getattr(self._function, "__self__", None), type)
        lines = [*reproduction.import_lines(self._capture, module), *setup]
        return reproduction.program(self._capture, is_class, self._values(probe), lines, symbolic)

    def reads_data(self, probe: Probe) -> bool:
        """Returns whether the function needs its tensors' data before it calls a custom op."""
        return fakes.stops_before_its_op(self._call, self._values(probe, blank=True))

    def differentiable(self, probe: Probe) -> tuple[int, ...]:
        """Returns the positions of the arguments that the real kernel gives a gradient."""
        # Some kernels refuse to differentiate one argument, but do the others.
        for among in (range(len(probe.arguments)), self._calls[probe.origin].needs_grad):
            with contextlib.suppress(Exception):
                return self._gradients(self._values(probe), among)
        return ()

    def has_no_gradient(self, request: tuple[Probe, int]) -> bool:
        """Whether a backward pass works, and leaves the argument at a position without a gradient."""
        probe, position = request
        with contextlib.suppress(Exception):
            return not self._gradients(self._values(probe), [position])
        return False

    def gradient_loss(self, request: tuple[Probe, Sequence[int]]) -> str:
        """Returns why a trace would lose these gradients even with right fakes; else empty."""
        probe, wanted = request
        try:
            with fakes.placeholder_fakes([self._capture, *self._inner]), private.fake_mode():
                found = self._gradients(fakes.allocated(self._values(probe, blank=True)), wanted)
        except Exception as error:
            return f"its backward cannot be traced ({first_line(error)})"
        lost = [self._schema.rule_names[i] for i in wanted if i not in found]
        return f"`{lost[0]}` would get none, as the derivative is inside the kernel" if lost else ""

    def require_gradients(
        self, arguments: list[Any], among: Sequence[int]
    ) -> list[tuple[int, torch.Tensor]]:
        """Makes the float tensors at `among` require gradients. Returns them with their positions.

        A written argument is replaced by a copy of its leaf. If no observed call needed its
        gradient, it is an output buffer and is left out.
        """
        trained = self._written & {at for call in self._calls for at in call.needs_grad}
        leaves = [
            (position, tensor.requires_grad_())
            for position in sorted(set(among) - (self._written - trained))
            for tensor in values.tensors_in(arguments[position])
            if tensor.is_floating_point() or tensor.is_complex()
        ]
        with torch.enable_grad():
            arguments[:] = with_copies(arguments, sorted(trained))
        return leaves

    def _gradients(self, arguments: list[Any], among: Sequence[int]) -> tuple[int, ...]:
        leaves = self.require_gradients(arguments, among)
        with torch.enable_grad():
            found = values.gradients(self._call(arguments), [tensor for _, tensor in leaves])
        return tuple(dict.fromkeys(p for (p, _), grad in zip(leaves, found) if grad is not None))


def _digests(states: Sequence[torch.Tensor]) -> object:
    """Returns checksums of generator states.

    A state itself lies in the heap, where a kernel that overruns its result may change it.
    """
    return values.checksums(states)


def _stays_zero(probe: Probe, call: Call, tensor: TensorMeta) -> bool:
    """Returns whether a large resized tensor can be left as zeros. Indices never can."""
    is_resized = probe.fill is Fill.OBSERVED and probe.arguments != call.arguments
    return is_resized and tensor.numel > _LARGE and tensor.dtype not in ("int32", "int64")


def _effect() -> str:
    return confinement.current.effect() if confinement.current else ""


def _failure(error: BaseException) -> Outcome:
    """Returns the outcome for an error: a rejection, unless one of this tool's limits caused it."""
    message = first_line(error)
    if isinstance(error, PermissionError):
        return Outcome(
            Status.UNUSABLE, message=message, effect=f"it changes {error.filename or 'the system'}"
        )
    is_limit = isinstance(error, (MemoryError, torch.OutOfMemoryError)) or _OWN_LIMITS.search(
        message
    )
    return Outcome(Status.UNUSABLE if is_limit else Status.REJECTED, message=message)


def _is_intact(value: Any, meta: Any) -> bool:
    """Returns whether a written argument still has its metadata and its canary bytes."""
    ends = (
        torch.empty(0, dtype=torch.uint8, device=t.device).set_(t.untyped_storage())[-CANARY:]
        for t in values.tensors_in(value)
    )
    return values.describe(value) == meta and all(end.cpu().eq(CANARY_BYTE).all() for end in ends)
