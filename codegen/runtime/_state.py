"""What all generated packages in a process have in common."""

import functools
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, cast

#: Its name in `sys.modules`, which is the one place that every package can find.
NAME = "_fakegen"
#: Packages of any release share one State. Fields may be added; a change of meaning
#: needs a new version.
VERSION = 1


@dataclass
class State:
    version: int = VERSION
    #: A Library per namespace.
    libraries: dict[str, Any] = field(default_factory=dict)
    #: By guarded op: its guarded positions, its count of results, and the two checks.
    guards: dict[Any, tuple[Any, ...]] = field(default_factory=dict)
    #: What each wrapped op or function was, and each op's twin, by name.
    originals: dict[str, Any] = field(default_factory=dict)
    twins: dict[str, Any] = field(default_factory=dict)
    #: Whether each twin makes its results uniform.
    uniform: dict[str, bool] = field(default_factory=dict)
    #: The ops whose rules left a branch to a run-time check.
    undecided: set[str] = field(default_factory=set)
    #: Packages of the first release use these two.
    defined: dict[str, bool] = field(default_factory=dict)
    running: threading.local = field(default_factory=threading.local)
    undo: list[Callable[[], object]] = field(default_factory=list)


def shared() -> State:
    state = sys.modules.setdefault(NAME, cast(Any, State()))
    if not hasattr(state, "version") or len(vars(state)) < len(_FIELDS):
        vars(state).update(vars(State()) | vars(state))  # an older package made it
    if state.version != VERSION:
        raise ImportError(
            "two packages from different releases of torch-fakegen cannot be imported "
            "together; generate both with one release"
        )
    return cast(State, state)


def on_removal(undo: Callable[..., object], *arguments: object) -> None:
    """torch-fakegen takes back a package that it has only tried out."""
    shared().undo.append(functools.partial(undo, *arguments))


_FIELDS = State.__dataclass_fields__
