"""`--simulate-cuda`, which needs a CUDA build of torch and no GPU."""

import importlib.util
import json
import os
import shutil
import subprocess
import textwrap
from pathlib import Path

import pytest
import torch
import yaml

HERE, FLAG = Path(__file__).parent, "--simulate-cuda"
simulates = pytest.mark.skipif(not torch.version.cuda, reason="this build of torch has no CUDA")

MODEL = """
    import torch, triton_ops

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.Sequential(torch.nn.Conv1d(3, 4, 2), torch.nn.BatchNorm1d(4))

        def forward(self, x):
            y = self.layers(x)
            return y.relu(), torch.ops.kernels.interleave(y.detach())

    model = Model().cuda()
    example_args, extra_args = ((torch.randn(n, 3, 6, device="cuda"),) for n in (2, 5))
    dynamic_shapes = ({0: torch.export.Dim.AUTO},)
"""


@pytest.fixture(autouse=True)
def files(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "a cache"))
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    for name in ("triton_ops.py", "kernels.py"):
        shutil.copy(HERE / name, tmp_path)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """`shared.so` and `static.so`, which differ in how they link the CUDA runtime."""
    if not shutil.which("nvcc"):
        pytest.skip("there is no nvcc")
    folder, home = tmp_path_factory.mktemp("built"), torch.__path__[0]
    flags = ["-std=c++20", "-Xcompiler", "-fPIC", f"-I{home}/include"]
    subprocess.run(["nvcc", "-c", *flags, HERE / "extension.cu"], cwd=folder, check=True)
    for kind in ("shared", "static"):
        link = ["-shared", "-cudart", kind, f"-L{home}/lib", "-ltorch_cpu", "-o", f"{kind}.so"]
        subprocess.run(["nvcc", "extension.o", *link], cwd=folder, check=True)
    return folder


@pytest.fixture
def record(fakegen, write, tmp_path):
    """Gives the entries by the op's own name, and the process."""

    def record(script, status=0, flag=FLAG):
        options = ("--budget", 700, "--out", "ops.yaml", flag, write("calls.py", script))
        done = fakegen("record", *options, status=status)
        ops = yaml.safe_load((tmp_path / "ops.yaml").read_text())["ops"]
        return {op["func"].partition("(")[0].partition("::")[2]: op for op in ops}, done

    return record


@simulates
def test_no_size_that_a_kernel_or_the_device_decides_is_static(built, record):
    script = f"""
        import ctypes, torch

        torch.ops.load_library("{built}/shared.so")
        assert ctypes.CDLL("{built}/shared.so").properties_agree() & 1
        x, native = torch.randn(5, 7, device="cuda"), torch.ops.native
        native.tiles(x, 3), native.by_sign(x), native.rare(x), native.workspace(x)
    """
    ops, done = record(script, status=1)
    assert ops["tiles"]["inferred"]["device"] == "simulated sm_90"
    assert "ceil_div(x.shape[1], width)" in str(ops["tiles"])
    assert "x.numel() > 0" in ops["tiles"]["requires"]
    assert [*ops["by_sign"]["let"].values()] == ["dynamic()"] * 2
    assert "returns" not in ops["rare"] | ops["workspace"]
    assert "native::rare: a size may depend on data" in done.stdout
    assert "[132] on cuda:0] on sm_90, and [float32[46] on cuda:0] on a smaller" in done.stdout
    assert "undeclared writes and device-side asserts" in done.stderr


@simulates
def test_memory_that_the_host_shares_is_refused(built, record):
    script = f"""
        import torch

        torch.ops.load_library("{built}/shared.so")
        torch.ops.native.mapped(torch.ones(3, device="cuda"))
    """
    ops, done = record(script, status=1)
    assert "returns" not in ops["mapped"] and "a size may depend on data" in done.stdout


