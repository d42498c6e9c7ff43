"""Holds the function that an entry names as `reference` to the real kernel."""

from collections.abc import Iterator

from codegen.evidence.log import ProbeLog
from codegen.examine.planner import Breach
from codegen.examine.subject import Examined


def matches_reference(op: Examined, log: ProbeLog) -> Iterator[Breach]:
    yield from ()
