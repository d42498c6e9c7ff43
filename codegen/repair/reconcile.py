"""Decides what an op's report does to the entry that the user's spec already has."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from codegen.diagnostics.catalog import rule
from codegen.diagnostics.model import Finding
from codegen.evidence import probes
from codegen.evidence.probes import Trial
from codegen.examine.report import OpReport, Stop
from codegen.examine.task import Task
from codegen.repair import reporting
from codegen.spec.entry import Entry
from codegen.spec.model import Op


@dataclass(frozen=True)
class Change:
    """What examining one op does to the spec.

    `entry` is what to write, if anything, and `finding` what a person must still decide.
    """

    op: str
    #: The words that the command prints, as in "added, 745 probes agree".
    outcome: str
    #: The failure rules that the op's entry repairs.
    flagged: tuple[str, ...] = ()
    entry: Entry | None = None
    finding: Finding | None = None
    #: The op's schema, and the calls that its inferred rule stands on.
    history: tuple[str, Sequence[Trial]] | None = None
    #: The spec has no entry for the op yet.
    is_new: bool = False
    warning: Finding | None = None
    #: No entry can repair the op, and its faults say why.
    is_refused: bool = False

    @property
    def is_faulty(self) -> bool:
        """Whether the op needs a repair, even one that cannot be made."""
        return bool(self.flagged) or self.is_refused

    @property
    def findings(self) -> list[Finding]:
        """The change's finding and its warning, where it has them."""
        return [finding for finding in (self.finding, self.warning) if finding]

    @property
    def is_repaired(self) -> bool:
        """Whether the op needs a repair, and the spec has it with this change."""
        return bool(self.flagged) and self.finding is None

    @property
    def summary(self) -> str:
        """The outcome in words, with the failure rules that it is for."""
        return f"{self.outcome} ({', '.join(self.flagged)})" if self.flagged else self.outcome


def reconcile(report: OpReport, task: Task, merges: bool) -> Change:
    """Returns whether the op's entry is added, updated or kept, or left for a person to decide.

    Unless the command `merges`, the spec's entry is left out of account.
    """
    entry, objection, name = report.entry, report.objection, report.capture.name
    known = task.known if merges else None
    if refusals := [fault.rule for fault in report.faults if rule(fault.rule).has("refuses")]:
        return Change(name, f"not repaired: {', '.join(refusals)}", is_refused=True)
    if entry is None:
        if report.calls and report.stop is not Stop.NO_BUDGET:
            return Change(name, "nothing to repair")
        return Change(name, f"not probed: {report.why_stopped}")
    change, schema = Change(name, "kept", entry.flagged, is_new=not known), str(entry.schema)
    if known and not objection:
        # Sizes may differ from run to run, and a second run must change nothing.
        outlines = [probes.outline(probe.arguments) for probe, _ in task.earlier]
        new = [call for call in report.calls if probes.outline(call[0].arguments) not in outlines]
        return replace(change, history=(schema, [*task.earlier, *new]) if task.earlier else None)
    if known and objection and not _may_replace(known, report):
        origin = f". It was inferred on `{known.device}`" if known.inferred else ""
        origin = ". It has been edited since it was inferred" if known.is_edited else origin
        detail = objection.detail + origin
        finding = rule("spec-disagrees").finding(known.location, op=name, detail=detail)
        finding = replace(finding, details=(("inferred", "\n".join(entry.lines())),))
        return replace(change, outcome="disagrees with your entry", finding=finding)
    if report.failure:
        # An entry with no rule makes a fake that raises. It is written only if the op's fake or
        # saved rule is already wrong, so that nothing that works for the program is lost.
        seen = [None, *(probe for probe, _ in report.calls)]
        is_spared = task.is_made_up and report.capture.registration.has_fake
        is_broken = not is_spared and any(fault.probe in seen for fault in report.faults)
        is_wrong = objection.is_wrong if objection and known and known.has_rule else is_broken
        finding = reporting.unexplained(report)
        return replace(
            change,
            outcome="no rule found",
            entry=entry if is_wrong else None,
            finding=finding,
            warning=_replaced(task) if known and is_wrong else None,
        )
    alone = f"from the observed calls alone: {report.why_stopped}"
    agreed = "1 probe agrees" if entry.probes == 1 else f"{entry.probes} probes agree"
    how = agreed if report.is_probed else alone
    outcome = f"{'updated' if known else 'added'}, {how if entry.cases else 'with its own fake'}"
    change = replace(change, outcome=outcome, entry=entry, history=(schema, report.calls))
    return replace(change, warning=_replaced(task) if known else None)


def _replaced(task: Task) -> Finding | None:
    """Returns a warning with the old entry's text, if that has no digest and so may be edited."""
    known = task.known
    if known is None or known.digest or not known.has_rule:
        return None
    finding = rule("entry-replaced").finding(known.location, op=known.name)
    return replace(finding, details=(("it was", task.known_text),))


def _may_replace(known: Op, report: OpReport) -> bool:
    """Whether the new entry may overwrite the spec's.

    A simulated device cannot refute a real one, nor can the CPU and a GPU refute each other.
    """
    assert report.entry and report.objection
    if not known.is_rewritable or (report.simulated and known.device == "cuda"):
        return False
    is_elsewhere = known.has_rule and (known.device == "cpu") != (report.entry.device == "cpu")
    return not (is_elsewhere and report.objection.is_wrong)
