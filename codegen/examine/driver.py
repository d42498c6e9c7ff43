"""The one driver: finds what is wrong with an op, and what its entry in a spec must say."""

import contextlib
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import Any

from codegen.evidence import probes
from codegen.evidence.claims import Claim, rule_claim
from codegen.evidence.comparison import Fault
from codegen.evidence.log import ProbeLog
from codegen.evidence.probes import Outcome, Probe
from codegen.examine import effects, entries, fakes, simulated
from codegen.examine.reading import reader
from codegen.examine.replay import open_log
from codegen.examine.report import Objection, OpReport, Stop, flags, needs_twin
from codegen.examine.saved import covers, objection_to
from codegen.examine.task import Profile, Task
from codegen.infer.inference import infer
from codegen.infer.rule import Unexplained
from codegen.observe.kernels.runner import Question, Runner
from codegen.observe.kernels.worker import Worker
from codegen.probe.challenge import Verdict, challenge
from codegen.probe.explorer import Explorer
from codegen.process.hosts import Hosts
from codegen.spec.entry import Entry
from codegen.spec.model import Op, Wrap


def examine(
    task: Task, profile: Profile, hosts: Hosts, progress: Callable[[str], None]
) -> OpReport:
    if not task.capture.calls:
        faults = [Fault("op-not-simulated", cause)] if (cause := task.capture.obstacle) else []
        return OpReport(task.capture, Stop.UNSEEN, cause, faults)
    if profile.merges and task.known and task.known.wrap and task.known.wrap.autocast:
        task = replace(
            task, capture=task.capture if task.capture.declared else task.capture.with_autocast()
        )
    with Worker(task.capture, hosts, task.frozen, task.inner) as worker:
        if not worker.has_op():
            return _examine_remains(task, profile, worker, hosts)
        return _Examination(task, profile, worker, hosts, progress).run()


def _examine_remains(task: Task, profile: Profile, worker: Worker, hosts: Hosts) -> OpReport:
    """For an op that is gone with its process, of which only the calls are left."""
    capture = task.capture
    is_missing = not (capture.registration.has_fake or capture.schema.needs_no_fake)
    log = ProbeLog(capture.observed)
    shown = [*effects.writes(log, capture.schema), *effects.aliases(log, capture.schema, False)]
    cause = f"its process ended, and {worker.obstacle}"
    if capture.function or capture.is_catch_all or not (is_missing or shown):
        return OpReport(capture, Stop.UNSEEN, cause)
    profile = replace(profile, budget=0, check_budget=0, repeats=False)
    faults = [Fault("missing-fake-kernel")] if is_missing else []
    report = _Examination(task, profile, worker, hosts, lambda _: None).concluded(faults)
    return replace(report, cause=cause)


