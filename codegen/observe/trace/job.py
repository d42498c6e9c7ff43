"""The job that traces a case."""

import contextlib
from collections.abc import Mapping, Sequence

from codegen.evidence.capture import Capture
from codegen.observe import private, stacks
from codegen.observe.capture.eager import taken_branch
from codegen.observe.cases.loading import Subject
from codegen.observe.packages import Package
from codegen.observe.trace.tracing import Traced, trace


def trace_job(
    package: Package | None,
    captures: Mapping[str, Capture],
    faulty: Sequence[str],
    subject: Subject,
) -> list[Traced]:
    """Runs the model once, imports `package`, and returns what tracing then finds."""
    # The first run makes lazy modules, fills caches, and may be what defines an op.
    args, kwargs = subject.inputs()
    with private.eager_control_flow(taken_branch), contextlib.suppress(Exception):
        stacks.run_users_code(subject.model, *args, **kwargs)
    if package:
        package.load()
    return list(trace(subject, captures, faulty))
