"""A repaired model, packaged with AOTInductor and run by a C++ executable."""

import subprocess
import sys
from pathlib import Path

import pytest

MODEL = """
    import torch
    from torch.export import Dim

    torch.ops.load_library({library!r})

    class Model(torch.nn.Module):
        def forward(self, values, bins, base):
            totals = torch.ops.census.tally(values, bins, base.shape[0])
            kept = torch.ops.census.borrowed(spent := values + 1)
            # Inductor computes the last result in the buffer of `spent`.
            return base + totals, torch.ops.census.positives(values) * 2, kept, spent * kept

    def inputs(values, bins):
        index = torch.arange(values)
        return index.float() - 2, index % bins, torch.ones(bins)

    model, example_args = Model(), inputs(9, 4)
    dynamic_shapes = ({{0: Dim.DYNAMIC}},) * 3
"""
PACKAGE = """
    import torch, fakes_first
    from model import *
    import fakes

    program = torch.export.export(model, example_args, dynamic_shapes=dynamic_shapes)
    torch._inductor.aoti_compile_and_package(
        fakes.insert_guards(program),
        package_path="model.pt2",
        inductor_configs={"aot_inductor.precompile_headers": False},
    )
    print(*torch.cat(model(*inputs(14, 6))).tolist())
"""
BY_HAND = """
  - func: census::cached(Tensor _0) -> Tensor _0
    wrap: {copy: true}
    returns: _0.new_empty(1)
  - func: census::count(Tensor(a!) out) -> ()
    flagged: [hidden-effect]
"""
CALL_WRAPPERS = """
    import sys, torch

    for library in sys.argv[1:]:
        torch.ops.load_library(library)
    x = torch.zeros(1)
    torch.ops.fakegen.census__cached(x).add_(1)
    assert torch.ops.census.cached(x) == 0
    assert (torch.ops.fakegen.census__count__once(x), x) == (1, 0)
"""


def cmake(*arguments):
    done = subprocess.run(["cmake", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_package_runs_and_its_guard_fires_in_cpp(tmp_path, write, python, fakegen):
    build, spec = tmp_path / "build", write("ops.yaml", "version: 1\n")
    cmake(
        *("-S", Path(__file__).parent, "-B", build, "-G", "Ninja", f"-DSPEC={spec}"),
        f"-DPython_EXECUTABLE={sys.executable}",
        f"-DTorchFakegen_DIR={fakegen('--cmake-dir').stdout.strip()}",
    )
    cmake("--build", build, "--target", "ops")
    write("model.py", MODEL.format(library=str(build / "libops.so")))
    report = fakegen("fix", "model.py", "--out", spec, "--install-dir", "gen").stdout
    assert "catch-all-reads-data, size-passed-as-int" in report
    assert "need Python" not in report
    spec.write_text(spec.read_text() + BY_HAND)
    cmake("--build", build, "--parallel", "1")
    ops = (build / "libops.so", build / "libshims.so")
    python(write("call_wrappers.py", CALL_WRAPPERS), *ops)

    # Loading the C++ wrapper ops first and the Python ones after is harmless.
    write("fakes_first.py", f"import torch; torch.ops.load_library({str(build / 'libshims.so')!r})")
    expected = python(write("package.py", PACKAGE), path=["gen/python"]).stdout.split()

    def serve():
        command = [build / "serve", build / "libops.so", tmp_path / "model.pt2", "14", "6"]
        return subprocess.run(command, capture_output=True, text=True)

    done = serve()
    assert done.returncode == 0, done.stderr
    assert [*map(float, done.stdout.split())] == pytest.approx([*map(float, expected)])
    libraries = subprocess.run(["ldd", build / "serve"], capture_output=True, text=True).stdout
    assert "libshims" in libraries
    assert "python" not in [line.split()[0][3:9] for line in libraries.splitlines()]
    assert "libtorch_python" not in libraries

    right = spec.read_text()
    spec.write_text(right.replace("new_empty((_2,))", "new_empty((min(_2, 4),))"))
    assert spec.read_text() != right
    cmake("--build", build)
    done = serve()
    assert done.returncode == 1
    assert "census::tally: result 0 is Float[6], but the rule says Float[4]" in done.stderr
