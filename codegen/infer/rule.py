"""An inferred rule, as nodes. It becomes text once, when it goes into its entry."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from codegen.evidence.claims import Claim, rule_claim
from codegen.infer.grammar.nodes import Form, Node
from codegen.infer.grammar.printer import Printer
from codegen.spec.entry import Entry
from codegen.spec.lowering import Case, Clauses, lower


class Unexplained(Exception):
    """Raised when no rule fits. The message says which part of the result has none."""


@dataclass(frozen=True)
class InferredRule:
    """A rule as nodes: its cases, the values that they name, and its conditions on a call."""

    cases: Sequence[tuple[Node | None, Sequence[Node]]]
    let: Mapping[Node, Node] = field(default_factory=dict)
    requires: Sequence[Node] = ()
    domain: Sequence[Node] = ()
    #: Whether all its sizes were read from the kernel.
    is_read: bool = False
    #: Whether a size has a number or a formula that only the probes suggest.
    is_guessed: bool = False
    #: Whether a size is dynamic for want of a formula.
    is_open: bool = False

    @property
    def expressions(self) -> list[Node]:
        """Every value that the rule names, tests or returns."""
        in_cases = (node for when, values in self.cases for node in (when, *values) if node)
        return [*self.let.values(), *in_cases]

    @property
    def conditions(self) -> list[Node]:
        """The test of each case, and of each conditional in a named or returned value."""
        values = [*self.let.values(), *(value for _, returns in self.cases for value in returns)]
        inner = [n.parts[0] for value in values for n in value.walk() if n.form is Form.IF]
        return [*(when for when, _ in self.cases if when), *inner]

    def claim(self, entry: Entry) -> Claim:
        """Returns the rule as a claim about the op of `entry`.

        Raises Unexplained if the rule language does not accept it.
        """
        printer = Printer(entry.fake_schema.rule_names)
        syntax = printer.syntax
        clauses = Clauses(
            [("domain", syntax(test)) for test in (*self.requires, *self.domain)],
            {printer.name(name): syntax(value) for name, value in self.let.items()},
            cases=[
                Case(syntax(w) if w else None, tuple(map(syntax, values)))
                for w, values in self.cases
            ],
        )
        body, problems = lower(clauses, entry.fake_schema)
        if problems:
            raise Unexplained(f"no rule that fits could be written down ({problems[0][1]})")
        return rule_claim(body, entry.fake_schema, entry.wrap)

    def written_into(self, entry: Entry, probes: int) -> Entry:
        """Returns `entry` with this rule as text. `probes` counts the calls that agree with it."""
        text = Printer(entry.fake_schema.rule_names).text
        return replace(
            entry,
            probes=probes,
            is_read=self.is_read,
            note="no formula was found for a dynamic size" if self.is_open else "",
            requires=tuple(map(text, self.requires)),
            domain=tuple(map(text, self.domain)),
            let={text(name): text(value) for name, value in self.let.items()},
            cases=[(text(w) if w else None, tuple(map(text, values))) for w, values in self.cases],
        )
