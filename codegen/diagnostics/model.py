"""What can go wrong, and one instance of it."""

from __future__ import annotations

import enum
from dataclasses import dataclass

from codegen.files.source import Location


class Level(str, enum.Enum):
    """SARIF's levels. Only an error fails a run."""

    NONE = "none"
    NOTE = "note"
    WARNING = "warning"
    ERROR = "error"


@dataclass(frozen=True)
class Rule:
    """A kind of fault. `message` is a `str.format` template."""

    id: str
    name: str
    level: Level
    message: str
    summary: str = ""
    help: str = ""
    example: str = ""
    next_step: str = ""
    failure: str = ""
    generate: tuple[str, ...] = ()
    #: How the commands treat it. `yaml/rules.yaml` lists the words.
    traits: tuple[str, ...] = ()

    def has(self, trait: str) -> bool:
        """Whether `trait` is one of the rule's `traits`."""
        return trait in self.traits

    def finding(
        self, location: Location | None = None, *, hint: str = "", **fields: object
    ) -> Finding:
        """A finding whose message is the template filled with `fields`."""
        message, op = self.message.format(**fields), str(fields.get("op", ""))
        return Finding(self, self.level, message, location, op, hint or self.next_step)


@dataclass(frozen=True)
class Frame:
    """One level of a stack, with the values of the locals that matter."""

    location: Location
    function: str = ""
    locals: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class Finding:
    """One fault at one place. Stacks list the innermost frame first."""

    rule: Rule
    level: Level
    message: str
    location: Location | None = None
    op: str = ""
    hint: str = ""
    count: int = 1
    details: tuple[tuple[str, str], ...] = ()
    #: Rows of (property, real, fake).
    comparison: tuple[tuple[str, str, str], ...] = ()
    related: tuple[tuple[str, Location], ...] = ()
    stack: tuple[Frame, ...] = ()
    cpp_stack: tuple[Frame, ...] = ()
    #: The reason of the `xfail` that covers this finding.
    suppressed: str | None = None
    #: Each way in which a fake differs, as `property: how` and a call that shows it.
    differences: tuple[tuple[str, str], ...] = ()

    @property
    def fails(self) -> bool:
        """Whether it fails a run: it is an error, and is not suppressed."""
        return self.level is Level.ERROR and self.suppressed is None
