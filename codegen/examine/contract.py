"""All that a compiler assumes of a custom op, as a table of checks.

The table is `CONTRACT`, near the end. A check is given the op and its log of probes, and yields a
Breach for each way in which the op breaks its row. A breach names a failure rule of
`yaml/rules.yaml`, whose `generate` says what repairs it: a fake, a wrapper op, or keeping every
call. `Breach.needs` says what that wrapper op must do. With no `generate` the fault is only
reported; the trait `refuses` also keeps the op from getting an entry.

To write a check:

- The log has metadata, and no tensor's values. To look at values, add a function to
  `observe/kernels/experiments.py`, and if `op.may_call`, run it with `op.worker.ask_kernel`.
- Each check runs at least twice for an op, so put such a call behind `op.once`.
- On a simulated device (`simulated.is_simulated`), a compiled kernel gives no true values.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from codegen.evidence import probes
from codegen.evidence.capture import TRITON
from codegen.evidence.comparison import Fault
from codegen.evidence.log import ProbeLog
from codegen.evidence.probes import Fill, Outcome, Probe
from codegen.examine import fakes, references, simulated
from codegen.examine.planner import Breach, Counts, Needs
from codegen.examine.report import Stop
from codegen.examine.subject import Examined
from codegen.observe.kernels import experiments
from codegen.observe.kernels.runner import Runner
from codegen.process.jobs import Failed
from codegen.spec.metadata import TensorMeta, dense_strides
from codegen.spec.schema import Schema

#: Accepted calls that must all leave an argument alone, before its write is called unused.
_ENOUGH_CALLS = 30
#: Calls whose backward is watched for writes: the observed ones, then other flags and layouts.
_BACKWARD_CALLS = 16


def _breach(rule: str, detail: str = "", probe: Probe | None = None, **more: object) -> Breach:
    """Returns a breach of the failure rule that is named `rule`, shown by the call `probe`.

    `detail` fills `{detail}` in the rule's message. `more` are Breach's `needs` and `counts`.
    """
    return Breach(Fault(rule, detail, probe=probe), **more)  # type: ignore[arg-type]


def _witness(
    log: ProbeLog, shows: Callable[[Outcome], object], ignored: Collection[Probe] = ()
) -> Probe | None:
    """Returns the first accepted call for which `shows(outcome)` is true, or None.

    A call that the program did not make counts only if it has no empty tensor, has a fill that
    keeps it valid, and gives the same outcome again in a new process.
    """
    for probe, outcome in log.accepted:
        if shows(outcome) and probe not in ignored:
            tensors = probes.tensors(probe.arguments + outcome.results).values()
            is_sound = probe.fill < Fill.PADDED and all(tensor.numel for tensor in tensors)
            if probe in log.observed or (is_sound and log.confirm([probe])):
                return probe
    return None


def _names(op: Examined, positions: Collection[int]) -> str:
    return " and ".join(f"`{op.schema.rule_names[at]}`" for at in positions)


# Results have the fake's metadata


def has_right_fake(op: Examined, log: ProbeLog) -> Iterator[Breach]:
    """Yields the faults of the op's fake, and what tracing found that its rule must change."""
    yield from map(Breach, op.once(fakes.examined).faults)
    if op.task.is_undecided and not op.saved:
        detail = "it branches on a size that the data decides"
        yield _breach("fake-kernel-raises", detail, counts=Counts.IF_ALONE)
    if op.task.assume:
        yield _breach("data-dependent-expression")


#: Tried where a rule would have to branch on a size that the data decides.
UNSTEADY = _breach("unsteady-result", needs=Needs(flags=("uniform",)))


# The caller owns each result