@simulates
def test_what_is_not_stood_in_for_is_not_examined_and_costs_no_other_op(built, record, write):
    library = """
        import torch

        def define(name, kernel):
            torch.library.custom_op(f"uses::{name}", kernel, mutates_args=(), schema="(Tensor x) -> Tensor")

        define("conv", lambda x: torch.conv1d(x[None], x[None, :, :2]))
        define("fft", lambda x: torch.fft.rfft(x))
        define("product", lambda x: x @ x.mT)
    """
    write("uses.py", library)
    script = f"""
        import torch, uses

        torch.ops.load_library("{built}/static.so")
        x, ops = torch.randn(5, 7, device="cuda"), torch.ops.uses
        torch.ops.native.by_sign(x), ops.conv(x), ops.fft(x), ops.product(x)
    """
    ops, done = record(script, status=1)
    assert [*ops] == ["product"] and "returns" in ops["product"]
    for cause in ("by_sign was not examined: static.so links", ": cuDNN is not", ": cuFFT is not"):
        assert cause in done.stdout


@simulates
def test_audit_fails_on_a_static_runtime(built, fakegen, write):
    write("static_ops.py", f"import torch\ntorch.ops.load_library('{built}/static.so')")
    done = fakegen("audit", FLAG, "static_ops", "--ops", "*by_sign", status=1)
    assert "error[op-not-simulated]" in done.stdout and "-cudart shared" in done.stdout


@simulates
def test_a_secret_write_must_be_declared_in_the_entry(fakegen, write):
    case = """
        import torch

        # As with a compiled kernel, nothing shows the write.
        library = torch.library.Library("kernels", "DEF")
        library.define("tally(Tensor x, Tensor total) -> ()")
        library.impl("tally", lambda x, total: None, "CUDA")

        def model(x):
            torch.ops.kernels.tally(x, total := x.new_zeros(1, dtype=torch.int32))
            return total + 1

        example_args = (torch.ones(4, device="cuda"),)
    """
    spec = "version: 1\nops:\n  - func: kernels::tally(Tensor x, Tensor total) -> ()\n    returns: []\n"
    fix = ("fix", write("case.py", case), FLAG, "--out", write("ops.yaml", spec))
    fix += ("--install-dir", "gen", "--budget", 100)
    assert "a compiler would drop the call" in fakegen(*fix, status=1).stdout
    write("ops.yaml", spec + "    wrap: {schema: '(Tensor x, Tensor(a!) total) -> ()'}\n")
    assert "no-visible-effect" not in fakegen(*fix).stdout


@simulates
def test_one_devices_kernel_does_not_overrule_anothers(fakegen, write, tmp_path):
    library = """
        import torch

        library = torch.library.Library("two", "DEF")
        library.define("f(Tensor x) -> Tensor")
        library.impl("f", lambda x: x.new_zeros(x.shape), "CPU")
        library.impl("f", lambda x: x.new_zeros(x.shape, dtype=torch.float32), "CUDA")
    """
    audit = ("audit", "two", "--write", "ops.yaml", "--budget", 200)
    write("two.py", library)
    fakegen(*audit, FLAG, status=1)
    spec = (tmp_path / "ops.yaml").read_text()
    write(
        "two.py",
        library + '    torch.library.register_fake("two::f", lambda x: x.new_empty(x.shape))',
    )
    report = fakegen(*audit, status=1).stdout
    assert "It was inferred on `simulated sm_90`" in report and "fake-kernel-raises" not in report
    assert (tmp_path / "ops.yaml").read_text() == spec
    report = fakegen("audit", "two", "--write", "new.yaml", "--budget", 200, FLAG, status=1).stdout
    assert "on the CPU" in report and "returns" not in (tmp_path / "new.yaml").read_text()


