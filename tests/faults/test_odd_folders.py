"""Folders whose names mean something to a shell or to CMake."""

import shutil
import subprocess
import sys

import pytest

PROJECT = """
cmake_minimum_required(VERSION 3.20)
project(consumer NONE)
find_package(TorchFakegen REQUIRED)
fakegen_generate(ops SPEC ops.yaml SHARDS 1 NO_FORMAT {})
"""
SPEC = "version: 1\nops:\n  - func: a::f(Tensor x) -> Tensor\n    returns: x.new_empty(11)\n"

needs_cmake = pytest.mark.skipif(not shutil.which("cmake"), reason="cmake is not installed")


def cmake(*arguments, status=0):
    done = subprocess.run(["cmake", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture
def configure(request):
    def configure(source, *more, **options):
        package = f"-DTorchFakegen_DIR={request.config.rootpath}/codegen/cmake"
        python = f"-DPython_EXECUTABLE={sys.executable}"
        return cmake("-S", source, "-B", source / "build", package, python, *more, **options)

    return configure


@pytest.mark.parametrize("name", ["a b", 'it\'s "q"', "a;b", "größe 形", "${x} $(y) #[", "a\nb"])
def test_generating_gives_the_same_bytes(variants, name):
    variants.folder = variants.root / name
    for variant in ("old", "new"):
        assert variants.run(variant, name) == 0 and variants.state() == variant


@needs_cmake
@pytest.mark.parametrize("generator, program", [("Ninja", "ninja"), ("Unix Makefiles", "make")])
def test_through_cmake(write, configure, generator, program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    name = "it's größe 形 (a&b) [1]"
    source = write(f"{name}/CMakeLists.txt", PROJECT.format("INSTALL_DIR [[ö 's\"]]")).parent
    write(f"{name}/ops.yaml", SPEC)
    configure(source, "-G", generator)
    shard = source / "build/ö 's\"/cpp/Kernels_0.cpp"
    assert "Generating fake" in cmake("--build", source / "build")
    assert "Generating fake" not in cmake("--build", source / "build")
    shard.unlink()
    cmake("--build", source / "build")
    assert "11" in shard.read_text()


@needs_cmake
@pytest.mark.parametrize("option", ['INSTALL_DIR "a;b"', 'RULES "a;b.yaml"', 'INSTALL_DIR "a[b"'])
def test_a_path_that_a_cmake_list_cannot_hold_is_refused(write, configure, option):
    source = write("CMakeLists.txt", PROJECT.format(option)).parent
    assert "CMake cannot keep" in " ".join(configure(source, status=1).split())
