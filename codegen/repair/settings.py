"""What a command brings to its ops: a profile, and the spec with the calls behind it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from codegen.evidence.capture import Capture
from codegen.evidence.history import History, read_history
from codegen.examine.task import Profile, Task
from codegen.files.disk import check_writable
from codegen.files.source import Source
from codegen.observe.capture import modules
from codegen.repair import defaults
from codegen.spec.merge import open_spec
from codegen.spec.model import Spec


@dataclass(frozen=True)
class Settings:
    """`source` is the text of `spec`, and `history` the calls behind it, if entries are merged."""

    profile: Profile
    spec: Spec = Spec()
    source: Source = Source("ops.yaml", "")
    history: History = field(default_factory=dict)
    timeout: float = defaults.TIMEOUT
    assume: bool = False

    def tasks(self, captures: Mapping[str, Capture], module: str = "") -> dict[str, Task]:
        tasks = {}
        for name, capture in captures.items():
            inner = [
                c for c in captures.values() if any(capture.key in s.inside for s, _ in c.sites)
            ]
            known = self.spec.find(name)
            earlier = self.history.get(str(capture.schema), ()) if known and known.inferred else ()
            tasks[name] = Task(
                capture,
                known,
                earlier,
                [c.without_data() for c in inner],
                module=module,
                library=modules.library(capture),
            )
        return tasks


def merging(path: Path, budget: int, **options: Any) -> Settings:
    """The settings of a command that writes the spec at `path`."""
    source, spec = open_spec(path)
    check_writable(path)
    profile = Profile.within(budget, repeats=budget > 0, infers=True, merges=True)
    return Settings(profile, spec, source, read_history(path), **options)
