"""Each page of the manual runs from top to bottom in an empty folder.

A fenced block whose first line names a file is written there, a `sh` block is run, and each line
of a `text` block that follows it must be in its output.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from codegen.gallery.reference import builtins_page

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FILE_NAME = re.compile(r"(?:#|//|\{#) ([\w./-]+\.\w+)(?: #\})?$")
# Optimising is a large part of a build's time, and no page depends on it.
QUICK_BUILDS = {"CFLAGS": "-O0 -g0", "CXXFLAGS": "-O0 -g0", "SKBUILD_CMAKE_BUILD_TYPE": "None"}


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(encoding="utf-8"), re.M | re.S)


RUNNABLE = [page for page in PAGES[1:] if any(kind == "sh" for kind, _ in blocks(page))]


@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: page.stem)
def test_a_page_runs(page, tmp_path):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    output = None
    for kind, text in blocks(page):
        if named := FILE_NAME.match(text.partition("\n")[0]):
            (tmp_path / named[1]).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / named[1]).write_text(text, encoding="utf-8")
        elif kind == "sh":
            done = subprocess.run(
                ["bash", "-ec", text],
                cwd=tmp_path,
                env={**os.environ, **QUICK_BUILDS, "PATH": path},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            assert done.returncode == 0, text + done.stdout
            output = done.stdout
        elif kind == "text" and output is not None:
            for line in text.splitlines():
                assert line.strip() in output or "..." in line
        output = output if kind == "sh" else None


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_files_and_headings(page):
    links = re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8"))
    for name, anchor in links:
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8").lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], name


def test_the_table_of_built_ins_is_current():
    assert (ROOT / "docs" / "builtins.md").read_text(encoding="utf-8") == builtins_page()
