"""No process outlives `fakegen fix`, even one that is deep in a kernel, and no saved input does."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time

import psutil
import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

# Only a probe has another shape than the example.
CASE = """
import ctypes, time, torch

@torch.library.custom_op("faults::slow", mutates_args=())
def slow(x: torch.Tensor) -> torch.Tensor:
    if x.numpy().shape != (3, 4):
        ctypes.CDLL(None).prctl(15, b"fakegen-probing")  # PR_SET_NAME
        time.sleep(120)
    return x.clone()

class Model(torch.nn.Module):
    def forward(self, x):
        return slow(x)

model, example_args = Model(), (torch.rand(3, 4),)
"""


def living(folder):
    """The names of the processes that run in `folder`, by pid."""
    names = {}
    for process in psutil.process_iter(["cwd", "name", "status"]):
        if process.info["cwd"] == str(folder) and process.info["status"] != "zombie":
            names[process.pid] = process.info["name"]
    return names


def wait_for(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


@pytest.mark.parametrize(
    "stop, status",
    [
        (lambda pid: os.kill(pid, signal.SIGKILL), -signal.SIGKILL),
        (lambda pid: os.killpg(pid, signal.SIGINT), 130),
    ],
    ids=["kill", "^C"],
)
def test_stopping_fix_during_a_probe(write, tmp_path, request, stop, status):
    temporary = tempfile.mkdtemp()
    spec = write("ops.yaml", "version: 1  # mine\n")
    arguments = ["fix", write("case.py", CASE), "--out", spec, "--install-dir", "gen"]
    with (tmp_path / "log").open("w") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", "codegen", *arguments],
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": str(request.config.rootpath), "TMPDIR": temporary},
            stderr=log,
            start_new_session=True,
            # A shell starts a background job with Ctrl-C ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    try:
        assert wait_for(lambda: "fakegen-probing" in living(tmp_path).values(), 300)
        stop(process.pid)
        assert process.wait(60) == status
        assert wait_for(lambda: not living(tmp_path), 20)
        assert not [name for name in os.listdir(temporary) if name.startswith("fakegen-")]
    finally:
        for pid in living(tmp_path):
            os.kill(pid, signal.SIGKILL)
        shutil.rmtree(temporary)
    assert "Traceback" not in (tmp_path / "log").read_text()
    assert spec.read_text() == "version: 1  # mine\n"
