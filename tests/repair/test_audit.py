"""`audit`, and what a maintainer does with its spec."""

import json
import re

import pytest

LIBRARY = """
    import torch

    __version__ = "2.5"
    library = torch.library.Library("kit", "DEF")

    def define(schema, kernel, fake=None, key="CPU"):
        library.define(schema)
        library.impl(name := schema.partition("(")[0], kernel, key)
        if fake:
            torch.library.register_fake(f"kit::{name}", fake, lib=library)

    def like(x):
        return x.new_zeros(x.shape)

    def tiles(codes, table, width):
        assert codes.dtype == torch.uint8, "codes: expected Byte"
        assert codes.ndim == 3, "codes must have 3 dims"
        assert width > 0 and width % 32 == 0, f"width {width} is no multiple of 32"
        assert codes.shape[2] * 2 == width, f"codes has {codes.shape[2]} bytes, not {width // 2}"
        return table.new_zeros(codes.shape[0], width)

    def segments(values, offsets):
        assert offsets.ndim == 1 and offsets[0] == 0 and offsets[-1] == len(values)
        return values.new_zeros(len(offsets) - 1)

    def never(x):
        raise RuntimeError("no licence")

    define("sound(Tensor x) -> Tensor", like, like)
    define("narrows(Tensor x) -> Tensor", lambda x: like(x).half(), like)
    define("lax(Tensor x, int k) -> Tensor", lambda x, k: like(x if k >= 0 else x[None]), lambda x, k: like(x))
    define("misfit(Tensor x, int k) -> Tensor", lambda x, k: like(x), like)
    define("tiles(Tensor codes, Tensor table, int width) -> Tensor", tiles)
    define("segments(Tensor values, Tensor offsets) -> Tensor", segments)
    define("never(Tensor x) -> Tensor", never, like)
    define("remote(Tensor x) -> Tensor", like, key="CUDA")
    define("close(Tensor x, int stream) -> ()", lambda *_: open("called", "w"))
"""
STATIC = {"misfit": "fake-kernel-raises", "close": "no-visible-effect"}
STATIC |= dict.fromkeys(("tiles", "segments", "remote"), "missing-fake-kernel")


@pytest.fixture
def audit(write, fakegen, tmp_path):
    def audit(*flags, status=1):
        done = fakegen("audit", "kit", "--out", "report.json", *flags, status=status)
        findings = json.loads((tmp_path / "report.json").read_text())["findings"]
        return {f["op"].removeprefix("kit::"): f["rule"] for f in findings}, done

    write("kit.py", LIBRARY)
    return audit


def test_from_no_calls_to_a_plain_module(audit, fakegen, python, tmp_path):
    faults, done = audit("--write", "ops.yaml", "--budget", 800)
    assert faults == STATIC | {"narrows": "mismatched-fake-kernel", "lax": "odd-call-differs"}
    assert done.stdout.split()[-6:] == ["9", "2", "2", "3", "0", "2"]
    assert re.search(r"kit::sound +right +\d\d\d", done.stdout) and "4 rules written" in done.stdout
    assert re.search(r"kit::never, anything: .*no licence", done.stderr)
    assert not (tmp_path / "called").exists()
    spec = (tmp_path / "ops.yaml").read_text()
    assert spec.count("library: kit 2.5, calls: made up") == 4

    audit("--write", "alone.yaml", "--budget", 800, "--jobs", 1)
    assert (tmp_path / "alone.yaml").read_text() == spec

    plain = fakegen("--spec", "ops.yaml", "--install-dir", "plain", "--standalone", status=1)
    assert "kit::narrows: correct the dtype of its own fake" in plain.stderr
    assert [path.name for path in (tmp_path / "plain").glob("[!.]*")] == ["fakes.py"]
    script = """if True:
        import sys; sys.modules["codegen"] = None
        import fakes, torch
        codes, table = torch.empty(5, 2, 80, dtype=torch.uint8), torch.empty(4, 4)
        print(*torch.ops.kit.tiles(codes.to("meta"), table.to("meta"), 160).shape)"""
    assert python("-c", script, path=["plain"]).stdout.split() == ["5", "160"]


def test_only_a_new_finding_fails_against_a_baseline(audit, fakegen, tmp_path):
    assert audit("--no-probe")[0] == STATIC
    (tmp_path / "report.json").rename(tmp_path / "known.json")
    flags = ("audit", "kit", "--baseline", "known.json", "--format", "sarif")
    run = json.loads(fakegen(*flags, "--no-probe").stdout)["runs"][0]
    assert {result["level"] for result in run["results"]} == {"note"}
    assert run["automationDetails"] == {"id": "fakegen/kit/"}
    assert all("primaryLocationLineHash" in r["partialFingerprints"] for r in run["results"])
    fakegen(*flags, "--ops", "kit::narrows", status=1)


