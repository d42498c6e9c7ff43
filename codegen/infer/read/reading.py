"""Reads a kernel for each kind of call that it accepts, and offers what it finds to the fitter."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from codegen.evidence import probes
from codegen.evidence.comparison import compare
from codegen.evidence.paths import FALSE, TRUE, Path, Reader, Term, apply, literal
from codegen.evidence.probes import Arguments, Fill, Outcome, Probe, Status, Trial, is_list
from codegen.infer.grammar.conditions import dtype_among
from codegen.infer.grammar.nodes import Form, Node, make
from codegen.infer.read import algebra
from codegen.infer.read.branching import Settings, Tree, Visit, Walker, sizes_in
from codegen.infer.read.points import Points
from codegen.infer.read.spelling import Speller
from codegen.probe import tuning
from codegen.probe.explorer import NONSENSE, Explorer
from codegen.spec.metadata import TensorMeta


@dataclass
class Reading:
    """What a kernel's code says. Each part is only a candidate, until the probes agree with it."""

    #: For each result, its shape in each kind of call. A hole is a size that the data decides.
    shapes: dict[int, list[Node]] = field(default_factory=dict)
    sizes: list[Node] = field(default_factory=list)
    #: Conditions under which a result is None, or has some dtype or layout.
    conditions: list[Node] = field(default_factory=list)
    #: What the kernel raises without, as the spellings of each; and where it was not read.
    requires: list[list[Node]] = field(default_factory=list)
    limits: list[Node] = field(default_factory=list)
    #: Calls that are too large to run, with the results that the code gives them.
    trials: list[Trial] = field(default_factory=list)
    #: The numbers in its code.
    constants: list[int] = field(default_factory=list)
    #: Whether it checks its data, and so may demand that a value which it reads equals a size.
    checks_data: bool = False
    #: Whether every path was followed for the observed calls; and for all ranks and optionals too.
    is_complete: bool = False
    is_exhaustive: bool = False
    seconds: float = 0

    def shapes_of(self, result: int) -> list[Node]:
        """Returns the shapes that were read for `result`, and that are short enough to write down.

        If the kernel checks its data, those with a data-dependent size are left out.
        """
        shapes = (
            s for s in self.shapes.get(result, ()) if not (self.checks_data and s.has(Form.HOLE))
        )
        return [
            s for s in shapes if sum(n.form is Form.TUPLE for n in s.walk()) <= tuning.MAX_CASES
        ]


def read_kernel(read: Reader | None, explorer: Explorer) -> Reading:
    """Returns what running the kernel on symbolic tensors shows; nothing without `read`.

    It also runs a probe along each path, and tries the strings that are in the code.
    """
    reading = Reading()
    if read is None or not explorer.log.is_open:
        return reading
    walker = Walker(read, tuning.READING_WORK, explorer.pace.per_call)
    started = time.monotonic()
    first = walker.run(explorer.seeds[0])
    constants = _constants(walker, explorer, first)
    reading.seconds = time.monotonic() - started
    reading.constants = [value for value in constants if isinstance(value, int)]
    explorer.try_words([value for value in constants if isinstance(value, str)])
    if first is None or (first.error and not any(b.test.has("data") for b in first.branches)):
        return reading
    started, trees = time.monotonic(), list[Tree]()
    observed, outlines, others = _bases(explorer)
    for base in (*observed, *outlines, *others):
        # The observed calls may take all of the work, and the others only what is cheap.
        if len(trees) == len(observed):
            walker.work = min(walker.work, tuning.READING_OTHERS)
        if walker.work <= 0:
            break
        free = explorer.draft(base.arguments).slots
        trees.append(walker.tree(base, free, _settings(base, explorer)))
        _offer(trees[-1], free, reading)
    reading.limits += _limits_of_other_dtypes(trees, observed) if observed else ()
    _share_tests(trees, walker, explorer)
    reading.seconds += time.monotonic() - started
    sound = [_is_sound(tree, explorer, reading) for tree in trees]

    def are_sound(count: int) -> bool:
        return len(sound) >= count and all(sound[:count])

    reading.is_complete = are_sound(len(observed))
    reading.is_exhaustive = are_sound(len(observed) + len(outlines))
    return reading


