"""`fakegen verify` and `codegen.verify`."""

import json
import textwrap

import pytest

#: Each fake is right for the example, which is all that opcheck tries.
FAULTY = """
    import os
    import torch

    def define(name, kernel, fake):
        op = torch.library.custom_op(
            f"shop::{name}", kernel, mutates_args=(), schema="(Tensor x) -> Tensor"
        )
        op.register_fake(fake)
        return op

    def row_sums(x):
        return x.new_zeros(x.shape[:1])

    damage = []

    def corrupting(x):
        damage.extend(n for n in x.shape if n not in (4, 6))
        return row_sums(x)

    ops = [
        define("size", lambda x: x.new_zeros(x.shape[-1:]), lambda x: x.new_empty(6)),
        define("dtype", row_sums, lambda x: x.new_empty(x.shape[:1], dtype=torch.float32)),
        define("pin", row_sums, lambda x: x.new_empty([int(n) for n in x.shape[:1]])),
        define("right", corrupting, lambda x: os.abort() if damage else x.new_empty(x.shape[:1])),
    ]
    example_args = (torch.ones(4, 6),)

    def model(x):
        return [op(x) for op in ops]
"""


def programs(text):
    """The programs in a text report."""
    for block in text.split("to reproduce:")[1:]:
        lines = block.splitlines()[1:]
        ends = (i for i, line in enumerate(lines) if line.strip() and not line.startswith(" " * 8))
        yield textwrap.dedent("\n".join(lines[: next(ends, None)]))


def shown(python, program):
    lines = python("-c", program).stdout.splitlines()
    return dict(line.split(": ", 1) for line in lines)


def test_it_catches_what_opcheck_misses_and_prints_programs(write, fakegen, python):
    write("cases/faulty.py", FAULTY)
    opcheck = """
from faulty import *
for op in ops:
    torch.library.opcheck(op, example_args, test_utils=("test_schema", "test_faketensor"))
"""
    python("-c", opcheck, path=["cases"])

    text = fakegen("verify", "cases/faulty.py", "--budget", 200, status=1).stdout
    rows = [line.split() for line in text.splitlines() if line.startswith("shop::")]
    assert {row[0]: row[-1] for row in rows} == {
        "shop::dtype": "mismatched-fake-kernel",
        "shop::pin": "fake-pins-size",
        "shop::right": "ok",
        "shop::size": "mismatched-fake-kernel",
    }
    found = {p.split("torch.ops.shop.")[1].split(".")[0]: p for p in programs(text)}
    size, dtype, pin = (shown(python, found[name]) for name in ("size", "dtype", "pin"))
    assert "Size([6])" in size["fake"] and "Size([6])" not in size["real"]
    assert "float32" in dtype["fake"] and "float32" not in dtype["real"]
    assert "Eq(" in pin["shape guards"]
    assert found["size"].count("1.0") <= 4, "the example has 24 elements"


def test_it_checks_a_spec_in_place_of_the_registered_fakes(write, fakegen, python):
    write("faulty.py", FAULTY)
    spec = """
        version: 1
        ops:
          - func: shop::size(Tensor x) -> Tensor
            flagged: [mismatched-fake-kernel]
            returns: x.new_empty(x.shape[-1:])
          - func: shop::right(Tensor x) -> Tensor
            flagged: [mismatched-fake-kernel]
            requires: [x.ndim == 2]
            returns: x.new_empty(min(x.shape[0], 100))
    """
    write("ops.yaml", spec)
    arguments = ("verify", "faulty.py", "--spec", "ops.yaml", "--budget", 300, "--out", "r.json")
    assert "shop::pin" not in fakegen(*arguments, status=1).stdout
    report = python("-c", "print(open('r.json').read())").stdout
    assert "shop::right" in report and "shop::size" not in report and json.loads(report)


def test_it_is_one_call_in_pytest(write, python):
    write(
        "suite/test_ops.py",
        textwrap.dedent(FAULTY) + textwrap.dedent("""
            import codegen

            def test_right():
                codegen.verify(ops[3], example_args, budget=100)

            def test_wrong():
                try:
                    codegen.verify(torch.ops.shop.size, example_args, budget=100)
                except AssertionError as error:
                    open("error.txt", "w").write(str(error))
                    raise
            """),
    )
    done = python("-m", "pytest", "-q", "-p", "no:cacheprovider", "suite", status=1)
    assert "1 failed, 1 passed" in done.stdout and "::test_wrong" in done.stdout
    (program,) = programs(python("-c", "print(open('error.txt').read())").stdout)
    results = shown(python, program)
    assert results["real"] != results["fake"]


@pytest.mark.parametrize(
    ("body", "message"), [("x + 1", "nothing to verify"), ("1 / 0", "ZeroDivisionError")]
)
def test_a_case_that_shows_no_op_is_bad_input(write, fakegen, body, message):
    write("case.py", f"import torch\nexample_args = (torch.ones(2),)\nmodel = lambda x: {body}")
    assert message in fakegen("verify", "case.py", status=2).stderr
