"""Holds an op's existing fake to its kernel."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from codegen.diagnostics.catalog import rule
from codegen.evidence import probes
from codegen.evidence.claims import Claim
from codegen.evidence.comparison import Fault, ShapeRow
from codegen.evidence.probes import Probe, Trial
from codegen.examine.report import Stop
from codegen.examine.subject import Examined
from codegen.observe.kernels.runner import Question, Runner
from codegen.observe.kernels.worker import Worker
from codegen.probe.challenge import Verdict
from codegen.probe.explorer import Explorer
from codegen.process.jobs import Died, Failed
from codegen.spec.metadata import TensorMeta
from codegen.spec.model import Wrap

#: Symbolic sizes are slow, so beside the observed calls only about this many probes get them.
_SYMBOLIC = 25


class FakeFindings(NamedTuple):
    faults: Sequence[Fault] = ()
    #: The probes that the kernel accepts and the fake refuses.
    refused: Collection[Probe] = ()


def examined(op: Examined) -> FakeFindings:
    """What is wrong with the op's fake, or with tracing through it."""
    with op.stage("fake"):
        faults = _faults_of(op)
    return FakeFindings(faults, {fault.probe for fault in op.verdict.refused if fault.probe})


def _faults_of(op: Examined) -> list[Fault]:
    capture, has_fake = op.capture, op.registration.has_fake
    if op.is_plain_function or capture.declared:
        own = [Fault(capture.fault, "export inlines its `forward`, and drops its `backward`")]
        region = [Fault("autocast-dependent")] if capture.declared else []
        return [*(own if capture.fault else ()), *region]
    missing = [] if has_fake or capture.schema.needs_no_fake else [Fault("missing-fake-kernel")]
    if op.stop is Stop.GONE or not (has_fake or op.registration.may_run_on_meta):
        return missing
    claim = fake_claim(op.worker, op.explorer, op.wrapper)
    first = claim.judge(op.log.accepted[: len(op.log.observed)])
    faults = plainest(Verdict(wrong=first), op.explorer)
    if capture.is_catch_all and not op.wrapper:
        details = (
            f"it pins {f.detail}" if rule(f.rule).has("specialises") else f.detail for f in faults
        )
        return [Fault("catch-all-reads-data", detail) for detail in details][:1]
    if any(fault.is_refusal for fault in faults) and not has_fake:
        return [Fault("missing-fake-kernel")]
    if op.task.is_made_up:
        faults = believable(op.challenged(claim), op.explorer)
    elif all(map(_is_minor, faults)):
        faults = plainest(op.challenged(claim), op.explorer)
    if faults and op.profile.reproduction is not None:
        faults[0] = shrunk(faults[0], claim, op.explorer)
    return faults


def _is_minor(fault: Fault) -> bool:
    """Whether the fake has the right sizes and dtypes in spite of it."""
    return rule(fault.rule).has("minor")


def reproduction_of(op: Examined) -> str:
    """A program that shows the first fault of the op's fake, if the command wants one."""
    faults, setup = op.once(examined).faults, op.profile.reproduction
    if setup is None or not faults or (probe := faults[0].probe) is None:
        return ""
    outcome = op.log.outcomes[probe].seen_through(op.wrapper)
    needs_symbols = not op.worker.ask_fakes(Runner.judge, [Question(probe, outcome, False)])[0]
    program = op.worker.ask_fakes(Runner.program, [(probe, op.task.module, setup, needs_symbols)])[
        0
    ]
    return program if isinstance(program, str) else ""