def _far_tests(tree: Tree) -> list[Term]:
    """Returns the conditions on sizes that change the tree's results where no probe can go."""
    visits = (v for v in (*tree.visits, *tree.revisits) if v.witness)
    tests = (visit.novelty for visit in visits if _volume(visit) > tuning.LARGE_WITNESS)
    return [test for test in dict.fromkeys(tests) if test and not test.has("data")]


def _failed_checks(tree: Tree) -> list[Term]:
    """Returns the conditions on sizes and ints under which the kernel was seen to raise."""
    tests = (visit.novelty for visit in tree.visits if visit.path.is_rejection)
    return [test for test in tests if test and not test.has("data")]


def _share_tests(trees: Sequence[Tree], walker: Walker, explorer: Explorer) -> None:
    """Reads each kind of call at the far sizes where another kind changes, and where it raises.

    Otherwise nothing would refute a cap or a check of one kind as the rule for all.
    """
    finders = (_far_tests, _failed_checks)
    tests = [*dict.fromkeys(test for find in finders for tree in trees for test in find(tree))]
    walker.work = tuning.READING_WORK
    for tree in trees:
        free = explorer.draft(tree.base.arguments).slots
        own = [t for t in tests if all(n.label in free for n in t.walk() if n.operator == "slot")]
        walker.revisit(tree, free, lambda _: own)


def _limits_of_other_dtypes(trees: Sequence[Tree], observed: Sequence[Probe]) -> Iterator[Node]:
    """Yields limits that keep far sizes to the observed dtypes, if those sizes vary by dtype.

    Only a few dtypes are read, and each of the others may have a cap of its own.
    """
    alike = [t for t in trees if _outline(t.base.arguments) == _outline(observed[0].arguments)]
    paths = [v.path for tree in alike for v in tree.visits[:1] if not v.path.error]
    if len({*map(_numbers_in, paths)}) < 2:
        return
    speller, nearest = Speller(observed[0].arguments), dict[object, Term]()
    for test in (test for tree in alike for test in _far_tests(tree)):
        # Of several bounds on one size, the lowest says it all.
        is_bound = test.operator == ">" and test.parts[1].is_literal
        key = test.parts[0] if is_bound else test
        if key not in nearest or (is_bound and test.parts[1].label < nearest[key].parts[1].label):
            nearest[key] = test
    for test in nearest.values():
        for near in [*speller.spellings(algebra.negated(algebra.tidied(test)))][:1]:
            for at, values in enumerate(zip(*(probe.arguments for probe in observed))):
                if all(isinstance(value, TensorMeta) for value in values):
                    dtypes = dict.fromkeys(value.dtype for value in values)
                    yield dtype_among(make(Form.ARGUMENT, at).dtype, *dtypes) | near


def _numbers_in(path: Path) -> frozenset[float]:
    """Returns the literals in a path's branches and formulas."""
    terms = (*(branch.test for branch in path.branches), *sizes_in(path.formulas))
    return frozenset(n.label for term in terms for n in term.walk() if n.is_literal)


def _constants(walker: Walker, explorer: Explorer, first: Path | None) -> list[object]:
    """Returns the ints and strings in the code that the kernel runs.

    It also passes an unknown string, which leads past the tests for all the known ones.
    """
    seed = explorer.seeds[0]
    draft = explorer.draft(seed.arguments)
    odd = (seed._replace(arguments=draft.set(at, NONSENSE)) for at in draft.of_type("str"))
    paths = filter(None, (first, *map(walker.run, odd)) if first else ())
    return list(dict.fromkeys(value for path in paths for value in path.constants))


def _outline(arguments: Arguments) -> tuple[Any, ...]:
    """Returns a call's ranks, list lengths, absent arguments and signs of floats."""

    def of(value: Any) -> Any:
        if type(value) is float:
            return value > 0
        if is_list(value):
            return tuple(map(of, value))
        return value.ndim if isinstance(value, TensorMeta) else type(value)

    return tuple(map(of, arguments))


