"""The eager model's results, writes and gradients, with which every other mode is compared."""

import math
import random
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from codegen.diagnostics.stacks import first_line
from codegen.observe import agreement, private, python_state, stacks, values
from codegen.observe.capture.eager import taken_branch
from codegen.observe.cases.loading import Subject
from codegen.observe.cases.state import ModelState, make_lazy_modules
from codegen.process import accelerators, simulation

#: One run's values, by a name such as `result 0`.
Values = dict[str, Any]

#: In a run's values, the error of a backward pass that raised.
_BACKWARD, _GRADIENT = "the backward pass", "the gradient of "
#: Starts the name of an entry with no value, for each buffer that the backward pass writes to.
_REWRITES = "the backward pass changes "
#: The rounding noise of a gradient is at least this many epsilons of the largest one.
_NOISE = 8
#: A long sum errs by about the root of its length, in epsilons. This many times that is allowed.
_SUM_MARGIN = 4
#: Seeds for a model that draws from the global generator of NumPy or Python.
_SEEDS = 6
#: Further runs in which a value must change, if it changes in eager. One may repeat by chance.
_RERUNS = 3


class ModelRaises(Exception):
    """The eager model has raised. The message is the first line of its error."""


class Reference:
    """Runs the eager model twice on each of `calls`. Raises ModelRaises."""

    def __init__(self, subject: Subject, calls: Sequence[Subject]) -> None:
        self.subject, self.calls, self._draws = subject, calls, False
        try:
            with private.eager_control_flow(taken_branch):
                make_lazy_modules(subject)
                self._state = ModelState(subject.model)
                pairs = [[self.run(subject.model, call) for _ in range(2)] for call in calls]
                # A trace saves one draw from NumPy or Python, which may suit one seed by luck.
                seeds = range(1, _SEEDS) if self._draws else ()
                self._reseeded = {
                    seed: self.run(subject.model, calls[0], False, seed) for seed in seeds
                }
        except Exception as error:
            if not stacks.is_users_error(error):
                raise
            raise ModelRaises(first_line(error)) from None
        # A backward pass that works only once is the model's own fault, and every later run has it.
        self.values = [second if _BACKWARD in second else first for first, second in pairs]
        #: For each call, the values that differ between two eager runs from the same seeds.
        self.unsteady = [set(_differences(second, first)) for first, second in pairs]

    def difference(self, module: Any, index: int, trains: bool) -> str:
        """Returns how `module` differs from the eager model on one of the calls, if it does."""
        wanted, unsteady = self.values[index], self.unsteady[index]
        found = self.run(module, self.calls[index], trains)
        if _BACKWARD in found and _BACKWARD not in wanted:
            raise RuntimeError(f"its backward pass raises {found[_BACKWARD]}")
        for name in (n for n in found if n.startswith(_REWRITES) and n not in wanted):
            return name
        for name, reason in _differences(found, wanted).items():
            if name not in unsteady or _kind(found[name]) != _kind(wanted[name]):
                return f"{name}: {reason}"
        for seed, values_there in self._reseeded.items() if index == 0 else ():
            again = _differences(self.run(module, self.calls[0], False, seed), values_there)
            for name in again.keys() - unsteady:
                return f"with another seed, {name}: {again[name]}"
        if varying := unsteady & found.keys():
            # Values that change from run to run cannot be compared, but they must still change.
            runs = (self.run(module, self.calls[index], trains) for _ in range(_RERUNS))
            if not any(_differences(again, found) for again in runs):
                return (
                    f"{min(varying)} changes from one eager run to the next, and here it does not"
                )
        return ""

    def run(self, module: Any, call: Subject, trains: bool = True, seed: int = 0) -> Values:
        """Runs `module`, and restores the model. Returns the results, writes and gradients."""
        inputs, is_grad_enabled = call.inputs(), torch.is_grad_enabled()
        try:
            with torch.random.fork_rng(devices=accelerators.cuda_devices_in_use()):
                for set_seed in (torch.manual_seed, np.random.seed, random.seed):
                    set_seed(seed)
                generators = python_state.generators()
                returned = stacks.run_users_code(module, *inputs[0], **inputs[1])
                self._draws |= bool(python_state.drawn_since(generators))
                results = private.pytree.tree_leaves(returned)
                # A result may be part of the model's state, or of a kernel's.
                found = {f"result {i}": _copy(value) for i, value in enumerate(results)}
                tensors = values.tensors_in(private.pytree.tree_leaves(inputs))
                found |= {f"input {i} afterwards": tensor for i, tensor in enumerate(tensors)}
                found |= {"the number of results": len(results)}
                buffers = {name: _copy(buffer) for name, buffer in _buffers(module).items()}
                found |= {f"the buffer {name} afterwards": b for name, b in buffers.items()}
                if trains:
                    found |= _gradients(module, results, tensors)
                    found |= _rewritten(module, buffers)
                return found
        finally:
            # A program that raises inside `no_grad` leaves gradients off.
            torch.set_grad_enabled(is_grad_enabled)
            self._state.restore()
            own = _buffers(self.subject.model)
            for name, buffer in _buffers(module).items():
                # An exported program may have buffers of its own.
                if name in own and buffer is not own[name] and buffer.shape == own[name].shape:
                    buffer.data = own[name].detach().clone()


