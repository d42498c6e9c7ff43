"""Takes the other side of each branch of a kernel, until no path is left."""

import itertools
import math
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from codegen.evidence.paths import Path, Reader, Route, TakenBranch, Term, apply, literal
from codegen.evidence.probes import Probe, Slot, is_list
from codegen.infer.read.algebra import tidied
from codegen.infer.read.points import solve
from codegen.probe import tuning
from codegen.spec.metadata import TensorMeta

#: The values that each flag and string takes, by position.
Settings = Mapping[int, Sequence[Any]]
#: A cap or a block above this gets a call of its own, because ordinary probes seldom pass it.
_LARGE_CONSTANT = 64
#: A second call lies this many times past a cap.
_FAR_PAST = 3


class Visit(NamedTuple):
    """One path through a kernel, with the flags and strings as its first branches."""

    branches: tuple[TakenBranch, ...]
    path: Path
    #: A call whose sizes lead along it, if one was found; and the condition that it was found for.
    witness: Probe | None
    novelty: Term | None = None


@dataclass
class Tree:
    """The paths for calls of one kind: the same ranks, dtypes, lengths and absent arguments."""

    base: Probe
    visits: list[Visit] = field(default_factory=list)
    #: Paths that were visited again, at sizes where a cap or a block in their formulas shows.
    revisits: list[Visit] = field(default_factory=list)
    is_finished: bool = False


class _Plan(NamedTuple):
    """A run that is still to be made. Unless `is_witness`, its sizes do not lead along `sides`."""

    settings: tuple[TakenBranch, ...]
    probe: Probe
    sides: tuple[bool, ...] = ()
    is_witness: bool = True
    novelty: Term | None = None


class Walker:
    """Runs a kernel on symbolic tensors, along each of its paths.

    `work` is what it may spend, in torch calls. A slow kernel takes `seconds` for each run.
    """

    def __init__(self, read: Reader, work: float, seconds: float) -> None:
        self._read, self.work = read, work
        self._per_run = max(tuning.READING_RUN, work * seconds / tuning.READING_SECONDS)

    def run(self, probe: Probe, sides: tuple[bool, ...] = ()) -> Path | None:
        """Returns the path of `probe`, with its first branches forced to `sides`.

        Returns None if no work is left, or the run ended its process.
        """
        path = next(iter(self._read([Route(probe, sides)])), None) if self.work > 0 else None
        # A run that ends its process costs a new one.
        self.work -= self._per_run + path.steps if path else tuning.READING_DEATH
        return path

    def tree(self, base: Probe, free: Collection[Slot], settings: Settings) -> Tree:
        """Returns the paths of calls like `base`, changing only the `free` slots and the
        `settings`.

        Paths that differ from the base's own in few branches come first.
        """
        tree = Tree(base)
        starts = itertools.islice(_each_setting(base, settings), tuning.SETTINGS)
        pending = deque(_Plan(prefix, probe) for prefix, probe in starts)
        is_whole = len(pending) == math.prod(map(len, settings.values()))
        while pending and self.work > 0:
            prefix, probe, sides, is_witness, novelty = pending.popleft()
            if not (path := self.run(probe, sides)):
                is_whole = False
                continue
            witness = probe if is_witness else None
            tree.visits.append(Visit((*prefix, *path.branches), path, witness, novelty))
            for at in range(len(sides), len(path.branches)):
                other = TakenBranch(path.branches[at].test, not path.branches[at].is_taken)
                wanted = (*path.branches[:at], other)
                found = self._leading_to(probe, free, [b.condition for b in wanted], path)
                taken = tuple(branch.is_taken for branch in wanted)
                pending.append(_Plan(prefix, found or probe, taken, bool(found), other.condition))
        tree.is_finished = is_whole and not pending
        self.revisit(tree, free, lambda visit: _turning_points(visit.path.formulas))
        return tree

    def _leading_to(
        self, probe: Probe, free: Collection[Slot], tests: Sequence[Term], like: Path
    ) -> Probe | None:
        """Returns a call that meets `tests`, and if it can the demands of `like`; or None."""
        tests = [tidied(test) for test in tests if not test.has("data")]
        found = solve(probe.arguments, free, tests, like.demands[: tuning.READING_DEMANDS])
        return probe._replace(arguments=found) if found is not None else None

    def revisit(
        self, tree: Tree, free: Collection[Slot], tests_of: Callable[[Visit], Iterable[Term]]
    ) -> None:
        """Runs the tree's paths again, at sizes that meet each new test of `tests_of`."""
        seen = {visit.novelty for visit in (*tree.visits, *tree.revisits)}
        for visit in (visit for visit in tree.visits if visit.witness):
            assert visit.witness is not None
            for test in tests_of(visit):
                if test not in seen and self.work > 0:
                    seen.add(test)
                    tests = [*(branch.condition for branch in visit.path.branches), test]
                    found = self._leading_to(visit.witness, free, tests, visit.path)
                    sides = tuple(branch.is_taken for branch in visit.path.branches)
                    if found and (path := self.run(found, sides)):
                        tree.revisits.append(Visit(visit.branches, path, found, test))


def _each_setting(
    base: Probe, settings: Settings
) -> Iterator[tuple[tuple[TakenBranch, ...], Probe]]:
    """Yields each choice of flags and strings, as branches and as a call, the base's own first."""
    own_first = (
        sorted(v, key=lambda value: value != base.arguments[at]) for at, v in settings.items()
    )
    for choice in itertools.product(*own_first):
        branches, arguments = list[TakenBranch](), list(base.arguments)
        for (position, values), value in zip(settings.items(), choice):
            arguments[position] = value
            for tested in values[: min(values.index(value) + 1, len(values) - 1)]:
                branches.append(
                    TakenBranch(Term("setting", label=(position, tested)), tested == value)
                )
        yield tuple(branches), base._replace(arguments=tuple(arguments))


def sizes_in(formulas: Any) -> Iterator[Term]:
    """Yields the sizes and ints among a path's `formulas`."""
    if isinstance(formulas, Term):
        yield formulas
    elif isinstance(formulas, TensorMeta) or is_list(formulas):
        for item in formulas.shape if isinstance(formulas, TensorMeta) else formulas:
            yield from sizes_in(item)


def _turning_points(formulas: Any) -> Iterator[Term]:
    """Yields the conditions under which a large constant in a formula makes a difference."""
    for term in (t for size in sizes_in(formulas) for t in tidied(size).walk()):
        if term.operator in ("min", "max", "//", "%", "ceil_div", "round_up"):
            value, bound = sorted(term.parts, key=lambda part: part.is_literal)
            if (
                bound.is_literal
                and bound.label > _LARGE_CONSTANT
                and not value.has("data", "unknown")
            ):
                yield apply(">", value, literal(bound.label))
                if term.operator in ("min", "max"):
                    # One step past a cap, `value - 1` fits as well as the cap does.
                    yield apply(">", value, literal(bound.label * _FAR_PAST))
