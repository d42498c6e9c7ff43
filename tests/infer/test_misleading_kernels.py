"""Inference from three calls of each kernel, judged on other calls."""

import json
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent


def test_rules_are_exact_readable_and_compile(fakegen, python, tmp_path):
    fakegen("record", "--out", "ops.yaml", HERE / "shown_calls.py")
    fakegen("--spec", "ops.yaml", "--install-dir", "gen")
    verdicts = json.loads(python(HERE / "judged_calls.py", path=["gen/python"]).stdout)
    assert len(verdicts) == 20
    assert {name: each for name, each in verdicts.items() if set(each) != {"exact"}} == {}

    spec = (tmp_path / "ops.yaml").read_text()
    for rule in (
        "x.new_empty((ceil_div(x.numel(), 32),), dtype=torch.int32)",
        "x.new_empty((*x.shape[:-1], x.shape[-1] // 2))",
        "x.new_empty((max(x.shape[0] * 4, 256),), dtype=torch.uint8)",
        'layout in ("bshd", "bhsd")',
        "dynamic(max=points.shape[0])",
    ):
        assert rule in spec

    include = next(
        Path(folder, "torch", "include") for folder in sys.path if Path(folder, "torch").is_dir()
    )
    flags = ["-std=c++20", "-fsyntax-only", "-Wall", "-Wextra", "-Werror", "-isystem", include]
    for source in ("KernelsEverything.cpp", "deploy/ShimsEverything.cpp"):
        subprocess.run(["g++", *flags, tmp_path / "gen" / "cpp" / source], check=True)