def checksums(subject: Subject) -> dict[str, object]:
    """A job: returns a checksum of each of the eager model's values that two runs agree in."""
    reference = Reference(subject, [subject])
    found = reference.values[0].items()
    steady = {name: value for name, value in found if name not in reference.unsteady[0]}
    return {
        name: (
            values.checksums([value.contiguous()])
            if torch.is_tensor(value) and values.is_plain(value) and simulation.has_true_values()
            else value if isinstance(value, (int, float, str)) else _kind(value)
        )
        for name, value in steady.items()
    }


def are_alike(first: Values, second: Values) -> bool:
    """Returns whether two runs have the same values, within tolerance."""
    return first.keys() == second.keys() and not _differences(first, second)


def _differences(found: Values, wanted: Values) -> dict[str, str]:
    gradients = [value for name, value in wanted.items() if name.startswith(_GRADIENT)]
    largest = max(map(agreement.scale_of, gradients), default=0)
    terms = _largest_numel(wanted)
    reasons = {}
    for name in (n for n in wanted if n in found and wanted[n] is not None and n != _BACKWARD):
        actual, expected, noise = found[name], wanted[name], 0.0
        if not simulation.has_true_values():
            actual, expected = _kind(actual), _kind(expected)
        elif name.startswith(_GRADIENT):
            noise = _noise(expected.dtype, terms) * largest
        if reason := agreement.mismatch(actual, expected, noise):
            reasons[name] = reason
    return reasons


def _largest_numel(run: Values) -> int:
    """Returns the number of elements in a run's largest result, input or buffer."""
    others = [value for name, value in run.items() if not name.startswith(_GRADIENT)]
    return max((value.numel() for value in others if torch.is_tensor(value)), default=0)


def _noise(dtype: torch.dtype, terms: int) -> float:
    """Returns the relative rounding error of a gradient that is a sum of this many `terms`.

    One that is zero on paper, as of a bias before a BatchNorm, is nothing but that error.
    """
    summed_in = torch.promote_types(dtype, torch.float32)
    of_the_sum = _SUM_MARGIN * math.sqrt(terms) * torch.finfo(summed_in).eps
    return max(_NOISE * torch.finfo(dtype).eps, of_the_sum)


def _kind(value: Any) -> object:
    return (list(value.shape), value.dtype) if torch.is_tensor(value) else type(value).__name__


def _buffers(module: Any) -> dict[str, torch.Tensor]:
    named = ((name.removeprefix("_orig_mod."), buffer) for name, buffer in module.named_buffers())
    return {name: b for name, b in named if values.is_plain(b) and private.has_data(b)}


def _rewritten(module: Any, before: dict[str, torch.Tensor]) -> Values:
    now = _buffers(module) if simulation.has_true_values() else {}
    changed = (n for n, b in now.items() if n in before and agreement.mismatch(b, before[n]))
    return {f"{_REWRITES}the buffer {name}": None for name in changed}


def _copy(value: Any) -> Any:
    return value.detach().clone() if isinstance(value, torch.Tensor) else value


def _gradients(module: Any, results: list[Any], inputs: list[torch.Tensor]) -> Values:
    parameters = {
        name.removeprefix("_orig_mod."): p
        for name, p in module.named_parameters()
        if p.requires_grad
    }
    parameters |= {f"input {i}": t for i, t in enumerate(inputs) if t.requires_grad and t.is_leaf}
    found = dict.fromkeys(parameters)
    try:
        found |= zip(parameters, values.gradients(results, [*parameters.values()]))
    except (RuntimeError, TypeError, ValueError) as error:  # a model need not be trainable
        return {_BACKWARD: first_line(error)}
    return {_GRADIENT + name: grad for name, grad in found.items()}
