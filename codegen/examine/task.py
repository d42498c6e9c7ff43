"""What the driver is given: one op, and how the command wants it examined."""

from collections.abc import Sequence
from dataclasses import dataclass

from codegen.evidence.capture import Capture
from codegen.evidence.probes import Trial
from codegen.probe import tuning
from codegen.spec.model import Op


@dataclass(frozen=True)
class Profile:
    """How a command wants its ops examined: all that tells `scan`, `record` and the rest apart."""

    #: Probes for a new rule, and for a fake or a rule that exists. With 0, no input is made up.
    budget: int
    check_budget: int
    #: Whether a kernel may get the program's own inputs again.
    repeats: bool
    #: Whether a faulty op gets an entry with a rule.
    infers: bool = False
    #: Whether the spec's rule is checked against the kernel, and replaced if need be. The entry's
    #: `probe` and `reference` keys apply either way.
    merges: bool = False
    #: Whether the command goes on to compare a traced program with the eager model.
    proves: bool = False
    #: If given, a wrong fake is shown by a program, which has these lines after its imports.
    reproduction: Sequence[str] | None = None

    @classmethod
    def within(
        cls, budget: int, repeats: bool, infers: bool = False, merges: bool = False
    ) -> "Profile":
        """Returns a profile with `budget` probes for a new rule, and at most that for a check."""
        return cls(budget, min(budget, tuning.CHECK_BUDGET), repeats, infers, merges)

    @classmethod
    def merging(cls, budget: int) -> "Profile":
        """Returns the profile of a command that writes a spec."""
        return cls.within(budget, repeats=budget > 0, infers=True, merges=True)


@dataclass(frozen=True)
class Task:
    """One op to examine: its calls, its entry in the spec, and what tracing has shown of it."""

    capture: Capture
    #: Its entry in the spec, and the calls of other programs that the entry was inferred from.
    known: Op | None = None
    earlier: Sequence[Trial] = ()
    known_text: str = ""
    #: The ops that it or its backward calls.
    inner: Sequence[Capture] = ()
    #: From tracing: the ints that were symbolic, and conditions on its data-dependent sizes.
    symbolic: tuple[int, ...] = ()
    assume: tuple[str, ...] = ()
    #: From tracing too: its fake branched on a size that the data decides.
    is_undecided: bool = False
    #: The module that makes the calls, which may also be where the fake is registered.
    module: str = ""
    #: Its calls were made up from its schema, as in `audit`, so they may not be valid.
    is_made_up: bool = False
    #: Of such an op, the calls that `record` saved, which are valid because a program made them.
    recorded: Sequence[Trial] = ()

    @property
    def starts_from_a_record(self) -> bool:
        """Whether the kernel accepted a call that `record` saved, so none had to be made up."""
        recorded = {probe.arguments for probe, _ in self.recorded}
        return any(call.arguments in recorded for call in self.capture.calls)

    @property
    def frozen(self) -> list[int]:
        """The positions of the arguments that every probe leaves as they were seen."""
        names = self.known.probe if self.known and isinstance(self.known.probe, tuple) else ()
        names += self.capture.live
        return [at for at, name in enumerate(self.capture.schema.rule_names) if name in names]
