"""The bundled examples are run once, for the site, and each is held to the level that it claims."""

import filecmp
import re
import subprocess
import sys
from pathlib import Path

import pytest

from codegen.diagnostics.catalog import catalog
from codegen.observe.cases.loading import EXAMPLES

NAMES = sorted(path.stem for path in EXAMPLES.glob("*.py"))
CASE = '''
    import torch

    class Model(torch.nn.Module):
        """{doc}"""

        def forward(self, x):
            {body}

    model, example_args = Model(), (torch.ones(2),)
'''


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "codegen", "docs", "--out", "source", "--library", "fbgemm"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder / "source", done.stderr


@pytest.mark.parametrize("name", NAMES)
def test_an_example_and_its_rewrite_are_at_their_levels(site, name):
    assert re.search(rf"^\[\d+/\d+\] {name}: ", site[1], re.M)
    assert re.findall(rf"warning: {name}(?:_rewrite)?: .*", site[1]) == []


def test_the_examples_cover_every_rule_that_a_model_can_break(site):
    pages = "".join(path.read_text() for path in (site[0] / "examples").iterdir())
    rules = [rule.name for rule in catalog().values() if rule.id <= "FG401"]
    # These take a spec that was written by hand, an op that nothing calls or that cannot be called
    # again, a simulated device, or a command with no trace.
    others = ("repair-does-harm", "no-visible-effect", "odd-call-differs", "depends-on-device")
    others += ("write-through-alias", "unregistered-launcher", "not-shown-pure")
    rules = [name for name in rules if name not in others]
    assert len(NAMES) >= 25
    assert [name for name in rules if f"[{name}]" not in pages] == []


def test_sphinx_builds_it_without_warnings(site, python, tmp_path):
    python("-m", "sphinx", "-W", "-q", site[0], "html")
    page = (tmp_path / "html" / "ops" / "fbgemm.bucketize_sparse_features.html").read_text()
    assert "fbgemm__bucketize_sparse_features" in page


def test_no_page_has_a_path_of_this_machine(site):
    roots = (str(EXAMPLES.parents[2]), sys.prefix, sys.base_prefix, "/tmp/")
    for page in site[0].rglob("*.rst"):
        assert not any(root in page.read_text() for root in roots), page


def test_another_run_gives_the_same_bytes(site, fakegen, tmp_path):
    fakegen("docs", "--out", "again", "--tag", "custom-op.autograd")
    names = [path.name for path in (tmp_path / "again" / "examples").iterdir()]
    assert len(names) >= 2
    assert (
        filecmp.cmpfiles(site[0] / "examples", tmp_path / "again" / "examples", names, False)[0]
        == names
    )


def test_a_crash_costs_one_page_and_text_stays_text(write, fakegen, python, tmp_path):
    markup = "*a* `b <c>`_ |d| <script>\\n\\n.. include:: nowhere\\n\\n====\\n\\n`odd"
    write("cases/Fine one.py", CASE.format(doc=markup, body="return x + 1"))
    write("cases/aborts.py", CASE.format(doc="Aborts.", body="__import__('os').abort()"))
    write("cases/broken.py", "import no_such_module")
    fakegen("docs", "--cases", "cases", "--out", "source")
    python("-m", "sphinx", "-W", "-q", "source", "html")
    pages = {
        p.stem.partition("-")[0]: p.read_text() for p in (tmp_path / "html" / "examples").iterdir()
    }
    assert "SIGABRT" in pages["aborts"]
    assert "no_such_module" in pages["broken"]
    assert "The exported graph" in pages["fine"]
    assert "&lt;script&gt;" in pages["fine"] and ".. include:: nowhere" in pages["fine"]


def test_cases_are_filtered_by_tag_and_level(fakegen):
    table = fakegen("examples", "--tag", "custom-op.fake", "--level", "not-supported-yet").stdout
    assert [line.split()[0] for line in table.splitlines()[2:]] == [
        "branch_on_op_size",
        "no_short_rule",
    ]
    assert "did you mean `custom-op`" in fakegen("examples", "--tag", "custom_op", status=2).stderr


def test_two_cases_of_one_name_conflict(write, fakegen):
    for folder in "ab":
        write(f"cases/{folder}/same.py", CASE.format(doc="A case.", body="return x"))
    assert "conflict: " in fakegen("examples", "--cases", "cases", status=2).stderr


def test_exportdb_loads_unchanged(fakegen):
    import torch._export.db as db

    folder = Path(db.__file__).parent / "examples"
    table = fakegen("examples", "--cases", folder).stdout
    assert len(table.splitlines()) - 2 == len(list(folder.glob("[!_]*.py")))
    assert re.search(r"cond_operands +supported +torch.cond, torch.dynamic-shape", table)
