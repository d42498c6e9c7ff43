"""Compares an op's existing fake with its kernel."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from codegen.diagnostics.catalog import rule
from codegen.evidence import probes
from codegen.evidence.claims import Claim
from codegen.evidence.comparison import Fault, Row, mismatch
from codegen.evidence.probes import Probe, Trial
from codegen.examine.report import Stop
from codegen.examine.subject import Examined
from codegen.examine.validity import Usage
from codegen.observe.kernels.runner import Question, Runner
from codegen.observe.kernels.worker import Worker
from codegen.probe.challenge import Verdict
from codegen.probe.explorer import Explorer
from codegen.probe.pool import smallness
from codegen.process.jobs import Died, Failed
from codegen.spec.model import Wrap

#: Symbolic sizes are slow, so beside the observed calls only about this many probes get them.
_SYMBOLIC = 25
#: A fake's constants are read from this many observed calls, since each costs a run of it.
_CONSTANT_CALLS = 3
#: A fake that has killed its worker this often is asked no more, since each restart is slow.
_MAX_CRASHES = 3
#: Rounds of shrinking, and probes in each. They only make a reproduction smaller, so they are few.
_SHRINK_ROUNDS = 4
_SHRINK_PROBES = 60


class FakeFindings(NamedTuple):
    """What comparing a fake with its kernel has shown."""

    faults: Sequence[Fault] = ()
    #: The probes that the kernel accepts and the fake refuses.
    refused: Collection[Probe] = ()


def examined(op: Examined) -> FakeFindings:
    """Returns what is wrong with the op's fake, or with tracing through it."""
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
    if capture.is_composite and not op.wrapper:
        details = (
            f"it specialises {f.detail}" if rule(f.rule).has("specialises") else f.detail
            for f in faults
        )
        return [Fault("catch-all-reads-data", detail) for detail in details][:1]
    if any(fault.is_refusal for fault in faults) and not has_fake:
        return [Fault("missing-fake-kernel")]
    if op.task.is_made_up:
        faults = _believable(op, op.challenged(claim))
    elif all(map(_is_minor, faults)):
        faults = plainest(op.challenged(claim), op.explorer)
    if faults and op.profile.reproduction is not None:
        faults[0] = shrunk(faults[0], claim, op.explorer)
    return faults


def _is_minor(fault: Fault) -> bool:
    """Whether the fake has the right sizes and dtypes in spite of it."""
    return rule(fault.rule).has("minor")


def reproduction_of(op: Examined) -> str:
    """Returns a program that shows the fake's first fault, or "" if the command wants none."""
    faults, setup = op.once(examined).faults, op.profile.reproduction
    if setup is None or not faults or (probe := faults[0].probe) is None:
        return ""
    outcome = op.log.outcomes[probe].seen_through(op.wrapper)
    needs_symbols = not op.worker.ask_fakes(Runner.judge, [Question(probe, outcome, False)])[0]
    request = (probe, op.task.module, setup, needs_symbols)
    program = op.worker.ask_fakes(Runner.program, [request])[0]
    return program if isinstance(program, str) else ""


