"""The environment variables that the commands read. Each has a flag of the command line too."""

#: How many jobs run at once.
JOBS = "FAKEGEN_JOBS"
#: If set, an op that takes a string is probed even where the system cannot confine it.
UNCONFINED = "FAKEGEN_PROBE_UNCONFINED"
#: The default of `fix --backend`.
BACKEND = "FAKEGEN_BACKEND"
