"""Plain export with the generated package, and the program held to the eager model."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import ModuleType
from typing import Any

import torch

from codegen.diagnostics.catalog import rule
from codegen.diagnostics.model import Finding
from codegen.diagnostics.stacks import first_line
from codegen.evidence.capture import Capture
from codegen.observe import private, stacks, values
from codegen.observe.capture.eager import taken_branch
from codegen.observe.cases.loading import Subject
from codegen.observe.trace.copies import lost_write
from codegen.process import accelerators, processes, simulation


class Reference:
    """What the eager model does with each call of the case. It raises if the model does."""

    def __init__(self, subject: Subject) -> None:
        self.subject, self.calls = subject, [subject.args, *filter(None, [subject.extra_args])]
        self.state = {name: buffer.clone() for name, buffer in subject.model.named_buffers()}
        with private.eager_control_flow(taken_branch):
            runs = [
                [_run(subject, subject.model, a, self.state) for _ in range(2)] for a in self.calls
            ]
        #: Each call's results, and those that differ between two eager runs. Of these, only the
        #: metadata can be compared.
        self.runs = [(a, {n for n in a if _mismatch(b.get(n), a[n])}) for a, b in runs]
        self.unsteady = sorted({name for _, names in self.runs for name in names})

    def difference(self, module: Any, trains: bool, count: int | None = None) -> str:
        """On the first `count` calls."""
        for args, (run, unsteady) in zip(self.calls[:count], self.runs):
            found = _run(self.subject, module, args, self.state, trains)
            for name in (name for name in run if name in found and run[name] is not None):
                wanted, actual = run[name], found[name]
                has_values = not (simulation.device() or name in unsteady)
                if not has_values and torch.is_tensor(wanted) and torch.is_tensor(actual):
                    wanted, actual = (wanted.shape, wanted.dtype), (actual.shape, actual.dtype)
                if reason := _mismatch(actual, wanted):
                    return f"{name}: {reason}"
        return ""


def prove(
    reference: Reference, load: Callable[[], ModuleType], captures: Sequence[Capture]
) -> tuple[Any, Finding | None]:
    """The program with its guards in, if export succeeds; and what is wrong, if anything."""
    subject, package = reference.subject, load()
    name, program = "export-failed", None
    try:
        with processes.quiet():
            # A standalone module has no guards.
            program = getattr(package, "insert_guards", lambda p: p)(subject.export())
            # Only after decomposition is a write that the schema hides dropped.
            modules = (program.module(), program.run_decompositions().module())
            name = "program-differs"
            if detail := lost_write(program, captures):
                hint = "Clone the result, or write before the call."
                return program, rule(name).finding(subject.location, hint=hint, detail=detail)
            for module, trains in zip(modules, (True, False)):
                if detail := reference.difference(module, trains):
                    return program, rule(name).finding(subject.location, detail=detail)
    except Exception as error:
        stack = stacks.of_error(error)
        if str(error).startswith("Guard failed: "):
            # The program is sound, but export has narrowed it to sizes like the example's.
            finding = rule("constraint-violation").finding(
                subject.location,
                expression=str(error).removeprefix("Guard failed: "),
                hint="`extra_args` breaks it. Declare that size in `dynamic_shapes`, and make it 2 or more in the example.",
            )
            return program, finding
        where = stacks.blamed(stack, in_forward=False) or subject.location
        return program, replace(rule(name).finding(where, detail=first_line(error)), stack=stack)
    return program, None


def _run(
    subject: Subject,
    module: Any,
    args: tuple[Any, ...],
    state: dict[str, torch.Tensor],
    trains: bool = True,
) -> dict[str, Any]:
    """The results, the inputs afterwards and the gradients, by name."""
    inputs = subject.inputs(args)
    try:
        with torch.random.fork_rng(devices=accelerators.cuda_devices_in_use()):
            torch.manual_seed(0)
            returned = stacks.run_users_code(module, *inputs[0], **inputs[1])
            results = private.pytree.tree_leaves(returned)
        found = {f"result {i}": value for i, value in enumerate(results)}
        tensors = values.tensors_in(private.pytree.tree_leaves(inputs))
        found |= {f"input {i} afterwards": tensor for i, tensor in enumerate(tensors)}
        return found | (_gradients(module, results, tensors) if trains else {})
    finally:
        with torch.no_grad():
            for name, buffer in (*module.named_buffers(), *subject.model.named_buffers()):
                if name in state and buffer.shape == state[name].shape:
                    buffer.copy_(state[name])


def _gradients(module: Any, results: list[Any], inputs: list[torch.Tensor]) -> dict[str, Any]:
    losses = [t.abs().square() for t in values.tensors_in(results) if t.requires_grad]
    parameters = {
        name.removeprefix("_orig_mod."): p
        for name, p in module.named_parameters()
        if p.requires_grad
    }
    parameters |= {f"input {i}": t for i, t in enumerate(inputs) if t.requires_grad and t.is_leaf}
    found = dict.fromkeys(parameters)
    with contextlib.suppress(RuntimeError, TypeError, ValueError):  # a model need not be trainable
        found |= zip(parameters, values.gradients(losses, [*parameters.values()]))
    return {f"the gradient of {name}": grad for name, grad in found.items()}


def _mismatch(actual: Any, wanted: Any) -> str:
    if not isinstance(wanted, (torch.Tensor, float)):
        return "" if actual == wanted else f"{actual!r} for {wanted!r}"
    if isinstance(wanted, torch.Tensor) and torch.is_tensor(actual) and wanted.element_size() == 1:
        actual, wanted = actual.view(torch.uint8), wanted.view(torch.uint8)
    coarse = getattr(wanted, "dtype", None) in (torch.float16, torch.bfloat16)
    try:
        rtol, atol = (3e-2, 3e-2) if coarse else (1e-3, 1e-4)
        torch.testing.assert_close(actual, wanted, rtol=rtol, atol=atol, equal_nan=True)
    except (AssertionError, TypeError) as error:
        return " ".join(str(error).split())[:200]
    return ""
