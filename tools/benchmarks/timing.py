"""CPU time and peak memory of whole processes. Wall time says little on a busy machine."""

import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True, order=True)
class Cost:
    seconds: float
    bytes: int = 0
    output: str = ""


@dataclass(frozen=True)
class Bench:
    folder: Path
    rounds: int

    def run(self, *command: object) -> Cost:
        """User and system time, children included."""
        # Both sides get compiled bytecode, as after an installation.
        env = {**os.environ, "PYTHONPYCACHEPREFIX": str(self.folder / "bytecode")}
        env.pop("PYTHONDONTWRITEBYTECODE", None)
        env["PYTHONPATH"] = os.pathsep.join([str(ROOT), str(ROOT / "tools")])
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=self.folder,
            env=env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            sys.exit(f"{' '.join(map(str, command))} failed:\n{output[-4000:]}")
        unit = 1 if sys.platform == "darwin" else 1024
        return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * unit, output)

    def python(self, *arguments: object) -> Cost:
        return self.run(sys.executable, *arguments)

    def fakegen(self, spec: str, folder: str, *options: object) -> Cost:
        return self.python("-m", "codegen", "--spec", spec, "--install-dir", folder, *options)

    def write(self, name: str, text: str) -> str:
        (self.folder / name).write_text(text, encoding="utf-8")
        return name

    def best(self, runs: Mapping[str, Callable[[], Cost]]) -> dict[str, Cost]:
        """The cheapest of each. They take turns, so that a slow spell hits all of them."""
        rounds = [{name: run() for name, run in runs.items()} for _ in range(self.rounds)]
        return {name: min(costs[name] for costs in rounds) for name in runs}