def _bases(explorer: Explorer) -> tuple[list[Probe], list[Probe], list[Probe]]:
    """Returns plain calls of each kind: as observed, of other outlines, and of other dtypes."""
    named = explorer.draft(explorer.seeds[0].arguments).of_type("dtype")

    def kind(probe: Probe) -> tuple[Any, Any]:
        dtypes = [tensor.dtype for tensor in probes.tensors(probe.arguments).values()]
        return _outline(probe.arguments), (*dtypes, *(probe.arguments[at] for at in named))

    def oddness(probe: Probe) -> tuple[Any, ...]:
        tensors, slots = probes.tensors(probe.arguments).values(), probes.slots(probe.arguments)
        sizes = [size for tensor in tensors for size in tensor.shape]
        gapped = sum(not tensor.is_contiguous() for tensor in tensors)
        is_made_up, ones = probe not in explorer.log.observed, sum(n < 2 for n in slots.values())
        is_large = probes.elements(probe.arguments) > tuning.SMALL
        return (
            0 in sizes,
            gapped,
            sizes.count(1),
            is_made_up,
            ones,
            is_large,
            -len({*slots.values()}),
            sum(sizes),
        )

    plainest: dict[tuple[Any, Any], Probe] = {}
    accepted = [probe for probe, _ in explorer.log.accepted if probe.fill is Fill.OBSERVED]
    for probe in sorted(accepted, key=oddness):
        plainest.setdefault(kind(probe), probe)
    observed = [key for key in dict.fromkeys(map(kind, explorer.log.observed)) if key in plainest]
    full = [key for key, probe in plainest.items() if not oddness(probe)[0]]
    counts = Counter(_outline(probe.arguments) for probe in accepted)
    outlines: dict[Any, Any] = {key[0]: key for key in observed}
    known = len(outlines)
    for key in sorted(full, key=lambda k: (not {*k[1]} <= {*observed[0][1]}, -counts[k[0]])):
        outlines.setdefault(key[0], key)
    others = [key for key in full if key[0] == observed[0][0] and key not in observed]
    groups = (observed, list(outlines.values())[known:], others)
    first, second, third = ([plainest[key] for key in keys] for keys in groups)
    return first, second, third


def _settings(base: Probe, explorer: Explorer) -> Settings:
    """Returns the values to read for each flag and string of `base`."""
    draft, settings = explorer.draft(base.arguments), dict[int, Sequence[Any]]()
    for at in draft.of_type("bool"):
        if base.arguments[at] is not None:
            settings[at] = (True, False)
    for at in draft.of_type("str"):
        words = dict.fromkeys(probe.arguments[at] for probe, _ in explorer.log.accepted)
        if base.arguments[at] is not None:
            known = [word for word in words if word not in (None, NONSENSE)]
            # A kernel that takes any word treats most of them alike, and the last stands for those.
            settings[at] = (*known, NONSENSE) if NONSENSE in words else known
    return settings


def _offer(tree: Tree, free: Any, reading: Reading) -> None:
    """Adds the tree's formulas and conditions to `reading`."""
    speller, returning = Speller(tree.base.arguments), [v for v in tree.visits if not v.path.error]

    def joined(value: Callable[[Path], Term | None]) -> Term | None:
        return algebra.merged([(visit.branches, value(visit.path)) for visit in returning])

    def add(nodes: list[Node], term: Term | None) -> None:
        nodes += (node for node in (speller.spellings(term) if term else ()) if node not in nodes)

    count = min((len(visit.path.results) for visit in returning), default=0)
    shapes = {at: joined(lambda path: _shape(path.formulas[at])) for at in range(count)}
    for at, shape in _shortened(shapes, tree, free).items():
        add(reading.shapes.setdefault(at, []), shape)
        for size in (s for term in shape.walk() if term.operator == "shape" for s in term.parts):
            add(reading.sizes, None if size.has("data") else size)
    for at, trait in ((at, trait) for at in range(count) for trait in _TRAITS):
        values = dict.fromkeys(trait(visit.path.results[at]) for visit in returning)
        for value in values if len(values) > 1 else ():
            test = joined(lambda path: literal(trait(path.results[at]) == value))
            add(reading.conditions, test if test and not test.has("data", "bool") else None)
    # The items of a list have no shape of their own here, so their sizes are offered one by one.
    lists = (each for visit in returning[:1] for each in visit.path.formulas if is_list(each))
    for size in sizes_in(tuple(lists)):
        add(reading.sizes, None if size.has("data") else algebra.tidied(size))
    checks = [(v.branches, FALSE if v.path.is_rejection else TRUE) for v in tree.visits]
    for test in algebra.conjuncts(algebra.merged(checks if tree.is_finished else ()) or TRUE):
        spellings = [] if test.has("data") else list(speller.spellings(test))
        reading.requires += [spellings] if spellings and spellings not in reading.requires else []
    rejected = (visit.path.branches for visit in tree.visits if visit.path.is_rejection)
    reading.checks_data |= any(b[-1].test.has("data") for b in rejected if b)


