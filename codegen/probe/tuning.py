"""The numbers that steer probing and inference, each with its reason."""

#: Probes per op for a new rule. With a fifth of them, 5 points fewer of ATen's calls are exact.
BUDGET = 2500
#: Probes per op for a fake or a rule that exists: to refute takes fewer than to find.
CHECK_BUDGET = 600
#: Probes per message to the worker. Each batch is mutated from those before it.
BATCH = 60
#: Tries to make a rejected call valid, and how many go in one message.
MENDING, MENDING_BATCH = 60, 6
#: Tries to find a first call of an op that no program has called.
FIRST_CALL = 1500
#: Elements in the arguments of an ordinary probe, and of one that looks for a block or a cap.
SMALL, LARGE = 6000, 600_000
#: A size whose results have more elements than this is taken no higher.
LARGE_RESULT = 300_000
#: Just past the usual blocks and caps. The first pass reaches the top even on a small budget.
LADDERS = ((33, 513, 4097, 70001), (13, 17, 65, 129, 257, 1025, 2049, 8193, 16385, 32769))
#: Each death costs a new process. Past these, probing gets wary, and then stops.
WARY_CRASHES, MAX_CRASHES, MAX_HANGS = 60, 180, 8
#: Times that a refuted rule is fitted again, before it is cut back to calls like those seen.
ROUNDS = 5
#: Per part of a result. A person would not believe more, nor this many in a whole rule.
MAX_CASES, MAX_EXCLUSIONS, MAX_CONDITIONS = 4, 4, 7
#: Characters of a conditional inside a conditional, past which nobody would believe it.
MAX_TANGLE = 200
#: A case that fewer probes need is more likely an accident than a branch of the kernel.
MIN_SUPPORT = 3
#: Searches for one op's shapes, and failed ones for a size. Work is counted and not timed, so
#: that one program always gives one spec.
MAX_SEARCHES, MAX_FAILURES = 120, 24
#: The terms that a formula is enumerated over. The cost grows with their cube.
MAX_TERMS = 9
#: An int with no more accepted values than this is limited to them.
FEW_VALUES = 4
#: A rank or a list length that is accepted this high is taken to go on.
OPEN_RANK, OPEN_LENGTH = 5, 4
