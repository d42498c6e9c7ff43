"""The gallery and the reference, as reST for Sphinx."""

import functools
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from codegen.diagnostics.catalog import catalog
from codegen.files.errors import FakegenError
from codegen.files.hashing import digest
from codegen.files.manager import FileManager
from codegen.files.resources import resource
from codegen.files.source import Source
from codegen.gallery import reference
from codegen.gallery.bank import Listing, in_jobs
from codegen.gallery.exhibit import Exhibit, exhibit
from codegen.observe.cases.support import TAGS, SupportLevel
from codegen.process.jobs import Died

#: For one case's whole `fix`. Each step of that has a limit of its own.
_EXHIBIT_SECONDS = 6 * 3600.0


def run_examples(
    cases: Sequence[Listing], timeout: float, progress: Callable[[str], None]
) -> dict[str, Exhibit]:
    """Runs each case and its rewrites in a job, and returns their exhibits by name.

    `progress` gets a line as each one ends. A case whose job dies counts as not supported.
    """
    every = [each for case in cases for each in (case, *case.rewrites)]
    exhibits = {}
    works = [functools.partial(exhibit, case, timeout) for case in every]
    for index, result in in_jobs(works, _EXHIBIT_SECONDS):
        if isinstance(result, Died):
            result = Exhibit(
                every[index], SupportLevel.NOT_SUPPORTED_YET, error=f"its job {result}"
            )
        exhibits[result.case.name] = result
        progress(f"[{len(exhibits)}/{len(every)}] {result.case.name}: {result.level.value}")
    return {case.name: exhibits[case.name] for case in every}


def slug(name: str) -> str:
    """A file name and label that no other name has, even where case is ignored."""
    plain = re.sub(r"[^a-z0-9_.-]+", "-", name.lower().replace("::", ".")).strip("-.")[:80]
    return plain if plain == name.replace("::", ".") else f"{plain}-{digest(name)[:6]}".lstrip("-")


def write_site(
    folder: Path,
    cases: Sequence[Listing],
    exhibits: dict[str, Exhibit],
    ops: Sequence[reference.OpPage],
) -> list[Path]:
    """Writes the Sphinx sources for the cases, rules, built-ins and ops. Returns their paths."""
    tags = {tag: members for tag in TAGS if (members := [c for c in cases if c.has_tag(tag)])}
    base = {"slug": slug, "exhibits": exhibits, "cases": cases, "tags": tags, "ops": ops}
    with FileManager(folder, resource("templates") / "docs", generator="fakegen docs") as files:

        def page(filename: str, template: str, **env: Any) -> None:
            files.write_with_template(filename, f"{template}.jinja", lambda: base | env)

        page("conf.py", "conf.py")
        page("_static/gallery.css", "gallery.css")
        page("index.rst", "index.rst", levels=list(SupportLevel))
        page("rules.rst", "rules.rst", rules=catalog().values())
        page("builtins.rst", "builtins.rst", builtins=list(reference.builtins()))
        for case in cases:
            source = _source(case.path)
            page(f"examples/{slug(case.name)}.rst", "example.rst", case=case, source=source)
        for tag, members in tags.items():
            page(f"tags/{tag}.rst", "tag.rst", tag=tag, about=TAGS[tag], members=members)
        if ops:
            page("ops.rst", "ops.rst")
        for op in ops:
            page(f"ops/{slug(op.plan.op.name)}.rst", "op.rst", page=op)
    return files.outputs


def _source(path: Path) -> str:
    try:
        return Source.read(path).text
    except FakegenError:
        return ""