def fake_claim(
    worker: Worker, explorer: Explorer, twin: Wrap | None, function: str | None = None
) -> Claim:
    """What the op's fake says, or the one that `function` names."""
    observed = explorer.log.observed
    # Another program's call may have been on a device that this torch lacks.
    devices = {"cpu", "meta", *worker.capture.devices}

    def is_possible(probe: Probe) -> bool:
        return all(t.device in devices for t in probes.tensors(probe.arguments).values())

    def judge(trials: Sequence[Trial]) -> list[Fault]:
        trials = [trial for trial in trials if is_possible(trial[0])]
        symbolic = {*observed, *(probe for probe, _ in trials[:: len(trials) // _SYMBOLIC + 1])}
        questions = [Question(p, o.seen_through(twin), p in symbolic, function) for p, o in trials]
        return list(_faults(worker, questions))

    answers = worker.ask_fakes(Runner.constants, observed[:3]) if explorer.log.is_open else ()
    return Claim(judge, [n for found in answers if not isinstance(found, Died) for n in found])


def _faults(worker: Worker, questions: Sequence[Question]) -> Iterator[Fault]:
    for _ in range(3):
        answers = worker.ask_fakes(Runner.judge, questions) if questions else ()
        for question, answer in zip(questions, answers):
            if isinstance(answer, Failed):
                raise answer
            if isinstance(answer, Died):
                yield Fault("fake-kernel-raises", f"it {answer}", probe=question.probe)
            elif answer:
                yield answer
        questions = questions[len(answers) :]


def plainest(verdict: Verdict, explorer: Explorer) -> list[Fault]:
    """For each failure rule, the smallest of the calls that are most like an observed one.

    To refuse a call is a fault only if the program makes it.
    """
    observed = explorer.log.observed

    def oddness(fault: Fault) -> tuple[int, bool, int]:
        assert fault.probe is not None
        mine = probes.traits(fault.probe.arguments)
        others = (probes.traits(probe.arguments) for probe in observed)
        distance = min(sum(a != b for a, b in zip(mine, other)) for other in others)
        return distance, fault.probe not in observed, probes.elements(fault.probe.arguments)

    found: dict[str, Fault] = {}
    for fault in sorted(
        [*verdict.wrong, *(f for f in verdict.refused if f.probe in observed)], key=oddness
    ):
        found.setdefault(fault.rule, fault)
    return sorted(found.values(), key=_is_minor)


def believable(verdict: Verdict, explorer: Explorer) -> list[Fault]:
    """The faults of a fake that no program has called.

    A kernel that checks little accepts calls that nobody makes. If the fake is right for some ranks
    and signs, a wrong size for others is only a warning, and a refusal is no fault.
    """

    def kind(probe: Probe | None) -> tuple[object, ...]:
        leaves = [value for _, _, value in probes.leaves(probe.arguments if probe else ())]
        ranks = (t.ndim for t in leaves if isinstance(t, TensorMeta))
        return (*ranks, any(type(value) is int and value < -1 for value in leaves))

    agreed, wrong = Counter(map(kind, verdict.agreed)), Counter(
        kind(f.probe) for f in verdict.wrong
    )
    intended = {each for each, count in agreed.items() if count >= max(10, 9 * wrong[each])}
    resized = (f for f in verdict.wrong if f.rows and isinstance(f.rows[0], ShapeRow))
    odd = [f for f in resized if intended and kind(f.probe) not in intended]
    refused = [] if verdict.agreed else verdict.refused
    sure = Verdict([], refused, [f for f in verdict.wrong if f not in odd])
    return plainest(sure, explorer) or [
        f._replace(rule="odd-call-differs") for f in plainest(Verdict(wrong=odd), explorer)
    ]


def shrunk(fault: Fault, claim: Claim, explorer: Explorer) -> Fault:
    """The same fault on a smaller call of the same kind."""

    def size(each: Fault) -> int:
        return probes.elements(each.probe.arguments) if each.probe else 0

    for _ in range(4 if explorer.log.is_open else 0):
        assert fault.probe is not None
        explorer.walk(60, near=[fault.probe])
        traits = probes.traits(fault.probe.arguments)
        alike = [(p, o) for p, o in explorer.log.accepted if probes.traits(p.arguments) == traits]
        smaller = [trial for trial in alike if probes.elements(trial[0].arguments) < size(fault)]
        same = (f for f in claim.judge(smaller) if f.rule == fault.rule and not f.is_refusal)
        fault = min((fault, *same), key=size)
    return fault
