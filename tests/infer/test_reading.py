"""Rules that no probe could find, because they show only in the kernel's code."""

import subprocess
import sys
from pathlib import Path

import pytest

from codegen.spec.evaluator import DYNAMIC, evaluator
from codegen.spec.metadata import empty
from codegen.spec.problem import Refusal
from codegen.spec.reader import load_spec

PROGRAM = Path(__file__).with_name("readable_kernels.py")


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    path = tmp_path_factory.mktemp("reading") / "ops.yaml"
    command = [sys.executable, "-m", "codegen", "record", "--budget", "400", "--out", path, PROGRAM]
    subprocess.run(command, check=True, cwd=PROGRAM.parents[2])
    return path


def results(spec, name, *arguments):
    op = load_spec([spec]).find(f"read::{name}")
    values = dict(zip(op.schema.rule_names, arguments))
    sizes = iter(range(1000, 2000))
    return evaluator(op.body)({**values, DYNAMIC: lambda *_: next(sizes)})


def tensor(*shape, dtype="float32"):
    return empty(shape, dtype, "cpu")


@pytest.mark.parametrize(
    "name, arguments, wanted",
    [
        ("far_cap", [tensor(2**11, 2**10, 2**10)], tensor(2**30)),
        ("far_cap", [tensor(2**29 + 1)], tensor(2**29 + 1)),
        ("far_branch", [tensor(70_001, 70_001)], tensor(70_001, 2, dtype="int64")),
        ("far_branch", [tensor(70_001, 70_000)], tensor(70_001, 1, dtype="int32")),
        ("tiles", [tensor(100_000_001), 7, "quads"], tensor(14, 4)),
        ("through_pointers", [tensor(3, 2**31)], tensor(2**33, dtype="uint8")),
        ("cap_of_halves", [tensor(60_000_000)], tensor(60_000_000)),
        ("cap_in_bytes", [tensor(2**27 + 1)], tensor(2**26)),
        *(
            (name, [tensor(2**28 + 1)], tensor(2))
            for name in ("by_bytes", "by_storage", "by_product")
        ),
        ("cached", [tensor(4, 6, 9)], tensor(4, 6, 3)),
    ],
)
def test_a_rule_holds_far_past_any_probe(spec, name, arguments, wanted):
    assert results(spec, name, *arguments) == (wanted,)


def test_a_value_that_is_read_from_data_is_one_dynamic_size(spec):
    assert results(spec, "rare_data", tensor(8)) == (tensor(1000), tensor(1000, 2))


def test_what_the_kernel_raises_is_required(spec):
    with pytest.raises(Refusal, match="requires `heads > 0`"):
        results(spec, "tiles", tensor(8), 0, "pairs")


def test_a_check_of_one_dtype_is_not_required_of_another(spec):
    found = results(spec, "range_by_dtype", tensor(3), -40_000, "int32")
    assert found == (tensor(3, dtype="int32"),)


def test_a_word_that_no_call_had_is_not_guessed(spec):
    with pytest.raises(Refusal, match="kind in"):
        results(spec, "prefixed", tensor(3), "int4")


def test_a_cap_is_not_claimed_for_another_dtype(spec):
    with pytest.raises(Refusal, match="dtype"):
        results(spec, "cap_in_bytes", tensor(2**27, dtype="uint8"))


def test_an_entry_says_that_it_was_read_and_needs_no_domain(spec):
    entries = spec.read_text().split("- func: ")[1:]
    assert len(entries) == 13 and all("source: read" in entry for entry in entries)
    assert not any("domain" in entry for entry in entries if "far_" in entry or "tiles" in entry)


def test_a_kernel_that_must_not_be_probed_is_not_read_either(write, fakegen, tmp_path):
    program = """
        import sys, torch

        @torch.library.custom_op("read::loud", mutates_args=())
        def loud(x: torch.Tensor) -> torch.Tensor:
            return x[: 1 << 20].clone()

        loud(torch.ones(3))
    """
    fakegen("record", "--budget", 0, "--out", "ops.yaml", write("program.py", program))
    text = (tmp_path / "ops.yaml").read_text()
    assert "source: read" not in text and "x.shape[0] == 3" in text
