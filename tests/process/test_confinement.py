"""A made-up call changes nothing outside its process, in Python or in native code."""

import ctypes
import os
import re
import socket
import struct
import subprocess
import sys

import pytest
import yaml

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux can confine a job")

KERNELS = """
    import atexit, ctypes, os, socket, sqlite3, subprocess, tempfile
    import numpy as np
    import torch

    libc = ctypes.CDLL(None)
    libc.fopen.restype = ctypes.c_void_p
    log = open("open.log", "a")
    atexit.register(log.close)
    table = np.memmap("table.bin", np.uint8, "r+")
    database = sqlite3.connect("calls.db", isolation_level=None)
    database.execute("create table if not exists calls (n)")

    def in_c(x):
        if file := ctypes.c_void_p(libc.fopen(b"native.txt", b"a")):
            libc.fputs(b"once", file)
            libc.fclose(file)

    def connects(x):
        socket.create_connection(("127.0.0.1", int(os.environ["PORT"]))).close()

    def through_a_temporary_file(x):
        with tempfile.NamedTemporaryFile() as file:
            file.write(b"x")

    def replaces(x):
        with open("new.txt", "w") as file:
            file.write(str(len(x)))
        os.replace("new.txt", "replaced.txt")

    ACTS = {
        "saves": lambda x: torch.save(x, "saved.pt"),
        "in_c": in_c,
        "logs": lambda x: log.write("once"),
        "inserts": lambda x: database.execute("insert into calls values (1)"),
        "replaces": replaces,
        "removes": lambda x: len(x) == 3 or os.remove("precious.txt"),
        "locks": lambda x: len(x) == 3 or os.chmod("precious.txt", 0),
        "in_a_child": lambda x: subprocess.run("echo once >>child.txt", shell=True),
        "signals": lambda x: len(x) == 3 or os.kill(os.getppid(), 9),
        "connects": connects,
        "maps": lambda x: table.__iadd__(1),
        "temporary": through_a_temporary_file,
        "reads": lambda x: open("precious.txt").read(),
    }
    library = torch.library.Library("acts", "DEF")
    for name, act in ACTS.items():
        library.define(f"{name}(Tensor x) -> Tensor")
        library.impl(name, lambda x, act=act: (act(x), x.new_zeros(len(x) + 1))[1], "CPU")
"""
PROGRAM = """
    import torch, kernels

    for name in kernels.ACTS:
        getattr(torch.ops.acts, name)(torch.ones(3))
    torch.save(torch.tensor(7), "saved.pt")
"""


def test_record_leaves_all_as_the_program_did(write, fakegen, python, tmp_path, monkeypatch):
    write("kernels.py", KERNELS)
    precious = write("precious.txt", "a week of work")
    (tmp_path / "table.bin").write_bytes(bytes(4))
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("PORT", str(server.getsockname()[1]))
        done = fakegen("record", "--out", "ops.yaml", "--budget", 100, write("main.py", PROGRAM))
        server.setblocking(False)
        server.accept()[0].close()
        with pytest.raises(BlockingIOError):
            server.accept()

    assert precious.read_text() == "a week of work" and precious.stat().st_mode & 0o600 == 0o600
    texts = ("native.txt", "open.log", "child.txt", "replaced.txt")
    assert [(tmp_path / name).read_text().strip() for name in texts] == ["once"] * 3 + ["3"]
    assert (tmp_path / "table.bin").read_bytes() == bytes([1] * 4)
    check = "import sqlite3, torch; print(int(torch.load('saved.pt')), len(sqlite3.connect('calls.db').execute('select * from calls').fetchall()))"
    assert python("-c", check).stdout.split() == ["7", "1"]

    ops = yaml.safe_load((tmp_path / "ops.yaml").read_text())["ops"]
    entries = {re.search(r"::(\w+)", op["func"])[1]: op for op in ops}
    harmless = {name for name, op in entries.items() if "hidden-effect" not in op["flagged"]}
    assert harmless == {"temporary", "reads"}
    # A write is feigned, so the kernel still shows its rule. A connection cannot be.
    assert all("x.shape[0] + 1" in op["returns"] for n, op in entries.items() if n != "connects")
    assert "acts::connects was not probed" in done.stdout


DUMP = """
    import torch

    @torch.library.custom_op("kit::dump", mutates_args=())
    def dump(x: torch.Tensor, path: str = "results.csv") -> torch.Tensor:
        with open(path, "w") as file:
            file.write("a probe")
        return x.clone()

    dump.register_fake(lambda x, path="": torch.empty_like(x))
"""


def test_audit_overwrites_no_file_that_an_argument_names(write, fakegen, tmp_path):
    write("kit.py", DUMP)
    results = write("results.csv", "mine")
    done = fakegen("audit", "kit", "--budget", 100, status=1)
    assert re.search(r"error\[hidden-effect\]: kit::dump .* writes to .*results.csv", done.stdout)
    assert results.read_text() == "mine"
    assert {path.name for path in tmp_path.iterdir()} - {"__pycache__"} == {"kit.py", "results.csv"}


def take_the_only_listener():
    """As some sandboxes do. Linux allows one seccomp listener per process."""
    libc, allow_all = ctypes.CDLL(None), ctypes.create_string_buffer(
        struct.pack("II", 6, 0x7FFF0000)
    )
    libc.prctl(38, 1, 0, 0, 0)
    number = {"x86_64": 317, "aarch64": 277}[os.uname().machine]
    listener = libc.syscall(number, 1, 8, struct.pack("HP", 1, ctypes.addressof(allow_all)))
    os.dup2(listener, 0)


@pytest.mark.parametrize("flags", [(), ("--probe-unconfined",)])
def test_without_confinement_a_string_is_probed_only_on_request(write, tmp_path, flags):
    write("kit.py", DUMP.replace('open(path, "w")', 'open("/dev/null", "w")'))
    command = [sys.executable, "-m", "codegen", "audit", "kit", "--budget", "100", *flags]
    done = subprocess.run(
        command, cwd=tmp_path, preexec_fn=take_the_only_listener, capture_output=True, text=True
    )
    assert ("cannot confine it" in done.stderr) == (not flags) == bool(done.returncode), done.stderr
