"""The ways to run a model, which a repair must leave working. Each is tried in a job of its own."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from types import ModuleType
from typing import Any, NamedTuple

import torch

from codegen.diagnostics.document import suggestion
from codegen.diagnostics.stacks import first_line
from codegen.emit.plan import run_time_messages
from codegen.evidence.capture import Capture, Stack
from codegen.files.errors import FakegenError
from codegen.observe import private, stacks
from codegen.observe.cases.loading import Subject
from codegen.observe.cases.state import attributes_kept
from codegen.observe.packages import Package
from codegen.observe.trace.copies import lost_write
from codegen.observe.trace.reference import ModelRaises, Reference
from codegen.observe.trace.variants import Variants, switch_mode
from codegen.process import output, simulation

#: Inductor's own random numbers and its wider intermediates would differ from eager's.
_LIKE_EAGER = {"fallback_random": True, "emulate_precision_casts": True}
#: By the value of `strict`.
EXPORTS = ("non-strict export", "strict export")
#: The gap of an attempt in which only sizes and dtypes could be compared.
NO_VALUES = "the values of results and gradients: the simulated device has skipped a launch"


class Mode(NamedTuple):
    """One way to run a model. With no `backend` it is exported."""

    name: str
    strict: bool = False
    backend: str = ""
    fullgraph: bool = False
    #: Whether the model is first put into the other of training and eval mode.
    is_switched: bool = False
    variants: Variants = Variants()


class Attempt(NamedTuple):
    """How a Mode fared. With neither `error` nor `difference`, it works."""

    error: str = ""
    difference: str = ""
    stack: Stack = ()
    #: Whether the error is the eager model's, or came before the program could be run.
    is_eager: bool = False
    is_tracing: bool = False
    #: Whether the error is from the check of a rule against a real result.
    is_wrong_rule: bool = False
    #: The values that differ between eager runs, and so were not compared.
    unsteady: Sequence[str] = ()
    gaps: Sequence[str] = ()
    #: An exported program's graph, as text.
    graph: str = ""

    @property
    def failure(self) -> str:
        """The error or the difference; empty if the mode works."""
        return self.error or self.difference


def attempt(
    mode: Mode, package: Package | None, captures: Sequence[Capture] | None, subject: Subject
) -> Attempt:
    """Runs the model in one mode, with or without a package, and compares it with eager.

    With `captures`, an exported program also gets its guards, and is decomposed and read.
    """
    if mode.is_switched:
        switch_mode(subject)
    subject = replace(subject, strict=mode.strict)
    try:
        reference = Reference(subject, mode.variants.calls(subject))
    except ModelRaises as error:
        return Attempt(str(error), is_eager=True)
    loaded, gaps = package.load() if package else None, list[str]()
    found = Attempt(
        unsteady=sorted(set[str]().union(*reference.unsteady)), gaps=gaps, is_tracing=True
    )
    try:
        with output.quiet():
            if mode.backend:
                runs = _compiled(subject, mode)
            else:
                program = guarded_program(subject, loaded if captures is not None else None)
                runs = [(program.module(), captures is not None, "")]
            if captures is not None:
                # Only after decomposition is a write that the schema hides dropped.
                runs.append((program.run_decompositions().module(), False, ""))
                found = found._replace(graph=program.graph_module.print_readable(False))
                if detail := lost_write(program, captures):
                    return found._replace(
                        difference=f"{detail}. Clone the result, or write before the call"
                    )
            found = found._replace(is_tracing=False)
            difference = next(_differences(reference, runs, gaps.append), "")
            skipped = [] if simulation.has_true_values() else [NO_VALUES]
            return found._replace(difference=difference, gaps=[*skipped, *gaps[:1]])
    except Exception as error:
        return found._replace(
            error=first_line(error),
            stack=stacks.of_error(error),
            is_wrong_rule=_is_wrong_rule(error),
        )


def check_backend(name: str) -> None:
    """Raises FakegenError unless torch.compile has such a backend."""
    if name not in (known := torch.compiler.list_backends(())):
        raise FakegenError(
            f"`{name}` is no backend of torch.compile; {suggestion(name, known)}".rstrip("; ")
        )


def guarded_program(subject: Subject, package: ModuleType | None) -> Any:
    """Exports the model, and inserts the package's guards if it has any."""
    with output.quiet(), attributes_kept(subject.model):
        return getattr(package, "insert_guards", lambda program: program)(subject.export())


def _compiled(subject: Subject, mode: Mode) -> list[tuple[Any, bool, str]]:
    """Compiles the model. Returns the runs to compare: it twice, and then the eager model.

    A compiled program may overwrite memory that a kernel keeps, which only later runs show.
    """
    options: Any = _LIKE_EAGER if mode.backend == "inductor" else None
    model = subject.model
    if mode.fullgraph:  # it implies these two, except in the oldest releases
        private.dynamo_config.capture_dynamic_output_shape_ops = True
        private.dynamo_config.capture_scalar_outputs = True
    compiled = torch.compile(model, backend=mode.backend, fullgraph=mode.fullgraph, options=options)
    return [
        (compiled, True, ""),
        (compiled, True, "on a second call, "),
        (model, True, "in the eager model afterwards, "),
    ]


def _differences(
    reference: Reference, runs: Sequence[tuple[Any, bool, str]], note_gap: Callable[[str], None]
) -> Iterator[str]:
    """Yields each way in which a run differs from the reference.

    Each run is a module, whether its gradients count, and words that say which run it is.
    """
    for module, trains, which in runs:
        for index in range(len(reference.calls)):
            is_made_up = index > 0 and not reference.subject.extra_args
            with _may_be_refused(note_gap) if is_made_up else contextlib.nullcontext():
                if difference := reference.difference(module, index, trains):
                    yield f"{which}{'at a second size, ' if index else ''}{difference}"


@contextlib.contextmanager
def _may_be_refused(note_gap: Callable[[str], None]) -> Iterator[None]:
    """Turns an error on a made-up input into a gap: the model's own checks may refuse it."""
    try:
        yield
    except Exception as error:
        if _is_wrong_rule(error):
            raise
        note_gap(f"a second size, which is refused with {first_line(error)}; give `extra_args`")


def _is_wrong_rule(error: Exception) -> bool:
    return run_time_messages()["guard"] in str(error)