@simulates
def test_the_programs_own_ops_have_true_values(record):
    script = """
        import torch, kernels

        assert torch.cuda.get_device_capability() == (8, 0)

        def values(device):
            torch.manual_seed(0)
            x, layer = torch.randn(4, 3, 8).to(device), torch.nn.Conv1d(3, 2, 3).to(device)
            optimizer = torch.optim.Adam(layer.parameters(), foreach=True)
            y = torch.nn.functional.scaled_dot_product_attention(*[layer(x)[None]] * 3)
            y.square().sum().backward(), optimizer.step()
            ids = torch.arange(6, device=device)
            found = [y, layer.weight, x[x > 0], (ids * 2.5).cumsum(0), x.half() * 1e-3, ids % 4]
            found += [x.sort().indices, torch.fft.rfft(x).conj().abs(), x.mT.to(torch.int8)]
            found += [torch.add(x, 1, out=x.new_empty(0)), torch.where(x > 0, 1.0, x), x.unique()]
            assert {tensor.device.type for tensor in found} == {device}
            return [tensor.cpu() for tensor in found]

        torch.testing.assert_close(values("cuda"), values("cpu"))

        @torch.library.custom_op("gpu::spread", mutates_args=())
        def spread(x: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
            return x.new_empty(int(lengths.sum()), x.shape[1])

        @torch.library.custom_op("gpu::scratch", mutates_args=())
        def scratch(x: torch.Tensor) -> torch.Tensor:
            return x.new_empty(torch.cuda.get_device_properties(0).major)

        x = torch.randn(5, 3, device="cuda")
        assert len(spread(x, torch.arange(3, device="cuda") + torch.eye(3).long().cuda()[0] * 2)) == 5
        scratch(x), torch.ops.gpu.store(x.clone(), x)
    """
    ops, done = record(script, status=1, flag=f"{FLAG}=sm_80")
    assert "the program raised" not in done.stderr
    assert "dynamic()" in str(ops["spread"]) and "Tensor(a!) cache" in str(ops["store"])
    assert "gpu::scratch: its results change with the device" in done.stdout


@simulates
def test_audit_finds_the_rules_of_triton_ops_and_compiles_none(fakegen, tmp_path):
    done = fakegen("audit", "triton_ops", status=1)
    assert f"kernels::slots, anything: it has only a CUDA kernel: run with {FLAG}" in done.stderr
    done = fakegen("audit", FLAG, "triton_ops", "--write", "ops.yaml", "--budget", 700, status=1)
    interleave, slots, tally, tuned = map(
        str, yaml.safe_load((tmp_path / "ops.yaml").read_text())["ops"]
    )
    assert "Tensor(a!) total" in tally and "no-visible-effect" not in done.stdout
    assert "2 * x.shape[-1]" in interleave and "dynamic()" in slots
    assert "returns" not in tuned and "kernels::tuned change with the device" in done.stdout
    assert not (tmp_path / "triton").exists()
    assert not list(Path(os.environ["XDG_CACHE_HOME"]).glob("**/*.cubin"))


@simulates
def test_scan_fix_and_verify(fakegen, write, tmp_path):
    case = write("case.py", MODEL)
    if not torch.cuda.device_count():
        assert f"without one, run with {FLAG}" in fakegen("scan", case, status=2).stderr
    done = fakegen("scan", FLAG, case, "--no-probe", "--format", "json", status=1)
    assert [f["rule"] for f in json.loads(done.stdout)["findings"]] == ["missing-fake-kernel"]
    fix = ("fix", case, FLAG, "--out", "ops.yaml", "--install-dir", "gen", "--budget", 700)
    done = fakegen(*fix)
    assert "agrees with the eager model" in done.stdout and "skipped a launch" not in done.stderr
    assert "Note:" not in done.stdout
    # A simulated run does not replace what a GPU has shown, even if that is wrong.
    spec = (tmp_path / "ops.yaml").read_text().replace("simulated sm_90", "cuda")
    write("ops.yaml", wrong := spec.replace("2 *", "3 *"))
    assert "mismatched" in fakegen("verify", case, FLAG, "--spec", "ops.yaml", status=1).stdout
    assert (
        "spec-disagrees"
        in fakegen("record", FLAG, "--out", "ops.yaml", "-m", run(write), status=1).stdout
    )
    assert (tmp_path / "ops.yaml").read_text() == wrong


