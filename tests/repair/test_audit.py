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
    define("lax(Tensor x) -> Tensor", lambda x: like(x if x.ndim == 2 else x[None]), like)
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
    assert done.stdout.split()[-6:] == ["9", "2", "2", "3", "4", "3"]
    assert re.search(r"kit::never, anything: .*no licence", done.stderr)
    assert not (tmp_path / "called").exists()
    spec = (tmp_path / "ops.yaml").read_text()
    assert spec.count("library: kit 2.5, calls: made up") == 4

    audit("--write", "alone.yaml", "--budget", 800, "--jobs", 1)
    assert (tmp_path / "alone.yaml").read_text() == spec

    fakegen("--spec", "ops.yaml", "--install-dir", "plain", "--standalone")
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
    done = fakegen("--spec", "ops.yaml", "--install-dir", "plain", "--standalone")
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
