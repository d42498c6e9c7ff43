"""What a kernel does besides returning: writes, aliases, offsets and gradients."""

from collections.abc import Callable, Collection, Iterator, Sequence

from codegen.evidence import probes
from codegen.evidence.comparison import Fault
from codegen.evidence.log import ProbeLog
from codegen.evidence.probes import Fill, Outcome, Probe
from codegen.examine.task import Task
from codegen.observe.kernels.runner import Runner
from codegen.observe.kernels.worker import Worker
from codegen.process.jobs import Died, Failed
from codegen.spec.dtypes import DTYPES, FLOATING
from codegen.spec.schema import Schema


def _witness(
    log: ProbeLog, shows: Callable[[Outcome], object], ignored: Collection[Probe] = ()
) -> Probe | None:
    """An observed call that shows something, or a sound probe that shows it twice."""
    for probe, outcome in log.accepted:
        if shows(outcome) and probe not in ignored:
            tensors = probes.tensors(probe.arguments + outcome.results).values()
            is_sound = probe.fill < Fill.PADDED and all(tensor.numel for tensor in tensors)
            if probe in log.observed or (is_sound and log.confirm([probe])):
                return probe
    return None


def writes(log: ProbeLog, schema: Schema) -> dict[int, Probe]:
    """The arguments that are written although `schema` does not say so, each with such a call."""
    undeclared = (at for at, argument in enumerate(schema.arguments) if not argument.is_written)
    found = ((at, _witness(log, lambda outcome: at in outcome.written)) for at in undeclared)
    return {position: probe for position, probe in found if probe}


def aliases(
    log: ProbeLog, schema: Schema, needs_rule: bool, refused: Collection[Probe] = ()
) -> Iterator[Fault]:
    """A fake may follow a declared alias or an offset. A rule cannot, so its op needs a twin.

    No trace holds the calls that the op's fake has `refused`, for as long as that fake stays.
    """
    ignored = () if needs_rule else refused
    for index, result in enumerate(schema.returns):
        probe = _witness(
            log, lambda outcome: any(alias[0] == index for alias in outcome.aliases), ignored
        )
        if probe and (needs_rule or not result.aliases):
            at = next(alias[1] for alias in log.outcomes[probe].aliases if alias[0] == index)
            other = f"`{schema.rule_names[at]}`" if at >= 0 else "another result"
            how = f"is {other} or a view of it, which torch.compile cannot functionalise"
            detail = f"result {index} {how if result.aliases else f'shares memory with {other}'}"
            yield Fault("undeclared-alias", detail, probe=probe)
        elif needs_rule and (probe := _witness(log, lambda outcome: index in outcome.shifted)):
            yield Fault("unaligned-result", f"result {index}", probe=probe)


def outside_effect(log: ProbeLog) -> str:
    """What a call that the kernel accepts has tried to change outside its process, if any has."""
    return next((outcome.effect for _, outcome in log.accepted if outcome.effect), "")


def gradients(
    task: Task, worker: Worker, may_call: bool, has_twin: bool
) -> tuple[Sequence[int], list[Fault]]:
    """The arguments that a twin must differentiate, and whether tracing needs one to do that."""
    capture = task.capture
    observed = [probe for probe, _ in capture.observed]
    trained = [probe for probe in observed if capture.calls[probe.origin].needs_grad]
    asks = may_call and (trained or has_twin)
    answers = worker.ask_autograd(Runner.differentiable, trained or observed) if asks else []
    found = [answer for answer in answers if not isinstance(answer, Died)]
    # If the kernel cannot be asked, no gradient must be dropped.
    given = probes.tensors(capture.calls[0].arguments).items()
    floats = [at for (at, _), t in given if DTYPES[t.dtype].category >= FLOATING]
    unknown = [[at for at in floats if at not in capture.calls[0].outcome.written]]
    positions = sorted(set[int]().union(*(found or unknown)))
    if not (found and trained) or has_twin or capture.is_catch_all:
        return positions, []
    wanted = [at for at in capture.calls[trained[0].origin].needs_grad if at in positions]
    loss = worker.ask_autograd(Runner.gradient_loss, [(trained[0], wanted)])[0] if wanted else ""
    if isinstance(loss, Failed):
        raise loss
    detail = loss if isinstance(loss, str) else f"tracing its backward {loss}"
    return positions, [Fault("lost-gradient", detail)] if detail else []
