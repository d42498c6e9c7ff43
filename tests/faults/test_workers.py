"""No process outlives `fakegen fix`, even one that is deep in a kernel."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

# Only a probe has another shape than the example.
CASE = """
import os, pathlib, time, torch

@torch.library.custom_op("faults::slow", mutates_args=())
def slow(x: torch.Tensor) -> torch.Tensor:
    if x.shape != (3, 4):
        pathlib.Path(__file__).with_name(f"probing-{os.getpid()}").touch()
        time.sleep(120)
    return x.clone()

class Model(torch.nn.Module):
    def forward(self, x):
        return slow(x)

model, example_args = Model(), (torch.rand(3, 4),)
"""


def living(session):
    pids = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            state, _, _, its_session = path.read_text().rpartition(")")[2].split()[:4]
        except (OSError, ValueError):
            continue
        pids += [int(path.parent.name)] * (int(its_session) == session and state != "Z")
    return pids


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
    spec = write("ops.yaml", "version: 1  # mine\n")
    arguments = ["fix", write("case.py", CASE), "--out", spec, "--install-dir", "gen"]
    with (tmp_path / "log").open("w") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", "codegen", *arguments],
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": str(request.config.rootpath)},
            stderr=log,
            start_new_session=True,
            # A shell starts a background job with Ctrl-C ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    try:
        wait_for(lambda: any(tmp_path.glob("probing-*")) or process.poll() is not None, 300)
        workers = {int(path.name.partition("-")[2]) for path in tmp_path.glob("probing-*")}
        assert workers & set(living(process.pid)) - {process.pid}, (tmp_path / "log").read_text()
        stop(process.pid)
        assert process.wait(60) == status
        assert wait_for(lambda: not living(process.pid), 20)
    finally:
        for pid in living(process.pid):
            os.kill(pid, signal.SIGKILL)
    assert "Traceback" not in (tmp_path / "log").read_text()
    assert spec.read_text() == "version: 1  # mine\n"