def test_bad_input_is_one_message(audit, fakegen):
    for flags, message in (
        (["nowhere"], "nowhere does not import"),
        (["kit", "--ops", "other::*"], "registers no new op that matches other::*"),
        (["kit", "--baseline", "kit.py"], "kit.py is not a report"),
    ):
        assert message in fakegen("audit", *flags, status=2).stderr


def test_a_plain_module_names_what_it_leaves_out(write, fakegen):
    entry = "{func: a::f(Tensor x) -> Tensor, flagged: [undeclared-alias], returns: torch.empty_like(x)}"
    write("ops.yaml", f"version: 1\nops: [{entry}]")
    done = fakegen("--spec", "ops.yaml", "--install-dir", "plain", "--standalone", status=1)
    assert "a::f: return a copy" in done.stderr


def test_record_sees_a_child_and_an_op_that_only_it_imports(write, fakegen, tmp_path):
    write("kit.py", LIBRARY)
    call = "import kit, torch; torch.ops.kit.segments(torch.ones(7), torch.tensor([0, 3, 7]))"
    write(
        "main.py",
        f"import subprocess, sys\nsubprocess.run([sys.executable, '-c', {call!r}], check=True)",
    )
    report = fakegen("record", "--budget", 300, "--out", "ops.yaml", "main.py").stdout
    assert re.search(r"kit::segments +added, \d+ probes agree", report)
    assert "offsets.shape[0] - 1" in (tmp_path / "ops.yaml").read_text()


def test_a_layout_that_a_message_asks_for_is_tried(write, fakegen):
    library = """
        import torch

        @torch.library.custom_op("kit::product", mutates_args=())
        def product(a: torch.Tensor, b: torch.Tensor, c: torch.Tensor, d: torch.Tensor) -> torch.Tensor:
            assert a.ndim == b.ndim == c.ndim == d.ndim == 2, "they must be matrices"
            for name, value in {"b": b, "d": d}.items():
                assert value.stride(0) == 1 < value.stride(1), f"{name} must be column major"
            assert a.is_contiguous() and c.is_contiguous(), "a and c must be dense"
            return a.new_zeros(len(a), b.shape[1])
    """
    write("kit.py", library)
    done = fakegen("audit", "kit", "--write", "ops.yaml", "--budget", 300, status=1)
    assert "kit::product: added" in done.stderr


WAYS = """
    import torch, torch.distributed._functional_collectives

    torch.library.define("kit::defined", "(Tensor x) -> Tensor")
    torch.library.impl("kit::defined", "cpu", lambda x: x.clone())
    torch.library.register_fake("kit::defined", torch.empty_like)

    @torch.library.custom_op("kit::decorated", mutates_args=())
    @torch.no_grad()
    def decorated(x: torch.Tensor) -> torch.Tensor:
        return x.clone()

    @torch.library.triton_op("kit::traced", mutates_args=())
    def traced(x: torch.Tensor) -> torch.Tensor:
        return x.clone()
"""


def test_each_op_is_in_one_column_however_it_was_defined(write, fakegen):
    write("kit.py", WAYS)
    report = fakegen("audit", "kit", "--no-probe", status=1).stdout
    assert re.findall(r"^(\w+::\w+) ", report, re.M) == [
        "kit::decorated",
        "kit::defined",
        "kit::traced",
    ]
    assert report.startswith("kit.py:7:1: error[missing-fake-kernel]")
    assert report.split()[-6:] == ["3", "0", "0", "1", "0", "2"]
    assert "aten::tril " in fakegen("audit", "torch", "--ops", "aten::tril", "--no-probe").stdout


def test_the_progress_line_of_an_op_agrees_with_its_column(write, fakegen):
    library = """
        import torch

        @torch.library.custom_op("kit::picky", mutates_args=())
        def picky(x: torch.Tensor) -> torch.Tensor:
            return x.clone()

        picky.register_fake(torch.empty_like)
    """
    write("kit.py", library)
    done = fakegen("audit", "kit", "--budget", 5, status=1)
    assert "kit::picky: not examined: only " in done.stderr


