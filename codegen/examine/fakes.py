"""Holds an op's existing fake to its kernel."""

from collections import Counter
from collections.abc import Iterator, Sequence

from codegen.evidence import probes
from codegen.evidence.claims import Claim
from codegen.evidence.comparison import Fault, ShapeRow
from codegen.evidence.probes import Probe, Trial
from codegen.observe.kernels.runner import Question, Runner
from codegen.observe.kernels.worker import Worker
from codegen.probe.challenge import Verdict
from codegen.probe.explorer import Explorer
from codegen.process.jobs import Died, Failed
from codegen.spec.metadata import TensorMeta
from codegen.spec.model import Wrap

#: Symbolic sizes are slow, so beside the observed calls only about this many probes get them.
_SYMBOLIC = 25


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
    return sorted(found.values(), key=lambda fault: fault.rule == "fake-pins-size")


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