def owns_results(op: Examined, log: ProbeLog) -> Iterator[Breach]:
    """Yields a breach for a result that is an alias, has an offset, or is memory that the op keeps."""
    if not op.wrapper:
        yield from _aliases(op, log)
    yield Breach(None, Needs(fresh=tuple(_not_always_returned(op, log))))
    if op.wrapper and op.wrapper.copy:
        return
    # Without repeats, only the program's own calls can show who holds a result.
    shown = [(probe, found.kept) for probe, found in op.repeats]
    seen = [(probe, outcome.held) for probe, outcome in op.capture.observed]
    for probe, kept in (pair for pair in shown or seen if pair[1]):
        counts = Counts.ALWAYS if shown else Counts.IF_WRITTEN
        detail = f"{'keeps' if shown else 'may keep'} the memory of result {kept[0]}"
        yield _breach("shared-result", detail, probe, needs=Needs(flags=("copy",)), counts=counts)
        return


def _not_always_returned(op: Examined, log: ProbeLog) -> Iterator[int]:
    """Yields the results that are a written argument only for some calls, as after `.contiguous()`."""
    first = op.capture.calls[0].outcome
    written = log.outcomes[log.observed[0]].written
    for alias in (a for a in first.aliases if a[2] and a[1] in written):
        if _witness(log, lambda outcome: alias not in outcome.aliases):
            yield alias[0]


def _aliases(op: Examined, log: ProbeLog) -> Iterator[Breach]:
    """Yields a breach for each result that shares memory, or does not start at its storage's start.

    A fake may follow a view or an offset that the schema declares. A rule cannot.
    """
    refused = op.once(fakes.examined).refused
    for index, result in enumerate(op.schema.returns):

        def is_alias(outcome: Outcome) -> bool:
            return any(alias[0] == index for alias in outcome.aliases)

        # No trace holds the calls that the fake refuses, for as long as that fake stays.
        traced = _witness(log, is_alias, refused)
        if probe := traced or _witness(log, is_alias):
            at = next(alias[1] for alias in log.outcomes[probe].aliases if alias[0] == index)
            if at >= 0 and not result.is_written and (write := _write_through(op, result.aliases)):
                yield _breach(
                    "write-through-alias",
                    f"{_names(op, [at])}, and {write}",
                    probe,
                    counts=Counts.IF_WRAPPED,
                )
            other = _names(op, [at]) if at >= 0 else "another result"
            how = f"is {other} or a view of it, which torch.compile cannot functionalise"
            detail = f"result {index} {how if result.aliases else f'shares memory with {other}'}"
            counts = Counts.ALWAYS if traced and not result.aliases else Counts.IF_RULE
            if not op.is_plain_function:
                yield _breach("undeclared-alias", detail, probe, counts=counts)
        elif not op.is_plain_function and (probe := _witness(log, lambda o: index in o.shifted)):
            yield _breach("unaligned-result", f"result {index}", probe, counts=Counts.IF_RULE)


def _write_through(op: Examined, declared: object) -> str:
    """Returns why a copy of an aliased result may lose a write, or "" if it cannot.

    `fix` reads that off the graph instead.
    """
    if op.profile.proves or not op.profile.merges:
        return ""
    if op.task.is_made_up:
        return "its schema lets callers write through it" if declared else ""
    return "the program then writes to one of the two" if op.capture.is_written_through else ""


# Only declared arguments change, and only in value


def undeclared_writes(log: ProbeLog, schema: Schema) -> dict[int, Probe]:
    """Maps each argument that is written, though `schema` does not say so, to such a call."""
    undeclared = (at for at, argument in enumerate(schema.arguments) if not argument.is_written)
    found = ((at, _witness(log, lambda outcome: at in outcome.written)) for at in undeclared)
    return {position: probe for position, probe in found if probe}