def fake_claim(
    worker: Worker, explorer: Explorer, wrapper: Wrap | None, function: str | None = None
) -> Claim:
    """Returns the op's fake, or the one that `function` names, as a Claim that can be challenged."""
    observed = explorer.log.observed
    # Another program's call may have been on a device that this torch lacks.
    devices = {"cpu", "meta", *worker.capture.devices}

    def is_possible(probe: Probe) -> bool:
        return all(t.device in devices for t in probes.tensors(probe.arguments).values())

    def judge(trials: Sequence[Trial]) -> list[Fault]:
        trials = [trial for trial in trials if is_possible(trial[0])]
        symbolic = {*observed, *(probe for probe, _ in trials[:: len(trials) // _SYMBOLIC + 1])}
        questions = [
            Question(p, o.seen_through(wrapper), p in symbolic, function) for p, o in trials
        ]
        return list(_faults(worker, questions))

    answers = (
        worker.ask_fakes(Runner.constants, observed[:_CONSTANT_CALLS])
        if explorer.log.is_open
        else ()
    )
    return Claim(judge, [n for found in answers if not isinstance(found, Died) for n in found])


def _faults(worker: Worker, questions: Sequence[Question]) -> Iterator[Fault]:
    """Yields the fake's fault on each question that shows one. A crash is a fault too."""
    for _ in range(_MAX_CRASHES):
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
    """Returns one fault for each failure rule: that of the smallest call most like an observed one.

    To refuse a call is a fault only if the program makes it.
    """
    observed = explorer.log.observed
    faults = [*verdict.wrong, *(fault for fault in verdict.refused if fault.probe in observed)]
    found: dict[str, Fault] = {}
    for fault in _plainest_first(faults, observed):
        found.setdefault(fault.rule, fault)
    return sorted(found.values(), key=_is_minor)


def _plainest_first(faults: Sequence[Fault], observed: Sequence[Probe]) -> list[Fault]:
    def oddness(fault: Fault) -> tuple[int, bool, tuple[int, int]]:
        assert fault.probe is not None
        mine = probes.traits(fault.probe.arguments)
        others = (probes.traits(probe.arguments) for probe in observed)
        distance = min(sum(a != b for a, b in zip(mine, other)) for other in others)
        return distance, fault.probe not in observed, smallness(fault.probe)

    return sorted(faults, key=oddness)


def _believable(op: Examined, verdict: Verdict) -> list[Fault]:
    """Returns the faults of a fake on made-up calls: one for each property that is wrong.

    A difference that shows only on odd calls is a warning, because those may not be valid.
    """
    usage = Usage(op.task, [(probe, op.log.outcomes[probe]) for probe in verdict.agreed])
    first = op.capture.schema.rule_names[:1]
    follows_data = _follows_data(op.log.accepted)

    def is_sure(fault: Fault) -> bool:
        assert fault.probe is not None
        if rule(fault.rule).has("specialises"):
            # Only a batch size is sure to be dynamic. A weight's sizes are static in export.
            return any(f"`{name}.shape[0]`" in fault.detail for name in first)
        is_size = fault.rows and all(row.what.endswith("size") for row in fault.rows)
        if is_size and follows_data and usage.has_unchecked_structure(fault.probe):
            return False
        # Compiled code often takes a rank that it is not meant for, and then a fake that fails to
        # unpack the shape is only stricter. In a Python kernel, each ATen op has checked the rank.
        is_valid_rank = op.registration.has_python_kernel or usage.has_known_ranks(fault.probe)
        is_check = fault.is_refusal and not is_valid_rank
        return not is_check and usage.is_ordinary(fault.probe, op.log.outcomes[fault.probe])

    # Of made-up calls, only the first is the likeliest; the others just have other ranks.
    usual = op.log.observed if op.task.starts_from_a_record else op.log.observed[:1]
    faults = _plainest_first([*verdict.wrong, *verdict.refused], usual)
    if sure := list(filter(is_sure, faults)):
        return sorted(_by_property(sure, op.capture.schema.rule_names), key=_is_minor)
    odd = next((fault for fault in faults if not fault.is_refusal), None)
    if odd and rule(odd.rule).has("specialises"):
        odd = odd._replace(detail=f"it specialises {odd.detail}")
    return [odd._replace(rule="odd-call-differs")] if odd else []


def _follows_data(trials: Sequence[Trial]) -> bool:
    """Whether two calls that differ only in their tensors' values had results of other shapes."""
    shapes = {
        (probe.arguments, *(result.shape for result in probes.tensors(outcome.results).values()))
        for probe, outcome in trials
    }
    return len(shapes) > len({probe.arguments for probe, _ in trials})


def _by_property(faults: Sequence[Fault], names: Sequence[str]) -> Iterator[Fault]:
    """Yields for each property that differs the first fault that shows it, with all its differences."""
    groups: dict[tuple[str, str], list[tuple[Fault, Row | None]]] = {}
    for fault in faults:
        for row in fault.rows or (None,):
            what = re.sub(r"\[\d+\]", "", row.what) if row else ""  # any item of a list
            groups.setdefault((fault.rule, what), []).append((fault, row))
    for (_, what), members in groups.items():
        fault, row = members[0]
        flags = _common_flags([each.probe for each, _ in members if each.probe], names)
        ways: dict[str, Probe] = {}
        for each, shown in members:
            assert each.probe is not None
            way = f"{what}: {_way(shown)}{flags}" if shown else each.detail.partition(":")[0]
            ways.setdefault(way, each.probe)
        found = mismatch([row], fault.probe) if row else fault
        yield found._replace(differences=tuple(sorted(ways.items())))


def _way(row: Row) -> str:
    """Returns how a property differs, without the sizes of the one call that shows it."""
    if row.part in ("dtype", "device"):
        return f"{row.claimed} for {row.real}"
    if row.what.endswith("size") and row.real.startswith("["):
        pairs = list(zip(row.real.strip("[]").split(", "), row.claimed.strip("[]").split(", ")))
        dims = [dim for dim, (real, claimed) in enumerate(pairs) if real != claimed]
        place = "the last dim" if dims == [len(pairs) - 1] else "a leading dim"
        first = pairs[dims[0]] if dims else ("", "")
        if not all(map(str.isdigit, first)):
            return place
        return f"{place} is too {'large' if int(first[1]) > int(first[0]) else 'small'}"
    return "wrong"


def _common_flags(calls: Sequence[Probe], names: Sequence[str]) -> str:
    """Returns the flags that have one value in all of these calls, as in ` where wide=True`."""
    columns = zip(names, zip(*(probe.arguments for probe in calls)))
    fixed = [f"{n}={v[0]!r}" for n, v in columns if type(v[0]) in (bool, str) and len({*v}) == 1]
    return f" where {', '.join(fixed)}" if fixed else ""


def shrunk(fault: Fault, claim: Claim, explorer: Explorer) -> Fault:
    """Returns the same fault on the smallest call of the same kind that a short search finds."""

    def size(each: Fault) -> int:
        return probes.elements(each.probe.arguments) if each.probe else 0

    for _ in range(_SHRINK_ROUNDS if explorer.log.is_open else 0):
        assert fault.probe is not None
        explorer.walk(_SHRINK_PROBES, near=[fault.probe])
        traits = probes.traits(fault.probe.arguments)
        alike = [(p, o) for p, o in explorer.log.accepted if probes.traits(p.arguments) == traits]
        smaller = [trial for trial in alike if probes.elements(trial[0].arguments) < size(fault)]
        same = (f for f in claim.judge(smaller) if f.rule == fault.rule and not f.is_refusal)
        fault = min((fault, *same), key=size)
    return fault