#: What a result has besides its sizes.
_TRAITS: Sequence[Callable[[Any], object]] = (
    lambda result: result is None,
    lambda result: getattr(result, "dtype", None),
    lambda result: result.is_contiguous() if isinstance(result, TensorMeta) else None,
)


def _shape(formulas: Any) -> Term | None:
    """Returns a term for a tensor's sizes, or for an int as the one size of a shape."""
    if not isinstance(formulas, (TensorMeta, Term)):
        return None
    return apply("shape", *(algebra.tidied(size) for size in sizes_in(formulas)))


def _shortened(shapes: dict[int, Term | None], tree: Tree, free: Any) -> dict[int, Term]:
    terms = {at: shape for at, shape in shapes.items() if shape}
    calls = [v.witness.arguments for v in (*tree.visits, *tree.revisits) if v.witness]
    if all(size.size < tuning.MIN_SHORTENED for shape in terms.values() for size in shape.parts):
        return terms
    points = Points(calls, free, terms.values(), tuning.READING_POINTS)
    rows = algebra.divisors_are_positive([*terms.values()], points)
    return {at: algebra.shortened(shape, points, rows) for at, shape in terms.items()}


def _is_sound(tree: Tree, explorer: Explorer, reading: Reading) -> bool:
    """Returns whether all of the tree was read, and the real kernel agrees along each path.

    A witness that is too large to run becomes a trial of `reading` if the others agree with the
    kernel, and is left out of the domain if they do not.
    """
    visits = [visit for visit in (*tree.visits, *tree.revisits) if visit.witness]
    near = [v for v in visits if _volume(v) <= tuning.LARGE_WITNESS]
    explorer.run(visit.witness for visit in near if visit.witness)
    pairs = [(v.path, explorer.log.outcomes.get(v.witness)) for v in near if v.witness]
    accepted = [(p, o) for p, o in pairs if o and o.ok and not _follows_data(p)]
    faults = [[*_differences(path, outcome)] for path, outcome in accepted]
    for visit in (visit for visit in visits if visit not in near and visit.witness):
        path = visit.path
        if path.is_rejection or _follows_data(path):
            continue
        if not (path.error or path.is_specialised or any(faults)):
            assert visit.witness is not None
            reading.trials.append((visit.witness, Outcome(Status.ACCEPTED, path.results)))
        elif visit.novelty and not visit.novelty.has("data"):
            test = algebra.negated(algebra.tidied(visit.novelty))
            reading.limits += [*Speller(tree.base.arguments).spellings(test)][:1]
    # A path that fails in an ATen op was read to its end only if the real kernel fails there too.
    refused = {id(path) for path, outcome in pairs if outcome and not outcome.ok}
    is_read = all(
        id(path) in refused or path.is_rejection or not (path.error or _is_vague(path))
        for path in (visit.path for visit in tree.visits)
    )
    beyond_strides = ("strides" not in f for each in faults for f in each)
    return tree.is_finished and is_read and not any(beyond_strides)


def _volume(visit: Visit) -> int:
    assert visit.witness is not None
    return probes.elements(visit.witness.arguments) + probes.elements(visit.path.results)


def _follows_data(path: Path) -> bool:
    is_forked = any(branch.test.has("data") for branch in path.branches)
    return (is_forked and bool(path.error)) or any(s.has("data") for s in sizes_in(path.formulas))


def _is_vague(path: Path) -> bool:
    return path.is_specialised or any(size.has("unknown") for size in sizes_in(path.formulas))


def _differences(path: Path, outcome: Outcome) -> Iterator[str]:
    if path.error:
        yield "error"
    elif not any(branch.test.has("data") for branch in path.branches):
        yield from (row.what for row in compare(lambda _: path.results, outcome))