FAKES = """
    import torch

    def define(name, kernel, fake, signature="(Tensor x, Tensor scales, bool wide) -> Tensor"):
        torch.library.custom_op(f"kit::{name}", kernel, mutates_args=(), schema=signature).register_fake(fake)

    def scaled(x, scales, wide):
        return (x * scales).contiguous().float()

    def strict(x, scales, wide):
        torch._check(x.ndim == 2 and scales.shape == x.shape[1:], lambda: "expected a matrix and a vector")
        return x.new_empty(x.shape, dtype=torch.float32)

    def rows(x, scales, wide):
        return x.new_zeros(*x.shape[:-1], 7)

    def matrix_only(x, scales, wide):
        count, _ = x.shape
        return x.new_empty(count, 7)

    define("checks", scaled, strict)
    define("broadcasts", scaled, lambda x, scales, wide: x.new_empty(x.shape, dtype=torch.float32))
    define("batched", rows, lambda x, scales, wide: x.new_empty(x.shape[0], 7))
    define("unpacks", rows, matrix_only)
    define("crashes", rows, lambda x, scales, wide: [rows(x, scales, wide)][wide])

    signature = "(Tensor x, Tensor lengths) -> Tensor"
    like_x = lambda x, lengths: x.new_empty(x.shape)
    define("sums", lambda x, lengths: x.new_zeros(*x.shape[:-1], lengths.sum()), like_x, signature)

    def pool(x, mode):
        if mode not in ("sum", "argmax"):
            raise ValueError("no")
        return x.new_zeros(3, dtype=x.dtype if mode == "sum" else torch.int64)

    define("modes", pool, lambda x, mode: x.new_empty(3), "(Tensor x, str mode) -> Tensor")
    flat = lambda table, indices: table.new_empty(indices.numel(), table.shape[-1])
    lookup = lambda table, indices: torch.nn.functional.embedding(indices, table)
    define("lookup", lookup, flat, "(Tensor table, Tensor indices) -> Tensor")
    define("filters", lambda x: x[x > 0.5], lambda x: x.new_empty(x.numel()), "(Tensor x) -> Tensor")

    # Only under the Python dispatcher, which a trace has, does this Meta kernel leave sizes symbolic.
    library = torch.library.Library("kit", "FRAGMENT")
    library.define("casts(Tensor x) -> Tensor")
    for key in ("CPU", "Meta"):
        library.impl("casts", lambda x: x.half().to(torch.float32), key)
"""


def test_an_error_needs_a_call_that_a_user_might_make(audit, write):
    write("kit.py", FAKES)
    faults, done = audit("--budget", 300)
    assert faults == {
        "broadcasts": "odd-call-differs",
        "sums": "mismatched-fake-kernel",
        "modes": "mismatched-fake-kernel",
        "lookup": "mismatched-fake-kernel",
        "filters": "mismatched-fake-kernel",
        "batched": "mismatched-fake-kernel",
        "unpacks": "fake-kernel-raises",
        "crashes": "fake-kernel-raises",
    }
    assert re.search(r"kit::checks +right", done.stdout)


PARTLY_WRONG = """
    import torch

    def rows(x, code):
        return x.shape[0] * (1 + (hash(code) == hash("se" + code[2:3] + "ret")))

    @torch.library.custom_op("kit::encode", mutates_args=())
    def encode(x: torch.Tensor, code: str, wide: bool) -> torch.Tensor:
        x.numpy()
        return x.new_zeros(rows(x, code), dtype=torch.int16 if wide else torch.int8)

    encode.register_fake(lambda x, code, wide: x.new_empty(rows(x, code), dtype={}))
"""


def test_a_rule_corrects_one_part_and_a_baseline_knows_the_difference(
    write, fakegen, python, tmp_path
):
    write("kit.py", PARTLY_WRONG.format("torch.int8"))
    audit = ("audit", "kit", "--budget", 200)
    fakegen(*audit, "--write", "ops.yaml", "--out", "known.json", status=1)
    assert "corrects: [dtype]" in (tmp_path / "ops.yaml").read_text()
    fakegen("--spec", "ops.yaml", "--install-dir", "gen")
    script = """if True:
        import fakes, kit, torch
        for code, wide in (("sum", True), ("secret", False)):
            result = kit.encode(torch.empty(5, device="meta"), code, wide)
            print(len(result), result.dtype)"""
    assert python("-c", script, path=["gen/python"]).stdout == "5 torch.int16\n10 torch.int8\n"

    fakegen(*audit, "--baseline", "known.json")
    write("kit.py", PARTLY_WRONG.format("torch.int8 if wide else torch.uint8"))
    report = fakegen(*audit, "--baseline", "known.json", status=1).stdout
    assert "the fake is at kit.py:11" in report
    assert re.search(r"(?s)not in the baseline: .*uint8 for int8[^\n]*wide=False", report)
    # The last release wrote no `differences`.
    known = json.loads((tmp_path / "known.json").read_text())
    for finding in known["findings"]:
        del finding["differences"]
    write("old.json", json.dumps(known))
    fakegen(*audit, "--baseline", "old.json")


def test_it_starts_from_the_calls_that_record_saved(write, fakegen):
    library = """
        import torch

        @torch.library.custom_op("kit::picky", mutates_args=())
        def picky(x: torch.Tensor, key: int) -> torch.Tensor:
            assert key * key == 7919**2
            return x.new_zeros(x.shape)

        picky.register_fake(lambda x, key: x.new_empty(x.shape))
    """
    write("kit.py", library)
    script = write("tests.py", "import kit, torch\nkit.picky(torch.ones(3, 4), 7919)")
    fakegen("record", "--out", "ops.yaml", "--budget", 0, script)
    assert "op-not-examined" in fakegen("audit", "kit", "--budget", 100, status=1).stdout
    report = fakegen("audit", "kit", "--budget", 100, "--calls", "ops.calls.json").stdout
    assert re.search(r"kit::picky +right", report)