def writes_as_declared(op: Examined, log: ProbeLog) -> Iterator[Breach]:
    """Yields a breach for an argument that is resized, written undeclared, or declared in vain."""
    for probe, outcome in op.capture.observed:
        if outcome.resized:
            yield _breach("resized-argument", _names(op, outcome.resized), probe)
            break
    needs = Needs(written=tuple(undeclared_writes(log, op.capture.schema)))
    written = {} if op.is_plain_function else undeclared_writes(log, op.schema)
    if written:
        first = next(iter(written.values()))
        yield _breach("undeclared-mutation", _names(op, written), first, needs=needs)
    else:
        yield Breach(None, needs)
    schema = op.saved.fake_schema if op.saved else op.schema
    declared = (at for at, argument in enumerate(schema.arguments) if argument.is_written)
    unused = [at for at in declared if _is_never_written(at, log)]
    if unused and not simulated.is_simulated(op.capture):
        yield _breach("unused-write", _names(op, unused))


def _is_never_written(position: int, log: ProbeLog) -> bool:
    def is_given(probe: Probe) -> bool:
        return any(
            at == position and t.numel for (at, _), t in probes.tensors(probe.arguments).items()
        )

    outcomes = [outcome for probe, outcome in log.accepted if is_given(probe)]
    return len(outcomes) >= _ENOUGH_CALLS and not any(position in o.written for o in outcomes)


# The same arguments give the same results


def has_only_effects(op: Examined) -> bool:
    """Whether the op has no result and no write, so that all it does lies outside torch."""
    schema = op.saved.fake_schema if op.saved else op.schema
    declares = schema.returns or any(argument.is_written for argument in schema.arguments)
    return not declares and not undeclared_writes(op.log, op.schema)


def is_pure(op: Examined, log: ProbeLog) -> Iterator[Breach]:
    """Yields a breach if the op is random with no tag, has an effect, or was not shown to be pure."""
    draws = _witness(log, lambda outcome: outcome.random)
    is_known = (
        op.wrapper.random if op.wrapper else "nondeterministic_seeded" in op.registration.tags
    )
    needs = Needs(flags=("random",) if draws else ())
    if draws and not (is_known or op.is_plain_function or op.capture.is_composite):
        yield _breach("untagged-random", probe=draws, needs=needs)
    else:
        yield Breach(None, needs)
    if op.registration.has_effects:
        return
    effects = [(probe, outcome.effect) for probe, outcome in log.accepted]
    effects += [(probe, found.state) for probe, found in op.repeats]
    if shown := next((pair for pair in effects if pair[1]), None):
        yield _breach("hidden-effect", shown[1], shown[0])
    elif has_only_effects(op) and not op.is_plain_function:
        # A simulated kernel writes nothing, so the effect may well be a write.
        name = "no-visible-effect" if simulated.is_simulated(op.capture) else "hidden-effect"
        yield _breach(name, "it returns nothing and writes no argument")
    elif not op.repeats and not _is_vouched_for(op):
        cause = op.cause or op.stop.value if not op.may_call else "repeating a call failed"
        yield _breach("not-shown-pure", cause, counts=Counts.IF_WRITTEN)


def _is_vouched_for(op: Examined) -> bool:
    """Whether its schema is trusted that the op is pure, because the user asked for no test."""
    return not op.capture.function and (op.stop is Stop.FORBIDDEN or not op.profile.repeats)


# It accepts each layout that its tags allow


def _contiguous(tensor: TensorMeta) -> TensorMeta:
    return tensor._replace(strides=dense_strides(tensor.shape))


def _reversed(tensor: TensorMeta) -> TensorMeta:
    return tensor._replace(strides=dense_strides(tensor.shape, list(range(tensor.ndim))[::-1]))


def _without_gaps(tensor: TensorMeta) -> TensorMeta:
    return tensor._replace(strides=dense_strides(tensor.shape, tensor.dim_order()))


#: What Inductor may do to an argument, by the op's tag. With no tag it keeps the strides.
_RESTRIDINGS = {
    "needs_contiguous_strides": (_contiguous,),
    "needs_fixed_stride_order": (_without_gaps,),
    "flexible_layout": (_contiguous, _reversed),
}


