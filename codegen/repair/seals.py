"""Spares `record` the probes of an op whose rule, library and calls are as they were when it last did."""

import functools
import os
from dataclasses import replace

from codegen.emit.python_writer import PythonWriter
from codegen.evidence import probes
from codegen.evidence.capture import Capture
from codegen.evidence.claims import claim_of
from codegen.evidence.comparison import Fault
from codegen.examine import effects
from codegen.examine.driver import examine
from codegen.examine.replay import open_log
from codegen.examine.report import OpReport, Stop
from codegen.examine.task import Profile, Task
from codegen.files.hashing import digest
from codegen.observe.capture import modules
from codegen.observe.kernels.worker import Worker
from codegen.process import simulation
from codegen.spec.entry import Entry
from codegen.spec.model import Op


@functools.cache
def _content(path: str) -> str:
    with open(path, "rb") as file:
        return digest("".join(map(digest, iter(lambda: file.read(2**24), b""))))


def seal_of(op: Op, capture: Capture, budget: int) -> str:
    """Nothing if the op's code cannot be found."""
    files = sorted(map(_content, filter(os.path.isfile, modules.files(capture))))
    calls = sorted(
        {repr((probes.outline(call.arguments), call.needs_grad)) for call in capture.calls}
    )
    rule = [*PythonWriter().statements(op.body, are_results=True), op.flagged, op.wrap]
    rule += [simulation.device()] if simulation.device() else []
    return digest(repr((str(capture.schema), rule, files, calls, budget)))[:16] if files else ""


def examine_unless_sealed(task: Task, profile: Profile, seal: str) -> OpReport:
    """The program's calls are replayed in any case, and must agree with the saved rule."""
    known, capture = task.known, task.capture
    if seal and known and known.has_rule and seal == seal_of(known, capture, profile.budget):
        with Worker(capture, task.frozen, task.inner) as worker:
            log, stop, _ = open_log(task, replace(profile, check_budget=0), worker)
        is_sound = not claim_of(known).judge(log.accepted) and not effects.writes(
            log, known.fake_schema
        )
        if stop is Stop.NO_BUDGET and is_sound:
            faults, entry = [*map(Fault, known.flagged)], Entry(known.schema, known.flagged)
            return OpReport(
                capture.without_data(),
                Stop.UNCHANGED,
                "",
                faults,
                entry=entry,
                calls=capture.observed,
            )
    return examine(task, profile)