def run(write):
    return write("run.py", "import case\ncase.model(*case.example_args)").stem


@simulates
@pytest.mark.skipif(not importlib.util.find_spec("torchvision"), reason="it needs torchvision")
def test_the_rules_of_torchvisions_cuda_ops_hold_on_its_cpu_kernels(record, fakegen, write):
    calls = """
        import importlib.util, pathlib, torch

        # The library alone, because importing the package registers its fakes.
        folder = pathlib.Path(importlib.util.find_spec("torchvision").origin).parent
        for library in folder.glob("_C*.so"):
            torch.ops.load_library(library)

        def run(x):
            ops, new = torch.ops.torchvision, lambda *shape: torch.rand(shape).to(x.device)
            boxes = new(5, 2).repeat(1, 2).cumsum(1) * 2
            rois, offset = torch.cat([new(5, 1) * 0, boxes], 1), new(2, 18, 5, 7)
            steps = (1, 1, 0, 0, 1, 1, 1, 1, True)
            return (
                ops.nms(boxes, new(5), 0.5),
                ops.roi_align(x, rois, 1.0, 2, 3, 2, False),
                ops.roi_pool(x, rois, 1.0, 2, 3),
                ops.ps_roi_align(x, rois, 1.0, 2, 3, 2),
                ops.ps_roi_pool(x, rois, 1.0, 2, 3),
                ops.deform_conv2d(x, new(4, 12, 3, 3), offset, new(2, 9, 5, 7), new(4), *steps),
            )

        model, example_args = run, (torch.rand(2, 12, 7, 9),)
    """
    case = write("vision.py", calls)
    ops, _ = record("import vision\nvision.run(vision.example_args[0].cuda())")
    assert len(ops) == 6 and all("returns" in op or "cases" in op for op in ops.values())
    rows = fakegen("verify", case, "--spec", "ops.yaml").stdout.splitlines()[2:8]
    assert all(int(row.split()[1]) >= 10 for row in rows), rows


@simulates
def test_a_run_on_a_gpu_replaces_the_label(record, python, write, tmp_path):
    script = "import torch, kernels\ntorch.ops.gpu.positive(torch.randn(3, 4).cuda())"
    assert record(script)[0]["positive"]["inferred"]["device"] == "simulated sm_90"
    # The CUDA stub plays the GPU, for a driver that is not told.
    disguised = f"""
        import sys
        from codegen.cli.main import main

        sys.exit(main(["record", "{FLAG}", "--budget", "600", "--out", "ops.yaml", "calls.py"]))
    """
    disguise = """
        from codegen.examine import planner, simulated

        planner.is_simulated = simulated.is_simulated = lambda capture: False
    """
    write("calls.py", f"{script}\n{textwrap.dedent(disguise)}")
    assert "updated" in python(write("disguised.py", disguised)).stdout
    assert "device: cuda," in (tmp_path / "ops.yaml").read_text()


def test_what_it_lacks_is_named(fakegen, monkeypatch, tmp_path):
    assert "`sm_5` is no device" in fakegen("audit", f"{FLAG}=sm_5", "kernels", status=2).stderr
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("CC", "no-such-compiler")
    cause = "needs a C compiler" if torch.version.cuda else "needs a build of torch for CUDA 13"
    assert cause in fakegen("audit", FLAG, "kernels", status=2).stderr


def test_a_scripts_own_flag_is_left_to_it(fakegen, write):
    script = write("own.py", "import sys\nprint(sys.argv[1:])")
    assert f"['{FLAG}']" in fakegen("record", "--out", "o.yaml", script, FLAG, status=1).stdout