def accepts_tagged_layouts(op: Examined, log: ProbeLog) -> Iterator[Breach]:
    """Yields a breach if the op's results change with a layout that its tag lets Inductor pass."""
    if found := op.once(_contradicted_tag):
        yield _breach("wrong-layout-tag", *found, needs=Needs(flags=("exact_strides",)))


def _contradicted_tag(op: Examined) -> tuple[str, Probe] | None:
    """Returns a layout tag that the kernel does not honour, and the call that shows it; or None."""
    is_steady = op.may_call and not any(found.state for _, found in op.repeats)
    if not is_steady or (op.wrapper and op.wrapper.exact_strides):
        return None
    for tag in (tag for tag in _RESTRIDINGS if tag in op.registration.tags):
        for probe, _ in op.capture.observed:
            # The example's values may be all alike, and so the same in any order.
            refilled = [probe._replace(fill=Fill.RANDOM)] if op.log.is_open else []
            op.explorer.run(refilled)
            calls = [probe, *(each for each, _ in op.log.accepted if each in refilled)]
            pairs = [
                (call, _restrided(call, change)) for call in calls for change in _RESTRIDINGS[tag]
            ]
            pairs = [(call, other) for call, other in pairs if call != other]
            answers = op.worker.ask_kernel(experiments.depends_on_layout, pairs) if pairs else []
            for failure in (answer for answer in answers if isinstance(answer, Failed)):
                raise failure
            if any(answers):
                return tag, probe
    return None


def _restrided(probe: Probe, change: Callable[[TensorMeta], TensorMeta]) -> Probe:
    changed = {at: change(tensor) for at, tensor in probes.tensors(probe.arguments).items()}
    return probe._replace(arguments=probes.with_leaves(probe.arguments, changed))


# Its schema can be functionalised


def has_traceable_schema(op: Examined, log: ProbeLog) -> Iterator[Breach]:
    """Yields a breach for an address or a size passed as `int`, or a returned written argument."""
    if op.capture.addresses:
        yield _breach("baked-address", _names(op, op.capture.addresses))
    if op.task.symbolic:
        yield _breach("size-passed-as-int", needs=Needs(symbolic=op.task.symbolic))
    is_tagged = {"out", "inplace"} & set(op.registration.tags)
    returned = [index for index, result in enumerate(op.schema.returns) if result.is_written]
    if returned and not (is_tagged or op.wrapper or op.capture.is_composite):
        detail = (
            f"result {returned[0]} is an argument that it writes, which cannot be functionalised"
        )
        yield _breach("undeclared-alias", detail, counts=Counts.IF_UNWRAPPED)


# Its derivative is the registered one


def keeps_gradient(op: Examined, log: ProbeLog) -> Iterator[Breach]:
    """Yields a breach if a trace of the op loses a gradient that an eager call gives."""
    if detail := op.once(_gradient_loss):
        yield _breach("lost-gradient", detail, counts=Counts.IF_UNWRAPPED)


def _gradient_loss(op: Examined) -> str:
    if not op.trained or op.capture.function or op.capture.is_composite or not op.differentiable:
        return ""
    probe = op.trained[0]
    wanted = [at for at in op.capture.calls[probe.origin].needs_grad if at in op.differentiable]
    loss = op.worker.ask_autograd(Runner.gradient_loss, [(probe, wanted)])[0] if wanted else ""
    if isinstance(loss, Failed):
        raise loss
    return loss if isinstance(loss, str) else f"tracing its backward {loss}"


# Its backward changes nothing that it is given


def has_pure_backward(op: Examined, log: ProbeLog) -> Iterator[Breach]:
    """Yields a breach if a function's backward writes to its arguments or the incoming gradient."""
    if not op.capture.function or (op.wrapper and op.wrapper.backward_writes):
        return
    needs, written = Needs(flags=("backward_writes",)), op.once(_written_by_backward)
    if written:
        yield _breach("backward-writes", " and ".join(written), needs=needs)
    elif written is None:
        yield Breach(None, needs, Counts.IF_WRITTEN)


