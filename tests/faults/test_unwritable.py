"""A full disk, a read-only folder, and standard streams that take nothing."""

import ctypes
import os
import resource
import subprocess
import sys
from pathlib import Path

import pytest

from codegen import FakegenError
from codegen.spec.merge import merge_into


def obey_permissions():
    """Root gives up its capabilities. Another uid might be unable to read the checkout."""
    if os.getuid() == 0:
        header, nothing = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
        assert ctypes.CDLL(None).capset(header, nothing) == 0


def limit_files(size):
    """As on a full disk, a write stops part of the way and the next one fails."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


@pytest.mark.parametrize("size", [0, 1000, 9000])
def test_a_full_disk_while_generating(variants, fork, size):
    process = fork(lambda: limit_files(size) or variants.run("new"))
    assert process.wait() == 2
    (line,) = process.output.splitlines()
    assert line.startswith("fakegen: error: cannot write gen/")
    assert variants.state() != "new" and not list(variants.folder.rglob("*.partial"))
    assert variants.run("new") == 0 and variants.state() == "new"


def test_a_full_disk_while_merging(write, fork, tmp_path):
    spec = write("ops.yaml", text := "version: 1\n" + "# mine\n" * 50)

    def merge():
        limit_files(100)
        with pytest.raises(FakegenError, match="cannot write .*ops.yaml"):
            merge_into(spec, [], ["library"])

    assert fork(merge).wait() == 0
    assert spec.read_text() == text and os.listdir(tmp_path) == ["ops.yaml"]


@pytest.mark.parametrize("read_only", ["gen", "gen/cpp"])
def test_a_read_only_folder(variants, fork, read_only):
    def run(name):
        obey_permissions()
        return variants.run(name)

    Path(read_only).chmod(0o555)
    assert fork(lambda: run("old")).wait() == 0
    process = fork(lambda: run("new"))
    assert process.wait() == 2
    (line,) = process.output.splitlines()
    assert f"cannot write {read_only}/" in line and "Permission denied" in line
    assert variants.state() == "old"
    Path(read_only).chmod(0o755)
    assert variants.run("new") == 0 and variants.state() == "new"


@pytest.mark.parametrize(
    "arguments, redirection, status, message",
    [
        ("--dry-run", ">&{pipe}", 141, ""),
        ("--help", ">&{pipe}", 141, ""),
        ("--dry-run", ">/dev/full", 2, "fakegen: error: No space left on device\n"),
        ("--help", ">/dev/full", 2, "fakegen: error: No space left on device\n"),
        ("--dry-run", ">&-", 0, ""),
        ("--spec absent.yaml", "2>&{pipe}", 2, ""),
        ("--no-format", "2>&{pipe}", 141, ""),
        ("--no-format", "2>&-", 0, ""),
    ],
)
def test_a_stream_that_takes_nothing(
    write, request, tmp_path, arguments, redirection, status, message
):
    if "full" in redirection and not os.path.exists("/dev/full"):
        pytest.skip("there is no /dev/full")
    write("ops.yaml", "version: 1")
    reading, pipe = os.pipe()
    os.close(reading)
    command = f'"$0" -m codegen --spec ops.yaml --install-dir gen {arguments} {redirection}'
    done = subprocess.run(
        ["bash", "-c", command.format(pipe=pipe), sys.executable],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(request.config.rootpath), "PYTHONUNBUFFERED": ""},
        pass_fds=[pipe],
        capture_output=True,
        text=True,
    )
    os.close(pipe)
    assert (done.returncode, done.stdout, done.stderr) == (status, "", message)
    assert (tmp_path / "gen/outputs.cmake").exists() == (arguments == "--no-format")
