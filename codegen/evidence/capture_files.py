"""Reads the captures that watched processes have left in the run's folder."""

import pickle
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from codegen.evidence.capture import MAX_CALLS, Capture


def collect(folder: str, names: Collection[str] | None = None) -> dict[str, Capture]:
    """Returns the captures of these ops, or of all, and deletes their files from `folder`.

    The main process's come first, in the order of their first calls. Those of its children are
    merged into them.
    """
    found = []
    for path in Path(folder).glob("*.capture"):
        rank, capture = pickle.loads(path.read_bytes())
        if names is None or capture.name in names:
            path.unlink()
            order = (rank is None, rank or 0, capture.name, repr(capture.observed))
            found.append((order, capture))
    captures: dict[str, Capture] = {}
    for _, capture in sorted(found, key=lambda pair: pair[0]):
        captures[capture.name] = _joined(captures.get(capture.name), capture)
    return captures


def _joined(first: Capture | None, other: Capture) -> Capture:
    """Merges two processes' captures of one op."""
    if first is None or not first.calls:
        return other
    if first.schema != other.schema or first.hazard != other.hazard:
        return first
    seen = {call.arguments for call in first.calls}
    calls = (*first.calls, *(call for call in other.calls if call.arguments not in seen))
    has_more = first.has_more or len(calls) > MAX_CALLS
    return replace(
        first,
        calls=calls[:MAX_CALLS],
        has_more=has_more,
        is_written_through=first.is_written_through or other.is_written_through,
    )