def _written_by_backward(op: Examined) -> list[str] | None:
    """Returns in words what a function's backward writes to. None if it could not be watched."""
    if not (wanted := op.wrapper_gradients()):
        return []
    is_blind = simulated.is_simulated(op.capture) and op.capture.called != TRITON
    if is_blind or not op.may_call:
        return None
    calls = op.trained or [probe for probe, _ in op.capture.observed]
    # A flag may turn the write on, and `.contiguous()` hides it for all layouts but one.
    shapes = {tuple(probes.slots(probe.arguments).items()) for probe in calls}
    variants = {
        repr(probes.outline(probe.arguments)): probe
        for probe, _ in op.log.accepted
        if probe.fill is Fill.OBSERVED and tuple(probes.slots(probe.arguments).items()) in shapes
        if _dtypes(probe) == _dtypes(calls[0])
    }
    calls = [*dict.fromkeys([*calls, *variants.values()])][:_BACKWARD_CALLS]
    # An optional tensor may turn it on too, so each that may get a gradient must be watched.
    optional = [probe for at, probe in op.with_optionals().items() if at in wanted]
    watched = [_watch_backward(op, calls, wanted)]
    watched += (_watch_backward(op, [probe], wanted) for probe in optional)
    written = sorted({at for positions in watched for at in positions or ()})
    if not written and None in watched:
        return None
    names = [*(f"`{name}`" for name in op.capture.schema.rule_names), "the incoming gradient"]
    return [names[at] for at in written]


def _watch_backward(op: Examined, calls: Sequence[Probe], wanted: Sequence[int]) -> set[int] | None:
    """Returns the positions that the backward of any of `calls` writes to; None if each fails."""
    requests = [experiments.Backward(p, wanted, like) for p in calls for like in (False, True)]
    answers = op.worker.ask_autograd(experiments.backward_writes, requests)
    found = [answer for answer in answers if isinstance(answer, tuple)]
    return set[int]().union(*found) if found else None


def _dtypes(probe: Probe) -> list[str]:
    return [tensor.dtype for tensor in probes.tensors(probe.arguments).values()]


class Assumption(NamedTuple):
    """A row of the contract: what a compiler assumes, and the check that yields its breaches."""

    text: str
    check: Callable[[Examined, ProbeLog], Iterator[Breach]]


CONTRACT = (
    Assumption("Results have the fake's metadata", has_right_fake),
    Assumption("Its schema can be functionalised", has_traceable_schema),
    Assumption("Only declared arguments change, and only in value", writes_as_declared),
    Assumption("The same arguments give the same results", is_pure),
    Assumption("The caller owns each result", owns_results),
    Assumption("It accepts each layout that its tags allow", accepts_tagged_layouts),
    Assumption("Its derivative is the registered one", keeps_gradient),
    Assumption("Its backward changes nothing that it is given", has_pure_backward),
    Assumption("Its reference computes the same values", references.matches_reference),
)


def breaches(op: Examined) -> list[Breach]:
    """Runs every check, and returns the breaches that the log shows so far."""
    return [breach for row in CONTRACT for breach in row.check(op, op.log)]


def is_transparent(op: Examined) -> bool:
    """Whether tracing sees all that the op or function does, so that no row applies to it."""
    capture = op.capture
    if op.wrapper:
        return False
    if capture.fault == "wrapper-reads-data":
        return not any(op.worker.ask_fakes(Runner.reads_data, op.log.observed))
    if capture.fault == "lost-gradient":
        requests = [(p, capture.calls[p.origin].needs_grad) for p in op.trained[:1]]
        is_asked = op.may_call and not op.saved
        return is_asked and not any(
            op.worker.ask_autograd(experiments.inlining_loses_gradient, requests)
        )
    is_wanted = op.task.symbolic or op.saved
    return capture.is_composite and not is_wanted and not op.once(fakes.examined).faults