class _Examination:
    def __init__(
        self,
        task: Task,
        profile: Profile,
        worker: Worker,
        hosts: Hosts,
        progress: Callable[[str], None],
    ) -> None:
        self.task, self.profile, self.worker, self.capture = task, profile, worker, task.capture
        self.hosts, self.progress, self.known = hosts, progress, task.capture.registration
        self.report, self.seconds = OpReport(self.capture), dict[str, float]()
        self.twin = self.known.twin
        self.has_twin = self.twin is not None
        self.refused = set[Probe]()
        #: The schema that tracing believes.
        self.schema = self.twin.schema if self.twin else self.capture.schema
        with self.stage("replay"):
            self.log, stop, cause = open_log(task, profile, worker, progress)
        self.explorer = Explorer(self.capture.schema, self.log, task.frozen)
        self.note(stop=stop, cause=cause)

    def note(self, **fields: Any) -> None:
        self.report = replace(self.report, **fields)

    @contextlib.contextmanager
    def stage(self, name: str) -> Iterator[None]:
        started = time.monotonic()
        try:
            yield
        finally:
            self.seconds[name] = self.seconds.get(name, 0) + time.monotonic() - started

    def run(self) -> OpReport:
        capture, observed = self.capture, self.log.observed
        if self.report.stop is Stop.UNSIMULATED:
            return replace(self.report, faults=[Fault("op-not-simulated", self.report.cause)])
        is_wrapper = capture.fault == "wrapper-reads-data" and not self.has_twin
        if is_wrapper and True not in self.worker.ask_fakes(Runner.reads_data, observed):
            return replace(self.report, stop=Stop.TRACEABLE, cause="")
        if self.depends_on_autocast():
            return examine(
                replace(self.task, capture=capture.with_autocast()),
                self.profile,
                self.hosts,
                self.progress,
            )
        with self.stage("probes"):
            # A write to a buffer that already holds the answer shows only with other values in it.
            self.explorer.refill(observed[:1])
            if self.log.is_open and self.has_only_effects():
                self.log.is_open = False
                self.note(stop=Stop.EFFECTS)
        with self.stage("fake"):
            faults = self.fake_faults()
        if capture.is_catch_all and not (
            faults or self.has_twin or self.task.symbolic or self.saved
        ):
            # Tracing sees what a sound catch-all op does, so its schema need not say.
            return replace(self.report, stop=Stop.TRACEABLE, cause="")
        names = capture.schema.rule_names
        faults += (Fault("baked-address", f"`{names[at]}`") for at in capture.addresses)
        faults += [Fault("size-passed-as-int")] if self.task.symbolic else []
        faults += [Fault("data-dependent-expression")] if self.task.assume else []
        if self.task.is_undecided and not flags(faults) and not self.saved:
            faults.append(
                Fault("fake-kernel-raises", "it branches on a size that the data decides")
            )
        return self.concluded(faults)

    @property
    def saved(self) -> Op | None:
        return self.task.known if self.profile.merges else None

    def depends_on_autocast(self) -> bool:
        """A replay is outside the region. An op with an autocast rule gets its casts from that."""
        capture = self.capture
        if len(self.schema.arguments) > len(capture.calls[0].arguments) or capture.declared:
            return False

        def dtypes(outcome: Outcome) -> list[str]:
            return [tensor.dtype for tensor in probes.tensors(outcome.results).values()]

        pairs = (
            (seen, self.log.outcomes[probe])
            for probe, seen in capture.observed
            if capture.calls[probe.origin].autocast
        )
        differs = any(dtypes(seen) != dtypes(again) for seen, again in pairs)
        return differs and (
            bool(capture.function) or not (capture.is_catch_all or self.known.has_autocast_rule)
        )

    def has_only_effects(self) -> bool:
        """With no result and no write, whatever it is for lies outside torch."""
        schema = self.saved.fake_schema if self.saved else self.schema
        declares = schema.returns or any(argument.is_written for argument in schema.arguments)
        return not declares and not effects.writes(self.log, self.schema)

    def challenged(self, claim: Claim) -> Verdict:
        self.explorer.explore(self.profile.check_budget * 3 // 4)
        verdict = challenge(claim, self.explorer, self.profile.check_budget // 4)
        self.refused = {fault.probe for fault in verdict.refused if fault.probe}
        self.note(agreed=len(verdict.agreed), refused=len(verdict.refused))
        return verdict

    def fake_faults(self) -> list[Fault]:
        capture, is_traced_through = self.capture, self.capture.is_catch_all and not self.has_twin
        if (capture.function and not self.has_twin) or capture.declared:
            return [
                Fault(name)
                for name in (capture.fault, capture.declared and "autocast-dependent")
                if name
            ]
        if not (self.known.has_fake or self.known.may_run_on_meta):
            return [] if capture.schema.needs_no_fake else [Fault("missing-fake-kernel")]
        claim = fakes.fake_claim(self.worker, self.explorer, self.twin)
        first = claim.judge(self.log.accepted[: len(self.log.observed)])
        faults = fakes.plainest(Verdict(wrong=first), self.explorer)
        if is_traced_through:
            details = (
                f"it pins {f.detail}" if f.rule == "fake-pins-size" else f.detail for f in faults
            )
            return [Fault("catch-all-reads-data", detail) for detail in details][:1]
        if any(fault.is_refusal for fault in faults) and not self.known.has_fake:
            return [Fault("missing-fake-kernel")]
        if self.task.is_made_up:
            faults = fakes.believable(self.challenged(claim), self.explorer)
        elif all(fault.rule in ("fake-pins-size", "unaligned-result") for fault in faults):
            faults = fakes.plainest(self.challenged(claim), self.explorer)
        if faults and self.profile.reproduction is not None:
            faults[0] = fakes.shrunk(faults[0], claim, self.explorer)
            self.reproduce(faults[0].probe)
        return faults

    def reproduce(self, probe: Probe | None) -> None:
        assert probe is not None and self.profile.reproduction is not None
        outcome = self.log.outcomes[probe].seen_through(self.twin)
        needs_symbols = not self.worker.ask_fakes(Runner.judge, [Question(probe, outcome, False)])[
            0
        ]
        request = (probe, self.task.module, self.profile.reproduction, needs_symbols)
        program = self.worker.ask_fakes(Runner.program, [request])[0]
        self.note(program=program if isinstance(program, str) else "")

    def effect_faults(self, needs_rule: bool) -> list[Fault]:
        """Those that the whole log shows."""
        written, faults = effects.writes(self.log, self.schema), list[Fault]()
        if written:
            names = " and ".join(f"`{self.schema.rule_names[at]}`" for at in written)
            faults.append(Fault("undeclared-mutation", names, probe=next(iter(written.values()))))
        elif self.has_only_effects() and not self.known.has_effects:
            # A simulated kernel writes nothing, so the effect may well be a write.
            is_blind = simulated.is_simulated(self.capture)
            faults.append(
                Fault(
                    "no-visible-effect" if is_blind else "hidden-effect",
                    "it returns nothing and writes no argument",
                )
            )
        if not self.has_twin:
            faults += list(effects.aliases(self.log, self.schema, needs_rule, self.refused))[:1]
        # A function's twin declares all this from the start.
        faults = [] if self.capture.function and not self.has_twin else faults
        if (effect := effects.outside_effect(self.log)) and not self.known.has_effects:
            faults = [
                *(f for f in faults if f.rule != "hidden-effect"),
                Fault("hidden-effect", effect),
            ]
        return faults

    def concluded(self, faults: list[Fault]) -> OpReport:
        """Probes for one answer may show a fault that changes the question, so this goes round."""
        task = self.task
        with self.stage("probes"):
            self.explorer.explore(self.profile.check_budget * 3 // 4)
        needs_rule, done = bool(flags(faults) or (self.saved and self.saved.has_rule)), None
        while done != (
            state := (self.effect_faults(needs_rule), effects.writes(self.log, self.capture.schema))
        ):
            found, written = done = state
            found = [*faults, *(f for f in found if f.rule not in {g.rule for g in faults})]
            with self.stage("gradients"):
                may_call = self.report.stop not in (
                    Stop.FORBIDDEN,
                    Stop.HAZARD,
                    Stop.UNREPEATABLE,
                    Stop.UNCONFINED,
                )
                asks = may_call and self.profile.repeats and not self.has_twin
                trained, lost = effects.gradients(task, self.worker, asks, needs_twin(flags(found)))
            self.note(faults=found + lost)
            self.settle(entries.needed_entry(task, self.log, flags(found + lost), written, trained))
        if task.is_undecided and self.report.entry and self.report.entry.cases:
            self.make_uniform(self.report, written)
        if self.explorer.crashes.are_too_many:
            self.note(stop=Stop.CRASHES)
        if self.report.stop is Stop.UNREPEATABLE and self.profile.check_budget:
            self.note(faults=[*self.report.faults, Fault("op-not-probed", self.report.cause)])
        if simulated.is_simulated(self.capture):
            with self.stage("other devices"):
                self.report = simulated.qualified(self.report, task, self.log, self.hosts)
        calls = [(probe, self.log.outcomes[probe]) for probe in self.log.observed]
        counts, unvaried = self.log.counts, self.log.unvaried()
        return replace(
            self.report, calls=calls, counts=counts, unvaried=unvaried, seconds=self.seconds
        )

    def settle(self, entry: Entry) -> None:
        """Keeps the spec's entry if it will do, and else infers one."""
        saved, objection, verdict = self.saved, None, Verdict()
        if saved and str(saved.schema) != str(entry.schema):
            objection = Objection(f"it is wrong about the schema, which is {entry.schema}", True)
        elif saved:
            with self.stage("saved rule"):
                verdict = self.verdict_on(saved)
            objection = objection_to(verdict, self.task, self.explorer)
            objection = objection or entries.lack(entry, saved, self.task)
            if not objection and saved.is_simulated and entry.device == "cuda" and self.log.is_open:
                objection = Objection("it was inferred on a simulated device")
        if objection and saved and (saved.is_rewritable or not entry.flagged):
            entry = entries.inheriting(entry, saved)
        elif self.has_twin and self.task.known:
            entry = replace(entry, wrap=entry.wrap or self.task.known.wrap)
        self.note(entry=entry if entry.flagged else None, objection=objection, failure="")
        if not (entry.flagged and self.profile.infers and (objection or not saved)):
            return
        assumed, entry = entry.assume, replace(entry, assume=())
        try:
            with self.stage("inference"):
                if verdict.agreed and not self.task.earlier:
                    # These stand in for the calls of the saved rule, which the new one must cover.
                    self.explorer.walk(self.profile.budget // 3, near=verdict.agreed)
                read = reader(self.task, self.worker)
                inferred = infer(entry, self.explorer, self.profile.budget, read)
            op, problems = inferred.check()
            if op is None or problems:
                raise Unexplained(f"the rule is outside the language: {problems[0].message}")
            stands = (
                saved
                and saved.is_rewritable
                and saved.has_rule
                and not (objection and objection.is_wrong)
            )
            if stands and not self.task.earlier and not covers(op, verdict.agreed, self.explorer):
                raise Unexplained("it might lose the saved rule's calls; delete that to start anew")
            assuming = replace(inferred, assume=assumed)
            self.note(entry=inferred if assuming.check()[1] else assuming, refused=0)
        except Unexplained as failure:
            self.note(entry=entry, failure=str(failure))

    def make_uniform(self, before: OpReport, written: Collection[int]) -> None:
        """Tries a twin that needs no branch on a size. The rule with the branch is the fallback."""
        faults = [*before.faults, Fault("unsteady-result")]
        trained, _ = effects.gradients(self.task, self.worker, self.log.is_open, has_twin=True)
        entry = entries.needed_entry(self.task, self.log, flags(faults), written, trained)
        assert entry.wrap is not None
        self.settle(replace(entry, wrap=replace(entry.wrap, uniform=True)))
        op = self.report.entry.check()[0] if self.report.entry else None
        is_better = op and op.has_rule and not op.branches_on_size
        self.report = replace(self.report, faults=faults) if is_better else before

    def verdict_on(self, saved: Op) -> Verdict:
        twin = saved.wrap or (Wrap(saved.schema) if needs_twin(saved.flagged) else None)
        if saved.python:
            return self.challenged(fakes.fake_claim(self.worker, self.explorer, twin, saved.python))
        claim = rule_claim(saved.body, saved.fake_schema, twin)
        return self.challenged(claim) if saved.has_rule else Verdict()
