"""The last step of `fix`: compares the repaired model with the eager one, in each way to run it.

The "proof" is a test: export and `torch.compile` are run, and their results are compared.
"""

import functools
import os
import shlex
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from codegen.diagnostics.catalog import rule
from codegen.diagnostics.model import Finding
from codegen.emit import python
from codegen.evidence.capture import Capture
from codegen.files.disk import write_users_file
from codegen.observe import stacks
from codegen.observe.deploy import proof as onnx_proof
from codegen.observe.packages import Package
from codegen.observe.trace import modes, variants
from codegen.observe.trace.modes import EXPORTS, Attempt, Mode
from codegen.observe.trace.variants import Variants
from codegen.process import jobs, simulation
from codegen.process.jobs import Died, Failed, Job
from codegen.repair.hosting import Run

#: It traces as Inductor does, and needs no compiler.
TRACING_BACKEND = "aot_eager"
_NARROWED = "Guard failed: "
_BACKEND_ERRORS = ("InductorError", "BackendCompilerFailed", "InvalidCxxCompiler")
_OTHER_MODE = ". If that mode calls other ops, run `fix` on the model in that mode too"
_ONLY_GRADIENTS = (
    "The results agree, and a gradient does not: export drops the `backward` of an "
    "`autograd.Function`, and hooks. If nobody trains the model, run with `--no-grad`."
)
_WITHOUT_REPAIR = (
    "It differs without the repair too. If rounding is the cause, as with a tie in `topk`, "
    "run with `--backend aot_eager`."
)


@dataclass(frozen=True)
class Proof:
    """What running the repaired model under export and `torch.compile` has shown."""

    findings: Sequence[Finding] = ()
    #: On the other ways to run the model that do not work, with the repair or without.
    notes: Sequence[str] = ()
    #: The results and gradients whose values differ between eager runs, and so were not compared.
    unsteady: Sequence[str] = ()
    gaps: Sequence[str] = ()
    #: The exported graph's text, if export succeeded.
    graph: str = ""
    variants: Variants = Variants()
    #: What was shown of the ONNX file, if one was written.
    onnx: str = ""


def proof_of(
    run: Run, package: Package, captures: Sequence[Capture], backend: str, has_state: bool
) -> Proof:
    """Proves export, and if the model has custom ops every other mode.

    With `has_state`, an op whose calls are kept explains why two eager runs may differ.
    """
    found = _variants(run)
    backend, caveats = _usable(backend)
    own = Mode(EXPORTS[run.case.strict], run.case.strict, variants=found)
    others = list(_other_modes(own, backend)) if captures or run.findings else []
    works = [functools.partial(modes.attempt, mode, package, None) for mode in others]
    export = functools.partial(modes.attempt, own, package, captures)
    first, *rest = _results(run, [export, *works])
    if isinstance(first, Died):
        failure = rule("export-failed").finding(detail=f"its process {first}")
        return Proof([_not_run(run, own, first) if isinstance(first, Failed) else failure])
    gaps = [*found.gaps, *first.gaps, *(caveats if others else ())]
    proof = Proof([], [], first.unsteady, gaps, first.graph, found)
    if first.failure:
        return replace(proof, findings=[_export_finding(run, first)])
    if first.unsteady and not has_state:
        detail = f"two eager runs differ in {', '.join(first.unsteady)}, and no op is the cause"
        hint = "Seed or reset the model's state in `forward`, so that its values can be compared."
        finding = rule("check-not-run").finding(
            run.case.location, hint=hint, mode=own.name, detail=detail
        )
        return replace(proof, findings=[finding])
    after = list(zip(others, rest))
    if others and backend != TRACING_BACKEND and (error := _backend_error(rest[0])):
        # The backend cannot build this model, which says nothing of how it traces.
        tracing = others[0]._replace(backend=TRACING_BACKEND)
        again = _results(run, [functools.partial(modes.attempt, tracing, package, None)])
        after.append((tracing._replace(name=f"torch.compile with {TRACING_BACKEND}"), again[0]))
        gap = f"{backend.title()}: it raises {error}, so torch.compile ran with {TRACING_BACKEND}"
        proof = replace(proof, gaps=[*gaps, gap])
    harm = list(_harm(run, after))
    findings = [each for each in harm if isinstance(each, Finding)]
    notes = [each for each in harm if isinstance(each, str)]
    return replace(proof, findings=findings, notes=notes)


def with_onnx(proof: Proof, run: Run, package: Package, path: Path) -> Proof:
    """Returns `proof` with that of the model in ONNX, which goes to `path` unless it fails."""
    draft = Path(tempfile.mkdtemp(dir=run.hosts.folder), path.name)
    work = functools.partial(onnx_proof.attempt, package, proof.variants, draft)
    ((_, result),) = jobs.in_parallel(run.origin, [work], run.slow_seconds)
    if isinstance(result, Died):
        result = onnx_proof.Conversion(f"cannot be made: its job {result}")
    if result.failure:
        failure = rule("onnx-failed").finding(run.case.location, detail=result.failure)
        return replace(proof, findings=[*proof.findings, failure])
    # The weights of a large model are a second file, which must be there first.
    for file in sorted(draft.parent.iterdir(), key=lambda file: file == draft):
        write_users_file(path.with_name(file.name), file.read_bytes())
    sizes = "two sizes" if result.compared > 1 else "the example's size"
    agrees = f", and ONNX Runtime agrees with the eager model at {sizes}" if result.compared else ""
    return replace(
        proof,
        findings=[*proof.findings, *(_custom_node(run, *node) for node in result.nodes)],
        gaps=[*proof.gaps, *result.gaps],
        onnx=f"{path} passes onnx.checker{agrees}.",
    )


