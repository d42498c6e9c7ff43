"""No run loses what it has finished, what another run has saved, or what a person has written."""

import os
import subprocess
import sys
import time

import yaml

LIBRARY = """
    import torch

    @torch.library.custom_op("kit::resize", mutates_args=())
    def resize(x: torch.Tensor, mode: str) -> torch.Tensor:
        return x.new_zeros(len(x) * {"same-1": 1, "twice-2": 2}[mode[::-1]])
"""
CALL = "import sys, torch, kit\nkit.resize(torch.ones(5), sys.argv[1][::-1])\n"
RECORD = ("record", "--out", "ops.yaml", "--budget", "200", "main.py")


def start(folder, *arguments):
    environment = {**os.environ, "FAKEGEN_JOBS": "1"}
    return subprocess.Popen(
        [sys.executable, "-m", "codegen", *arguments], cwd=folder, env=environment
    )


def test_a_killed_fix_has_saved_the_ops_that_it_finished(write, tmp_path):
    case = """
        import time, torch

        def define(name, seconds):
            def kernel(x: torch.Tensor) -> torch.Tensor:
                time.sleep(seconds * (x.numpy().shape != (3,)))
                return x.clone()

            return torch.library.custom_op(f"case::{name}", kernel, mutates_args=())

        quick, slow = define("quick", 0), define("slow", 2)
        model, example_args = lambda x: slow(quick(x)), (torch.ones(3),)
    """
    spec, places = tmp_path / "ops.yaml", ("--out", "ops.yaml", "--install-dir", "gen")
    with start(tmp_path, "fix", write("case.py", case), *places, "--budget", "200") as run:
        while not spec.exists() and run.poll() is None:
            time.sleep(0.1)
        run.kill()
    assert "case::quick" in spec.read_text() and "case::slow" not in spec.read_text()


def test_overlapping_runs_keep_each_others_calls(write, tmp_path):
    # Each run has read the spec, and is probing, before either can finish.
    meeting = """
    import os, pathlib, time

    def meet(program=os.getpid()):
        if os.getpid() == program:
            pathlib.Path(f"{program}.ran").touch()
        while len(list(pathlib.Path().glob("*.ran"))) < 2:
            time.sleep(0.05)
    """
    write(
        "kit.py", meeting + LIBRARY.replace("        return x", "        meet()\n        return x")
    )
    write("main.py", CALL)
    runs = [start(tmp_path, *RECORD, mode) for mode in ("same-1", "twice-2")]
    assert [run.wait() for run in runs] == [0, 0]
    for name in ("ops.yaml", "ops.calls.json"):
        assert all(mode in (tmp_path / name).read_text() for mode in ("1-emas", "2-eciwt"))


def test_an_edited_entry_is_its_editors(write, fakegen, tmp_path):
    write("kit.py", LIBRARY)
    write("main.py", CALL)
    fakegen(*RECORD, "same-1")
    spec = tmp_path / "ops.yaml"
    inferred = yaml.safe_load(spec.read_text())
    (entry,) = inferred["ops"]

    edited = {**entry, "returns": "x.new_empty((min(x.shape[0], 50000000),))"}
    spec.write_text(text := yaml.dump({**inferred, "ops": [edited]}))
    assert "edited since it was inferred" in fakegen(*RECORD, "twice-2", status=1).stdout
    assert spec.read_text() == text

    # An entry with no digest, as the last release wrote them, is replaced and shown.
    unsigned = {**edited, "inferred": {"probes": 5, "device": "cpu"}}
    spec.write_text(yaml.dump({**inferred, "ops": [unsigned]}))
    said = fakegen(*RECORD, "twice-2").stdout
    assert "warning[entry-replaced]" in said and "50000000" in said


def test_a_rule_is_corrected_after_its_kernel_changes_in_another_module(write, fakegen, tmp_path):
    library = """
        import torch, blocks

        @torch.library.custom_op("kit::pad", mutates_args=())
        def pad(x: torch.Tensor) -> torch.Tensor:
            return x.new_zeros(-(-len(x) // blocks.SIZE) * blocks.SIZE)
    """
    write("kit.py", library)
    write("main.py", "import torch, kit\nkit.pad(torch.ones(13))")
    for size, outcome in ((8, "added"), (8, "kept"), (16, "updated")):
        write("blocks.py", f"SIZE = {size}")
        assert outcome in fakegen(*RECORD).stdout
        (entry,) = yaml.safe_load((tmp_path / "ops.yaml").read_text())["ops"]
        assert str(size) in entry["returns"]
