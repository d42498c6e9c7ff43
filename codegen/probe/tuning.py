"""The numbers that steer probing and inference, each with its reason."""

#: Probes per op for a new rule. With a fifth of them, 5 points fewer of ATen's calls are exact.
BUDGET = 2500
#: Probes per op to check a fake or a saved rule. Refuting takes fewer probes than inferring.
CHECK_BUDGET = 600
#: Probes per op for a rule that was read. They only check it, and find its dtypes and layouts.
READ_BUDGET = 900
#: Probes per message to the worker. Each batch is mutated from those before it.
BATCH = 60
#: Tries to repair a rejected call, and how many go in one message to the worker.
REPAIR_TRIES, REPAIR_BATCH = 60, 6
#: Tries to find a first call of an op that no program has called.
FIRST_CALL = 1500
#: Valid calls on which a fake must agree before `audit` calls it right. Fewer vary too little.
ENOUGH_COMPARED = 20
#: Elements in the arguments of an ordinary probe, and of one that looks for a block or a cap.
SMALL, LARGE = 6000, 600_000
#: A size whose results have more elements than this is taken no higher.
LARGE_RESULT = 300_000
#: Sizes to try, each just past a usual block size or cap, as a coarse pass and a fine one.
#: The first pass reaches the top even on a small budget.
LADDERS = ((33, 513, 4097, 70001), (13, 17, 65, 129, 257, 1025, 2049, 8193, 16385, 32769))
#: Elements of the calls in which several sizes grow at once, and how many calls at the full budget.
#: Each is just past a power of two, where kernels change their method.
VOLUMES = {2**11: 32, 2**14: 32, 2**17: 24, 2**20: 20, 2**22: 3, 2**24: 1}
#: The largest of those volumes for a fake or a saved rule, and for a rule that cannot be read.
LARGEST_CHECK, LARGEST = 2**22, 2**24
#: CPU seconds of a call, past which one of 4 to 8 times its volume might be taken for a hang.
GROWTH_SECONDS = 0.15
#: Elements that the large calls of one search may have between them. A million take about 3 ms.
LARGE_TOTAL = 2**25
#: An index takes about as long to make up as this many elements of data take to run.
INDEX_COST = 12
#: A kernel is slow if its last PACE_WINDOW calls took SLOW_CALL seconds each and SLOW_EVIDENCE in all.
PACE_WINDOW, SLOW_CALL, SLOW_EVIDENCE = 200, 0.02, 1.5
#: Seconds that a slow kernel's probes, and its runs on symbolic tensors, may take.
PROBING_SECONDS, READING_SECONDS = 45, 6
#: Values of a size that are each tried with 1 added, before it counts as aligned.
MISALIGNED = 5
#: Guesses at a formula that ties sizes together. Most take one probe to refute.
RELATIONS = 30
#: Work for reading a kernel, in torch calls of about a millisecond: for all calls, and for those
#: unlike the observed ones. A run costs READING_RUN more, or READING_DEATH if it ends its process.
READING_WORK, READING_OTHERS, READING_RUN, READING_DEATH = 700, 150, 2, 300
#: Choices of flags and strings that are read, for one kind of call.
SETTINGS = 32
#: ATen's demands that a call along a new path tries to meet, and calls that a formula is shortened on.
READING_DEMANDS, READING_POINTS = 40, 3000
#: Elements of a call along a path, with its results, past which the reading alone is the evidence.
LARGE_WITNESS = 2**22
#: Each crash or hang costs a new process. Past WARY_CRASHES, one crash is enough to avoid probes
#: like it. At MAX_CRASHES or MAX_HANGS, probing stops.
WARY_CRASHES, MAX_CRASHES, MAX_HANGS = 60, 180, 8
#: Times that a refuted rule is fitted again, before it is cut back to calls like those seen.
ROUNDS = 5
#: Cases and excluded conditions per part of a result, and both together in a whole rule. A rule
#: that needs more is probably overfitted.
MAX_CASES, MAX_EXCLUSIONS, MAX_CONDITIONS = 4, 4, 7
#: Characters of a conditional inside a conditional, past which it is probably overfitted.
MAX_TANGLE = 200
#: A case that fewer probes need is more likely an accident than a branch of the kernel.
MIN_SUPPORT = 3
#: Searches for one op's shapes, and failed ones for a size. Work is counted and not timed, so
#: that one program always gives one spec.
MAX_SEARCHES, MAX_FAILURES = 120, 24
#: Searches for a size in pieces that may fail, and the terms that one is built from.
MAX_PIECEWISE, MAX_CHAINED = 4, 4
#: The terms that a formula is enumerated over. The cost grows with their cube.
MAX_TERMS = 9
#: An int, and a size, with no more accepted values than this is limited to them.
FEW_VALUES, FEW_SIZES = 4, 2
#: A rank or a list length that is accepted this high is taken to go on.
OPEN_RANK, OPEN_LENGTH = 5, 4
#: Each phase of `phases.explore` may take about `budget // divisor` probes, so that none starves
#: the later ones. A last random walk gets what is left.
COUPLING_DIVISOR, VALUES_DIVISOR, WALK_DIVISOR, TENSORS_DIVISOR, CLIMB_DIVISOR = 4, 5, 4, 6, 4
#: An int with no more values than this may be a mode, so each value is a possible case.
MAX_MODES = 6
#: A term of fewer nodes is at most one operator on two leaves, and is not worth shortening.
MIN_SHORTENED = 4
