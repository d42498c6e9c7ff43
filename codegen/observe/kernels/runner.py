"""What the worker does: calls one target's real kernel, or its fake, on probes."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Sequence
from types import NoneType
from typing import Any

import torch

from codegen.evidence.capture import Target
from codegen.evidence.probes import Fill, Outcome, Probe, Status, is_list
from codegen.observe import private, values
from codegen.observe.kernels import fakes, reproduction
from codegen.observe.kernels.filling import CANARY, CANARY_BYTE, Filler
from codegen.observe.stacks import first_line
from codegen.process import accelerators
from codegen.spec.metadata import TensorMeta


class Runner:
    """Each public method answers one request of Worker."""

    def __init__(self, target: Target, copies_aliases: bool, frozen: Collection[int] = ()) -> None:
        self._frozen, self._devices = frozen, target.devices
        self._target, self._schema, self._copies_aliases = target, target.schema, copies_aliases
        self._function, self._filler = target.resolve(), Filler(target.calls)
        declared = (i for i, argument in enumerate(self._schema.arguments) if argument.is_written)
        self._written = {*declared, *(i for call in target.calls for i in call.outcome.written)}

    def _values(self, probe: Probe) -> list[Any]:
        call = self._target.calls[probe.origin]
        if probe.fill is Fill.OBSERVED and probe.arguments == call.arguments:
            return list(values.copy_of(call.values))

        def make(position: int, item: int, value: Any, observed: Any) -> Any:
            if position in self._frozen and values.describe(observed) == value:
                return values.copy_of(observed)
            if type(value) is TensorMeta:
                return self._filler.tensor(probe, position, item, value, position in self._written)
            if is_list(value):
                seen = observed or [None]
                return [
                    make(position, i, each, seen[i % len(seen)]) for i, each in enumerate(value)
                ]
            return values.constant(value, self._schema.arguments[position], observed)

        return [make(i, -1, *pair) for i, pair in enumerate(zip(probe.arguments, call.values))]

    def _call(self, arguments: Sequence[Any]) -> list[Any]:
        args, kwargs = values.split(self._schema, arguments)
        return values.results_of(self._schema, self._function(*args, **kwargs))

    def real(self, probe: Probe, inspect: bool = False) -> Outcome:
        """With `inspect`, also finds what the call writes and whether it draws random numbers."""
        try:
            arguments = self._values(probe)
            before = values.copy_of(arguments) if inspect else []
            # A size that chance decides then shows as one that the data decides.
            accelerators.seed(self._devices, probe.fill)
            states = accelerators.generator_states(self._devices) if inspect else []
            results = self._call(arguments)
            accelerators.synchronize(self._devices)
        except (Exception, SystemExit) as error:
            return Outcome(Status.RAISED, message=first_line(error))
        for position in self._written.difference(self._frozen):
            is_replay = probe.arguments == self._target.calls[probe.origin].arguments
            if not is_replay and not _is_intact(arguments[position], probe.arguments[position]):
                return Outcome(Status.RAISED, message="it resized or overran a buffer")
        if len(results) != len(self._schema.returns):
            return Outcome(Status.RAISED, message=f"it returned {len(results)} results")
        for result, declared in zip(results, self._schema.returns):
            # Nothing holds a Python function to the schema that its observed calls gave it.
            if declared.type.name == "Tensor" and not isinstance(result, (torch.Tensor, NoneType)):
                return Outcome(Status.RAISED, message=f"it returned a {type(result).__name__}")
        outcome = values.outcome_of(arguments, results, self._copies_aliases)
        for index, position, is_same in outcome.aliases:
            # A twin hands back an argument that it always writes, and copies any other.
            if is_same and position in self._written and self._is_plain(index, position):
                described = [*outcome.results]
                described[index] = values.describe(results[index])
                outcome = outcome._replace(results=tuple(described))
        if not inspect:
            return outcome
        random = not all(map(torch.equal, states, accelerators.generator_states(self._devices)))
        return outcome._replace(written=values.changed(before, arguments), random=random)

    def _is_plain(self, result: int, position: int) -> bool:
        parts = (self._schema.returns[result], self._schema.arguments[position])
        return all(part.type.name == "Tensor" for part in parts)

    def inspect(self, probe: Probe) -> Outcome:
        return self.real(probe, inspect=True)

    def compare(self, request: tuple[Probe, Outcome, bool]) -> fakes.Difference | None:
        probe, outcome, symbolic = request
        return fakes.compare(self._schema, self._call, self._blank(probe), outcome, symbolic)

    def _blank(self, probe: Probe) -> list[Any]:
        """The arguments, with tensors still as metadata: a fake needs no data."""
        observed = self._target.calls[probe.origin].values or [None] * len(probe.arguments)

        def make(value: Any, position: int) -> Any:
            if is_list(value):
                return [make(item, position) for item in value]
            return values.constant(value, self._schema.arguments[position], observed[position])

        return [make(value, position) for position, value in enumerate(probe.arguments)]

    def program(self, request: tuple[Probe, Sequence[str], bool]) -> str:
        return reproduction.program(self._target, self._values(request[0]), *request[1:])

    def reads_data(self, probe: Probe) -> bool:
        return fakes.stops_before_its_op(self._schema, self._call, self._blank(probe))

    def differentiable(self, probe: Probe) -> tuple[int, ...]:
        """The arguments that the real kernel gives a gradient."""
        with contextlib.suppress(Exception):
            return self._gradients(self._values(probe))
        # Some kernels refuse to differentiate one argument, but do the others.
        with contextlib.suppress(Exception):
            return self._gradients(self._values(probe), self._target.calls[probe.origin].needs_grad)
        return ()

    def gradient_loss(self, request: tuple[Probe, Outcome, tuple[int, ...]]) -> str:
        """Why tracing would not give these gradients, even with a right fake. It replaces the fake."""
        probe, outcome, wanted = request
        results = outcome.results

        def stand_in(*args: Any, **kwargs: Any) -> Any:
            made = fakes.allocated(list(results))
            return made[0] if len(made) == 1 else tuple(made)

        self._library = private.replace_fake(self._target.name, stand_in)
        try:
            with private.fake_mode():
                found = self._gradients(fakes.allocated(self._blank(probe)), wanted)
        except Exception as error:
            return f"its backward cannot be traced ({first_line(error)})"
        lost = [self._schema.rule_names[i] for i in wanted if i not in found]
        return f"`{lost[0]}` would get none, as the derivative is inside the kernel" if lost else ""

    def _gradients(
        self, arguments: list[Any], among: Sequence[int] | None = None
    ) -> tuple[int, ...]:
        leaves = [
            (position, tensor.requires_grad_())
            for position, value in enumerate(arguments)
            if position not in self._written and (among is None or position in among)
            for tensor in values.tensors_in(value)
            if tensor.is_floating_point() or tensor.is_complex()
        ]
        with torch.enable_grad():
            outputs = [t for t in values.tensors_in(self._call(arguments)) if t.requires_grad]
        if not outputs or not leaves:
            return ()
        seeds = [torch.ones_like(output) for output in outputs]
        found = torch.autograd.grad(outputs, [t for _, t in leaves], seeds, allow_unused=True)
        return tuple(dict.fromkeys(p for (p, _), grad in zip(leaves, found) if grad is not None))


def _is_intact(value: Any, meta: Any) -> bool:
    if values.describe(value) != meta:
        return False
    for tensor in values.tensors_in(value):
        storage: Any = tensor.untyped_storage()
        raw = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage)
        if not bool((raw[-CANARY:] == CANARY_BYTE).all()):
            return False
    return True
