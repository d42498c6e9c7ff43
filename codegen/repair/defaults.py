"""Defaults that the command line shows, without importing torch, and the API uses."""

import os

from codegen.probe import tuning
from codegen.process import variables

#: Probes per op.
BUDGET, VERIFY_BUDGET = tuning.BUDGET, tuning.CHECK_BUDGET
#: Seconds for an eager run.
TIMEOUT = 60.0
#: Loading a case and tracing it may take this many times as long as an eager run.
SLOW = 10


def backend() -> str:
    """Returns the backend of torch.compile in the proof: by default, torch's own."""
    return os.environ.get(variables.BACKEND) or "inductor"
