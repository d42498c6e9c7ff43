"""The cases in a folder. Each file is loaded in a process of its own."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from codegen.files.errors import FakegenError
from codegen.observe import startup
from codegen.observe.cases.loading import EXAMPLES, load_cases
from codegen.observe.cases.support import SupportLevel, check_tag
from codegen.process import jobs, templates
from codegen.process.jobs import Died

_LOAD_SECONDS = 600


@dataclass(frozen=True)
class Listing:
    """A case without its model. `error` is set if its file did not load."""

    name: str
    path: Path
    description: str = ""
    tags: tuple[str, ...] = ()
    level: SupportLevel = SupportLevel.NOT_SUPPORTED_YET
    rewrites: tuple[Listing, ...] = ()
    error: str = ""

    def has_tag(self, tag: str) -> bool:
        """Whether the case has `tag`, or a tag below it such as `tag.part`."""
        return any(f"{own}.".startswith(f"{tag}.") for own in self.tags)


def listings(
    folders: Sequence[Path] = (), tags: Collection[str] = (), levels: Collection[SupportLevel] = ()
) -> list[Listing]:
    """Returns the cases in `folders`, or else the bundled examples, sorted by name.

    Only those are returned that have all of `tags` and, if any are given, one of `levels`.
    """
    for tag in tags:
        check_tag(tag)
    paths = []
    for folder in folders or [EXAMPLES]:
        found = sorted(p for p in folder.rglob("*.py") if not p.name.startswith(("_", ".")))
        if not found:
            raise FakegenError(f"there is no case file in {folder}")
        paths += found
    named: dict[str, Listing] = {}
    cases = []
    for index, case in in_jobs([functools.partial(_listing, p) for p in paths], _LOAD_SECONDS):
        path = paths[index]
        cases.append(
            Listing(path.stem, path, error=f"{path}: it {case}") if isinstance(case, Died) else case
        )
    cases.sort(key=lambda case: (case.name, case.path))
    for case in (each for main in cases for each in (main, *main.rewrites)):
        if (first := named.setdefault(case.name, case)) is not case:
            raise FakegenError(
                f"conflict: {first.path} and {case.path} both have a case `{case.name}`"
            )
    return [c for c in cases if all(map(c.has_tag, tags)) and (not levels or c.level in levels)]


def in_jobs(works: Sequence[jobs.Work], timeout: float) -> Iterator[tuple[int, Any]]:
    """Yields each work's index with its result, or with Died, as it finishes."""
    with templates.run_folder() as folder, templates.forked(folder, startup.prepare) as origin:
        yield from jobs.in_parallel(origin, works, timeout)


def _listing(path: Path, _: object) -> Listing:
    try:
        cases = load_cases(path)[1]
    except FakegenError as error:
        return Listing(path.stem, path, error=str(error))
    first, *rest = (
        Listing(case.name, path, case.description, tuple(sorted(case.tags)), case.support_level)
        for case in cases
    )
    return replace(first, rewrites=tuple(rest))
