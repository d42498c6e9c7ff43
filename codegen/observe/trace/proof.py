"""Plain export with the generated package, and the program held to the eager model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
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
from codegen.observe.cases.state import ModelState, attributes_kept
from codegen.observe.packages import Package
from codegen.observe.trace.copies import lost_write
from codegen.process import accelerators, output, simulation

#: In a run's values, the error of a backward pass that raised.
_BACKWARD = "the backward pass"


@dataclass(frozen=True)
class Proof:
    findings: Sequence[Finding]
    #: On the other ways to run the model that do not work, with the repair or without.
    notes: Sequence[str] = ()
    #: The results and gradients whose values differ between eager runs, and so were not compared.
    unsteady: Sequence[str] = ()
    #: The exported graph's text, if export succeeded.
    graph: str = ""


class Reference:
    """What the eager model does with each call of the case. It raises if the model does."""

    def __init__(self, subject: Subject) -> None:
        self.subject, self.calls = subject, [subject.args, *filter(None, [subject.extra_args])]
        if any(map(torch.nn.parameter.is_lazy, subject.model.parameters())):
            subject.model(*subject.inputs()[0], **subject.inputs()[1])
        self.state = ModelState(subject.model)
        with private.eager_control_flow(taken_branch):
            runs = [
                [_run(subject, subject.model, a, self.state) for _ in range(2)] for a in self.calls
            ]
        #: Each call's results, and those that differ between two eager runs. Of these, only the
        #: metadata can be compared.
        self.runs = [(a, {n for n in a if _mismatch(b.get(n), a[n])}) for a, b in runs]
        self.unsteady = sorted({name for _, names in self.runs for name in names})

    @classmethod
    def of(cls, subject: Subject) -> "Reference | str":
        """Returns what the model raises, if it does."""
        try:
            return cls(subject)
        except Exception as error:
            if not stacks.of_error(error):  # none of the user's code is on its stack
                raise
            return f"raises {first_line(error)} when it is run again"

    def difference(self, module: Any, trains: bool) -> str:
        """How `module` differs from the eager model, if it does."""
        for args, (run, unsteady) in zip(self.calls, self.runs):
            found = _run(self.subject, module, args, self.state, trains)
            if _BACKWARD in found and _BACKWARD not in run:
                return f"its backward pass raises {found[_BACKWARD]}"
            for name in (n for n in run if n in found and run[n] is not None and n != _BACKWARD):
                wanted, actual = run[name], found[name]
                has_values = not (simulation.device() or name in unsteady)
                if not has_values and torch.is_tensor(wanted) and torch.is_tensor(actual):
                    wanted, actual = (wanted.shape, wanted.dtype), (actual.shape, actual.dtype)
                if reason := _mismatch(actual, wanted):
                    return f"{name}: {reason}"
        return ""


def prove(package: Package, captures: Sequence[Capture], subject: Subject) -> Proof:
    """A job: exports the model with the package, and holds the program to the eager model."""
    reference = Reference.of(subject)
    if isinstance(reference, str):
        return Proof([rule("model-failed").finding(subject.location, detail=reference)])
    program, finding = _exported(reference, package.load(), captures)
    graph = program.graph_module.print_readable(print_output=False) if program else ""
    return Proof([finding] if finding else [], (), reference.unsteady, graph)


def guarded_program(subject: Subject, package: ModuleType) -> Any:
    """The exported program, with guards unless the package is a standalone module."""
    with output.quiet(), attributes_kept(subject.model):
        return getattr(package, "insert_guards", lambda p: p)(subject.export())


def _exported(
    reference: Reference, package: ModuleType, captures: Sequence[Capture]
) -> tuple[Any, Finding | None]:
    """The program, if export succeeds; and what is wrong, if anything."""
    subject = reference.subject
    name, program = "export-failed", None
    try:
        with output.quiet():
            program = guarded_program(subject, package)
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
    state: ModelState,
    trains: bool = True,
) -> dict[str, Any]:
    """The results, the inputs afterwards and the gradients, by name."""
    inputs = subject.inputs(args)
    try:
        with torch.random.fork_rng(devices=accelerators.cuda_devices_in_use()):
            torch.manual_seed(0)
            returned = stacks.run_users_code(module, *inputs[0], **inputs[1])
            results = private.pytree.tree_leaves(returned)
        # A result may be part of the model's state, which is about to be put back.
        found = {f"result {i}": _detached(value) for i, value in enumerate(results)}
        tensors = values.tensors_in(private.pytree.tree_leaves(inputs))
        found |= {f"input {i} afterwards": tensor for i, tensor in enumerate(tensors)}
        return found | (_gradients(module, results, tensors) if trains else {})
    finally:
        state.restore()


def _detached(value: Any) -> Any:
    return value.detach().clone() if isinstance(value, torch.Tensor) else value


def _gradients(module: Any, results: list[Any], inputs: list[torch.Tensor]) -> dict[str, Any]:
    losses = [t.abs().square() for t in values.tensors_in(results) if t.requires_grad]
    parameters = {
        name.removeprefix("_orig_mod."): p
        for name, p in module.named_parameters()
        if p.requires_grad
    }
    parameters |= {f"input {i}": t for i, t in enumerate(inputs) if t.requires_grad and t.is_leaf}
    found = dict.fromkeys(parameters)
    try:
        found |= zip(parameters, values.gradients(losses, [*parameters.values()]))
    except (RuntimeError, TypeError, ValueError) as error:  # a model need not be trainable
        return {_BACKWARD: first_line(error)}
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
