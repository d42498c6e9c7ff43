"""Probing works on metadata, so a kernel can be a function that returns it or raises ValueError."""

import pytest

from codegen.evidence.log import ProbeLog
from codegen.evidence.probes import Outcome, Probe, Status
from codegen.probe.explorer import Explorer
from codegen.spec.schema_parser import parse_schema


def outcome_of(kernel, arguments):
    """A kernel raises SystemError to stand for a crash of its process."""
    try:
        return Outcome(Status.ACCEPTED, (kernel(*arguments),))
    except ValueError as error:
        return Outcome(Status.REJECTED, message=str(error))
    except SystemError:
        return Outcome(Status.CRASHED)


@pytest.fixture
def runner():
    """Makes a `coupling.Run` of a kernel."""
    return lambda kernel: lambda calls: [(call, outcome_of(kernel, call)) for call in calls]


@pytest.fixture
def explorer_of():
    """Makes an explorer of a kernel that a program has called once."""

    def explorer_of(signature, kernel, call, frozen=()):
        def run(batch):
            outcomes = []
            for probe in batch:
                outcomes.append(outcome_of(kernel, probe.arguments))
                if outcomes[-1].status is Status.CRASHED:
                    break
            return outcomes

        log = ProbeLog([(Probe(call), outcome_of(kernel, call))], run)
        return Explorer(parse_schema(f"a::f({signature}) -> Tensor"), log, frozen)

    return explorer_of
