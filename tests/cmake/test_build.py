"""The CMake package, under Ninja and Make."""

import os
import re
import shutil
import subprocess
import sys
import time

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("cmake"), reason="cmake is not installed")

SPEC = "version: 1\nops:\n" + "".join(
    f"  - func: a::op{i}(Tensor x) -> Tensor\n    returns: x.new_empty({i})\n" for i in range(6)
)
# The units that include ATen do not change with a rule, and take ten seconds each.
SHARDS_ONLY = """
cmake_minimum_required(VERSION 3.20)
project(consumer CXX)
find_package(TorchFakegen 0.1 REQUIRED)
fakegen_add_library(ops OBJECT SPEC "my ops.yaml" RULES rules.yaml SHARDS 2 NAME mine)
list(FILTER ops_SOURCES INCLUDE REGEX "Runtime|Derived")
set_source_files_properties(${ops_SOURCES} PROPERTIES HEADER_FILE_ONLY ON)
"""
USE_DEMO = """
import torch
torch.ops.load_library("build/libdemo_ops.so")
demo, x = torch.ops.demo, torch.rand(5, 7)

class Model(torch.nn.Module):
    def forward(self, x):
        demo.scale_(y := demo.pad_rows(x, 4), 2.0)
        return demo.pool(y, 3, True)

for real, fake in zip(demo.pool(x, 3, True), demo.pool(x.to("meta"), 3, True), strict=True):
    assert (real.shape, real.stride(), real.dtype) == (fake.shape, fake.stride(), fake.dtype)
program = torch.export.export(Model(), (x,), dynamic_shapes=({0: torch.export.Dim.AUTO},))
torch.testing.assert_close(program.module()(y := torch.rand(10, 7)), Model()(y))

import fakes

class Sparse(Model):
    def forward(self, x):
        return demo.above(super().forward(x)[0], 1.0)

program = fakes.insert_guards(torch.export.export(Sparse(), (x,)))
torch.testing.assert_close(program.module()(y := torch.rand(5, 7)), Sparse()(y))
"""


def cmake(*arguments, status=0):
    done = subprocess.run(["cmake", *map(str, arguments)], capture_output=True, text=True)
    assert bool(done.returncode) == bool(status), done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture
def clone(tmp_path, request):
    """A copy of the repository, under a name with a space in it."""
    root, copy = request.config.rootpath, tmp_path / "the clone"
    for name in ("codegen", "templates", "yaml", "demo"):
        shutil.copytree(root / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(root / "CMakeLists.txt", copy)
    return copy


def test_the_demo_library_builds_and_exports(clone, tmp_path, python, write):
    cmake("-S", clone, "-B", tmp_path / "build", f"-DPython_EXECUTABLE={sys.executable}")
    cmake("--build", tmp_path / "build")
    python(write("use.py", USE_DEMO), path=["build/generated/python"])


@pytest.mark.parametrize("generator, program", [("Ninja", "ninja"), ("Unix Makefiles", "make")])
def test_a_build_does_only_what_changed(clone, tmp_path, write, generator, program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    folder = tmp_path / "the build"

    def build(spec=None):
        """Whether it generated, and what it compiled."""
        if spec:
            time.sleep(0.05)
            write("my ops.yaml", spec)
        output = cmake("--build", folder, "--parallel", 1)
        return "Generating fake" in output, sorted(re.findall(r"Building .*/(\w+)\.cpp", output))

    write("CMakeLists.txt", SHARDS_ONLY)
    write("rules.yaml", "version: 1")
    write("my ops.yaml", SPEC)
    settings = [f"-DPython_EXECUTABLE={sys.executable}", f"-DCMAKE_PREFIX_PATH={clone}/codegen"]
    cmake("-G", generator, "-S", tmp_path, "-B", folder, *settings)
    assert build() == (True, ["Kernels_0", "Kernels_1", "RegisterLibrary", "RegisterMeta"])
    assert build() == (False, [])
    assert build(f"# a comment\n{SPEC}") == (True, [])
    generated, compiled = build(SPEC.replace("(3)", "(30)"))
    assert generated and compiled in (["Kernels_0"], ["Kernels_1"])
    assert build() == (False, [])
    os.utime(tmp_path / "rules.yaml")
    assert build() == (True, [])
    for name, compiled in [
        ("cpp/Kernels_1.cpp", ["Kernels_1"]),
        ("cpp/KernelsEverything.cpp", []),
        ("python/mine/__init__.py", []),
        ("outputs.cmake", []),
    ]:
        (path := folder / "ops_generated" / name).unlink()
        assert build() == (True, compiled) and path.exists()
    write("my ops.yaml", SPEC.replace("(3)", "(k)"))
    for _ in range(2):
        assert "my ops.yaml:10:26: error[unknown-name]" in cmake("--build", folder, status=1)
