"""Defaults that the command line shows, without importing torch, and the API uses."""

from codegen.probe import tuning

#: Probes per op.
BUDGET, VERIFY_BUDGET = tuning.BUDGET, tuning.CHECK_BUDGET
#: Seconds for an eager run.
TIMEOUT = 60.0
#: Loading a case and tracing it may take this many times as long as an eager run.
SLOW = 10
