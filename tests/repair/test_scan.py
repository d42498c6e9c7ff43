"""`scan` from the command line."""

import gzip
import json
import re
from pathlib import Path

import pytest

FAULTY = Path(__file__).with_name("faulty_model.py")

ENDS_EARLY = """
    import ctypes, os, time, torch

    @torch.library.custom_op("m::before", mutates_args=())
    def before(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    @torch.library.custom_op("m::last", mutates_args=())
    def last(x: torch.Tensor) -> torch.Tensor:
        {statement}

    class Model(torch.nn.Module):
        def forward(self, x):
            x = before(x)
            return last(x)

    model, example_args = Model(), (torch.ones(3),)
"""


def test_one_run_finds_every_fault_at_its_line(fakegen, tmp_path):
    fakegen("scan", FAULTY, "--no-probe", "--out", "report.json.gz", status=1)
    findings = json.loads(gzip.decompress((tmp_path / "report.json.gz").read_bytes()))["findings"]
    lines = FAULTY.read_text().splitlines()
    marks = (re.search(r"  # ([a-z-]+) ?(\S*)$", line) for line in lines)
    expected = [(number, *mark.groups()) for number, mark in enumerate(marks, 1) if mark]
    assert [(f["location"]["line"], f["rule"], f["op"]) for f in findings] == expected

    found = {f["op"] or f["rule"]: f for f in findings}
    assert found["m::missing"]["count"] == 3
    for op, sides in {
        "m::rank": ("result rank", "2 [5, 4]", "3 [5, 4, 1]"),
        "m::size": ("result size", "[5, 4]", "[5, 9]"),
        "m::dtype": ("result dtype", "float32", "int64"),
        "m::strides": ("result strides", "[1, 5]", "[4, 1]"),
        "m::device": ("result device", "cpu", "meta"),
        "m::length": ("result length", "2", "1"),
        "m::alias": ("result 0 alias", "a new tensor", "a view of x"),
    }.items():
        assert tuple(found[op]["comparison"][0].values()) == sides

    branch = found["data-dependent-expression"]
    assert re.fullmatch(r"tracing cannot decide `u\d+ > 2`; .* gives True", branch["message"])
    assert branch["count"] == 2
    assert "torch._check(kept.shape[0] > 2)" in branch["hint"]
    assert re.fullmatch(r"float32\[u\d+\]", dict(branch["stack"][0]["locals"])["kept"])
    assert [where["text"].strip() for _, where in branch["related"]] == ["kept = x[x > least]"]

    violation = found["constraint-violation"]
    assert "`x.shape[0] <= 16`" in violation["message"]
    assert 'dynamic_shapes = {"x": {0: Dim("batch", max=16)}}' in violation["hint"]


def test_a_model_that_ends_early_keeps_what_was_found(write, python):
    endings = {
        "raise ValueError('no')": ("raises ValueError: no", 14),
        "time.sleep(100)": ("did not finish within 3 s inside m::last", 14),
        "ctypes.string_at(0)": ("was killed by SIGSEGV inside m::last", 14),
        "os._exit(0)": ("ended its process with status 0 inside m::last", 14),
    }
    for number, statement in enumerate(endings):
        write(f"case{number}.py", ENDS_EARLY.format(statement=statement))
    script = """
        import codegen, json
        for number in range(4):
            found = codegen.scan(f"case{number}.py", probe=False, timeout=3).findings
            print(json.dumps({f.rule.name: [f.message, f.location.line] for f in found}))
    """
    reports = map(json.loads, python(write("run.py", script)).stdout.splitlines())
    for report, (message, line) in zip(reports, endings.values(), strict=True):
        assert report["missing-fake-kernel"] == ["m::before has no fake kernel", 13]
        assert report["model-failed"][0] == f"the model {message}"
        assert report["model-failed"][1] == (9 if "raises" in message else line)


def test_a_case_that_cannot_be_loaded_exits_2_and_says_why(write, python):
    write("broken.py", "import torch\nimport no_such_module\n")
    write("syntax.py", "def (\n")
    write("empty.py", "example_args = ()\n")
    write("dies.py", "import os; os._exit(3)\n")
    script = """
        from codegen.cli.main import main
        print([main(["scan", f"{n}.py"]) for n in ("absent", "broken", "syntax", "empty", "dies")])
    """
    done = python(write("run.py", script))
    assert done.stdout == "[2, 2, 2, 2, 2]\n"
    for reason in (
        "there is no file absent.py",
        "broken.py:2: the case does not import: ModuleNotFoundError",
        "syntax.py:1: the case does not import: SyntaxError",
        "empty.py: it defines no `model`",
        "ended its process with status 3",
    ):
        assert reason in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("flags", [(), ("--no-probe",)])
def test_probes_find_a_fake_that_is_right_only_for_the_example(write, fakegen, flags):
    case = """
        import torch

        @torch.library.custom_op("m::halve", mutates_args=())
        def halve(x: torch.Tensor) -> torch.Tensor:
            return x[::2].clone()

        halve.register_fake(lambda x: x.new_empty(x.shape[0] // 2, *x.shape[1:]))
        model, example_args = lambda x: halve(x), (torch.ones(8),)
    """
    path = write("case.py", case)
    done = fakegen("scan", path, "-v", *flags, status=int(not flags))
    assert ("error[mismatched-fake-kernel]" in done.stdout) == (not flags)
    assert ("m::halve: 1 accepted, 0 rejected" in done.stderr) == bool(flags)


def test_an_expected_failure_is_shown_and_does_not_fail_the_run(write, fakegen):
    rules = """
        version: 1
        rules:
          - {name: missing-fake-kernel, xfail: not ported yet}
          - {name: fake-pins-size, op: "old::*", xfail: long gone}
    """
    arguments = ("missing_fake", "--no-probe", "--rules", write("rules.yaml", rules))
    text = fakegen("scan", *arguments).stdout
    assert "suppressed[missing-fake-kernel]" in text and "xfail: not ported yet" in text
    assert re.search(r"rules.yaml:4:\d+: warning\[unused-xfail\]", text)
    assert text.endswith("1 warning, 1 suppressed\n") and "\x1b" not in text