def _custom_node(run: Run, op: str, node: str) -> Finding:
    capture = run.captures.get(op)
    where = stacks.blamed(capture.sites[0][0].stack) if capture and capture.sites else None
    finding = rule("onnx-custom-node").finding(where or run.case.location, op=op, detail=node)
    if capture is None:
        return finding
    schema = capture.declared or capture.schema
    reference = f"def {schema.name}{python.signature(schema)}: ..."
    details = (("func", str(schema)), ("reference to write", reference))
    return replace(finding, details=details)


def _backend_error(result: Attempt | Died) -> str:
    is_backends = isinstance(result, Attempt) and result.error.startswith(_BACKEND_ERRORS)
    return result.error if is_backends and isinstance(result, Attempt) else ""


def exports(run: Run, strict: bool, package: Package | None) -> bool:
    """Whether the case exports in this mode and agrees with eager, with `package` imported."""
    mode = Mode(EXPORTS[strict], strict)
    (result,) = _results(run, [functools.partial(modes.attempt, mode, package, None)])
    return isinstance(result, Attempt) and not result.failure


def _variants(run: Run) -> Variants:
    """Finds in a job the second size and the other training mode at which to run the model."""
    try:
        with Job(run.origin, variants.find, run.hosts.scratch()) as job:
            found: Variants = job.receive(run.slow_seconds)
            return found
    except Died as death:
        return Variants(
            gaps=(
                f"a second size, and the other of training and eval mode: the job that tried them {death}",
            )
        )


def _usable(backend: str) -> tuple[str, list[str]]:
    """Returns the backend to compile with, and a line that says so if it is not the wanted one."""
    compilers = shlex.split(os.environ.get("CXX", ""))[:1] or ["g++", "clang++"]
    if backend != "inductor" or (not simulation.device() and any(map(shutil.which, compilers))):
        return backend, []
    cause = "the device is simulated" if simulation.device() else "there is no C++ compiler"
    return TRACING_BACKEND, [f"Inductor: {cause}, so torch.compile ran with {TRACING_BACKEND}"]


def _other_modes(own: Mode, backend: str) -> Iterator[Mode]:
    """Yields the other ways to run the model, slowest first so that the rest run beside it."""
    yield Mode("torch.compile", backend=backend, variants=own.variants)
    if own.variants.has_other_mode:
        after = "after switching between training and eval mode"
        yield Mode(f"torch.compile {after}", backend=backend, is_switched=True)
        yield Mode(f"{own.name} {after}", own.strict, is_switched=True)
    yield Mode(EXPORTS[not own.strict], not own.strict)
    yield Mode("torch.compile with fullgraph", backend=TRACING_BACKEND, fullgraph=True)


def _results(run: Run, works: Sequence[jobs.Work]) -> list[Attempt | Died]:
    finished = dict(jobs.in_parallel(run.origin, works, run.slow_seconds))
    return [finished[index] for index in range(len(works))]


def _export_finding(run: Run, attempt: Attempt) -> Finding:
    where = run.case.location
    if attempt.is_eager:
        return rule("model-failed").finding(
            where, detail=f"raises {attempt.error} when it is run again"
        )
    if _NARROWED in attempt.error:
        # The program is sound, but export has narrowed it to sizes like the example's.
        hint = "`extra_args` breaks it. Declare that size in `dynamic_shapes`, and make it 2 or more in the example."
        expression = attempt.error.partition(_NARROWED)[2]
        return rule("constraint-violation").finding(
            where, subject="the model", expression=expression, hint=hint
        )
    name = "export-failed" if attempt.error and attempt.is_tracing else "program-differs"
    where = stacks.blamed(attempt.stack, in_forward=False) or where
    finding = rule(name).finding(where, hint=_gradient_hint(attempt), detail=attempt.failure)
    return replace(finding, stack=attempt.stack)


def _gradient_hint(attempt: Attempt) -> str:
    is_gradient = "the gradient of " in attempt.difference or "its backward pass" in attempt.error
    return _ONLY_GRADIENTS if is_gradient else ""


def _harm(run: Run, after: Sequence[tuple[Mode, Attempt | Died]]) -> Iterator[Finding | str]:
    """Yields a finding for what the package breaks, and a note on a mode that fails without it too."""
    failed = [(mode, r) for mode, r in after if isinstance(r, Died) or r.failure]
    before = _results(
        run, [functools.partial(modes.attempt, mode, None, None) for mode, _ in failed]
    )
    for (mode, result), earlier in zip(failed, before):
        deaths = [each for each in (result, earlier) if isinstance(each, Died)]
        if unfinished := [death for death in deaths if isinstance(death, Failed) or death.hung]:
            yield _not_run(run, mode, unfinished[0])
            continue
        now, then = (Attempt(f"it {r}") if isinstance(r, Died) else r for r in (result, earlier))
        where = run.case.location
        if not then.failure:
            detail = f"fails: {now.failure}"
            yield rule("repair-does-harm").finding(where, mode=mode.name, detail=detail)
        elif now.difference or now.is_wrong_rule or (deaths and not isinstance(earlier, Died)):
            hint = _WITHOUT_REPAIR if then.difference else _gradient_hint(now)
            detail = f"under {mode.name}, {now.failure}"
            yield rule("program-differs").finding(where, hint=hint, detail=detail)
        else:
            advice = _OTHER_MODE if mode.is_switched else ""
            yield f"{mode.name} fails with the repair as it does without: {now.error}{advice}"


def _not_run(run: Run, mode: Mode, death: Died) -> Finding:
    detail = f"its job {death}"
    return rule("check-not-run").finding(run.case.location, mode=mode.name, detail=detail)
