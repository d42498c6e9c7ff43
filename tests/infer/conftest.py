"""Inference works on metadata, so a kernel can be a function from metadata to metadata."""

import pytest

from codegen.evidence.log import ProbeLog
from codegen.evidence.probes import Outcome, Probe, Status
from codegen.infer.inference import infer
from codegen.probe.explorer import Explorer
from codegen.spec.entry import Entry
from codegen.spec.problem import Refusal
from codegen.spec.schema_parser import parse_schema


@pytest.fixture(scope="session")
def infer_from():
    """The entry that is inferred for `kernel`, which gives a tuple of results or raises."""

    def infer_from(schema, kernel, calls, budget=1000, **fields):
        def outcome(probe):
            try:
                return Outcome(Status.ACCEPTED, kernel(*probe.arguments))
            except (Refusal, ValueError, IndexError) as error:
                return Outcome(Status.REJECTED, message=str(error))

        observed = [Probe(arguments, at) for at, arguments in enumerate(calls)]
        log = ProbeLog([(p, outcome(p)) for p in observed], lambda batch: [*map(outcome, batch)])
        entry = Entry(parse_schema(schema), **fields)
        return infer(entry, Explorer(entry.schema, log), budget)

    return infer_from
