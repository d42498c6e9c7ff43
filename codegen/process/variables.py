"""Environment variables that reach every job. A flag of the command line sets each."""

#: How many jobs run at once.
JOBS = "FAKEGEN_JOBS"
#: If set, an op that takes a string is probed even where the system cannot confine it.
UNCONFINED = "FAKEGEN_PROBE_UNCONFINED"
