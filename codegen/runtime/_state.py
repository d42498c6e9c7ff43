"""What all generated packages in a process have in common."""

import sys
import threading
from dataclasses import dataclass, field, fields
from typing import Any, cast

#: Its name in `sys.modules`, which is the one place that every package can find.
NAME = "_fakegen"
#: Packages of any release share one State. Fields may be added; a change of meaning
#: needs a new version.
VERSION = 1


@dataclass
class State:
    """The registrations that generated packages share."""

    version: int = VERSION
    #: A Library per namespace.
    libraries: dict[str, Any] = field(default_factory=dict)
    #: By guarded op: its guarded positions, its count of results, and the two checks.
    guards: dict[Any, tuple[Any, ...]] = field(default_factory=dict)
    #: What each wrapped op or function was, and each wrapper op, by name.
    originals: dict[str, Any] = field(default_factory=dict)
    twins: dict[str, Any] = field(default_factory=dict)
    #: The ops whose rules left a branch to a run-time check.
    undecided: set[str] = field(default_factory=set)
    #: The live objects that traced programs call, by key.
    objects: dict[str, Any] = field(default_factory=dict)
    #: Packages of the first release use these two.
    defined: dict[str, bool] = field(default_factory=dict)
    running: threading.local = field(default_factory=threading.local)


def shared() -> State:
    """Returns the process's one State. Raises if an incompatible release made it."""
    state = sys.modules.setdefault(NAME, cast(Any, State()))
    if not hasattr(state, "version") or len(vars(state)) < len(fields(State)):
        vars(state).update(vars(State()) | vars(state))  # an older package made it
    if state.version != VERSION:
        raise ImportError(
            "two packages from different releases of torch-fakegen cannot be imported "
            "together; generate both with one release"
        )
    return cast(State, state)
