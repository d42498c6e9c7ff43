"""Edits to the user's own code, which `fix` offers as a patch."""

import subprocess
import textwrap

import pytest

from codegen.files.source import Location
from codegen.observe.trace.edits import Edit, Kind
from codegen.repair.rewriting import rewritten

CASE = """\
# -*- coding: latin-1 -*-
import numpy as np, torch
from helpers import per_row


class Model(torch.nn.Module):
    def forward(self, x, index):
        # caf\xe9
        sums = x.new_zeros(int(index.max()) + 1).index_add(0, index, x)
        signs = torch.from_numpy(np.sign(x.numpy()))
        return per_row(sums, x), signs


model, example_args = Model(), (torch.randn(4), torch.tensor([0, 1, 1, 2]))
dynamic_shapes = ({0: torch.export.Dim.DYNAMIC},) * 2"""


def test_git_applies_the_patch_and_then_fix_succeeds(fakegen, tmp_path):
    files = {
        tmp_path / "case.py": CASE.replace("\n", "\r\n").encode("latin-1"),
        tmp_path / "helpers.py": b"def per_row(total, x):\n\treturn total / len( x )  # tabs\n",
    }
    for path, content in files.items():
        path.write_bytes(content)
    fix = ("fix", "case.py", "--out", "ops.yaml", "--install-dir", "gen", "--budget", 100)
    assert "--patch would replace" in fakegen(*fix, "--patch", "helpers.py", status=2).stderr
    assert "`fix` succeeds" in fakegen(*fix, "--patch", "my.patch", status=1).stdout
    assert all(path.read_bytes() == content for path, content in files.items())
    subprocess.run(["git", "apply", "my.patch"], cwd=tmp_path, check=True)
    case = (tmp_path / "case.py").read_bytes()
    assert b"index.max().item() + 1" in case and b"# caf\xe9\r\n" in case
    assert b"\n" not in case.replace(b"\r\n", b"")
    assert (tmp_path / "helpers.py").read_bytes().endswith(b"\treturn total / x.shape[0]  # tabs\n")
    fakegen(*fix)


NOISY = """\
import os, torch

class Model(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x) * 2, x + os.getpid()

model, example_args = Model(3, 3), (torch.randn(2, 3),)
"""


def test_an_edit_counts_only_if_the_model_computes_the_same(write, python):
    write("case.py", NOISY)
    script = """
        from pathlib import Path
        from codegen.observe.cases.subjects import CaseFile
        from codegen.repair.fix import Options
        from codegen.repair.patching import _computes_the_same

        path = Path("case.py").absolute()
        for factor in (b"(1 + 1)", b"2.001"):
            copy = path.read_bytes().replace(b"* 2", b"* " + factor)
            edited = CaseFile("case.py", copies=((str(path), copy),))
            print(_computes_the_same(CaseFile("case.py"), edited, Options(Path("a"), Path("b"))))
    """
    assert python(write("run.py", script)).stdout.split() == ["True", "False"]


def edited(source, kind, at, names=()):
    source = textwrap.dedent(source).lstrip()
    number, line = next((n, text) for n, text in enumerate(source.split("\n"), 1) if at in text)
    location = Location("a.py", number, line.index(at) + 1, len(at), line)
    return rewritten(source.encode(), [Edit(kind, location, names)]).decode()


@pytest.mark.parametrize(
    "kind, at, line, wanted",
    [
        (
            Kind.LENGTH,
            "len(a + b)",
            "n = len(items) * len(a + b)",
            "n = len(items) * (a + b).shape[0]",
        ),
        (Kind.TRUNCATED, "int(t.mean())", "n = int(t.mean())", "n = t.mean().long().item()"),
        (
            Kind.ARGUMENT,
            "f(x, n, k=t.max())",
            "f(x, n, k=t.max())",
            "f(x, n.item(), k=t.max().item())",
        ),
        (Kind.ARGUMENT, "x[:n]", "y = x[:n]", "y = x[:n.item()]"),
        (Kind.INT, "x", "x = (", "x = ("),
    ],
)
def test_only_the_expression_at_the_place_changes(kind, at, line, wanted):
    assert edited(line, kind, at, ("n",)) == wanted


@pytest.mark.parametrize(
    "body",
    [
        "a = x.numpy()\nb = np.sort(a) * self.gain\nreturn torch.from_numpy(b) + y",
        "a = x.numpy()\nn = 2\nlow = torch.from_numpy(a - n)\nhigh = torch.tensor(a * n)\nreturn low + high * n + y",
        "for _ in range(2):\n    a = x.numpy()\n    x = torch.from_numpy(a + 1) * y\nreturn x",
        "if y.ndim:\n    x = torch.from_numpy(np.stack([r * 2 for r in x.numpy()]))\nreturn x + y",
        "n = 0\na = x.numpy()\nif a.min() < 0:\n    n = -a.min()\nreturn torch.from_numpy(a + n)",
        "x = torch.tensor(np.stack([x + 1 for x in x.numpy()]))\nreturn x",
        "import math\na = x.numpy() * math.pi\nreturn torch.from_numpy(a)",
        "x = x.numpy()\nx = np.tanh(x)\nx = torch.from_numpy(x)\nreturn x + 1",
    ],
)
def test_moved_lines_compute_the_same(body):
    head = (
        "import numpy as np, torch\n\nclass Model:\n    gain = 3\n\n    def forward(self, x, y):\n"
    )
    before = head + textwrap.indent(body, " " * 8) + "\n"
    after = edited(before, Kind.MOVE, "x.numpy()")
    assert ".numpy()" not in after.partition("def forward(")[2]
    results = []
    for source in (before, after):
        exec(source, names := {})
        x = names["torch"].tensor([3.0, 1.0, 2.0])
        results.append(names["Model"]().forward(x, x + 1).tolist())
    assert results[0] == results[1]
