"""Tells the calls that a user might make from the nonsense that a kernel only fails to reject.

This is for ops that no program has called, where even the first call is made up.
"""

import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from codegen.evidence import probes
from codegen.evidence.log import Kernel
from codegen.evidence.names import INDEX_DTYPES, INDEXES, STRUCTURES, meaning_of
from codegen.evidence.probes import Arguments, Outcome, Probe, Status, Trial
from codegen.examine.task import Task
from codegen.observe.kernels.runner import Runner
from codegen.observe.kernels.worker import Worker
from codegen.probe import tuning
from codegen.probe.explorer import NONSENSE
from codegen.spec.dtypes import COMPLEX, DTYPES, FLOATING
from codegen.spec.metadata import TensorMeta

_Shape = tuple[int, ...]
_Ranks = tuple[int | None, ...]

#: A call that mixes float32 with one of these is usual. One that mixes two of them is not.
_UNMIXED = {"float16", "bfloat16", "float64"}


def screened(task: Task, worker: Worker) -> Kernel:
    """Returns a function that runs probes. It rejects a made-up call that the op's fake refuses.

    A fake often checks more than its kernel does, so its messages also lead the search.
    """
    if not (task.is_made_up and task.capture.registration.has_fake):
        return worker.run

    def run(batch: Sequence[Probe]) -> list[Outcome]:
        messages = zip(batch, worker.ask_fakes(Runner.refusal, batch))
        outcomes = {
            probe: Outcome(Status.REJECTED, message=message)
            for probe, message in messages
            if message and isinstance(message, str)
        }
        valid = [probe for probe in batch if probe not in outcomes]
        outcomes |= zip(valid, worker.run(valid) if valid else ())
        return [outcomes[probe] for probe in itertools.takewhile(outcomes.__contains__, batch)]

    return run


class Usage:
    """How an op is meant to be called, as far as its first calls and its fake show that."""

    def __init__(self, task: Task, agreed: Sequence[Trial]) -> None:
        self._capture = task.capture
        self._recorded = {probe.arguments for probe, _ in task.recorded}
        counts = Counter(_ranks(probe.arguments) for probe, _ in agreed)
        first = {_ranks(call.arguments) for call in task.capture.calls}
        self._ranks = {ranks for ranks, n in counts.items() if n >= tuning.MIN_SUPPORT} or first
        self._ranks |= set(map(_ranks, self._recorded))
        self._meanings = [meaning_of(name) for name in task.capture.schema.rule_names]
        #: For a setting of the flags, a result and an argument, how often they had one shape.
        self._pointwise = Counter(
            (_flags(probe), places)
            for probe, outcome in agreed
            for places, argument, result in _pairs_of_shapes(probe, outcome)
            if argument == result
        )

    def is_recorded(self, probe: Probe) -> bool:
        """Whether a program has made this call."""
        return probe.arguments in self._recorded

    def has_known_ranks(self, probe: Probe) -> bool:
        """Whether the fake is known to be meant for tensors of these ranks."""
        return _ranks(probe.arguments) in self._ranks

    def is_ordinary(self, probe: Probe, outcome: Outcome) -> bool:
        """Whether a user might well make this call, which the kernel and the fake both accept."""
        if self.is_recorded(probe):
            return True
        first = self._capture.calls[probe.origin].arguments
        usual = {(at, item): value for at, item, value in probes.leaves(first)}
        values = (
            _is_ordinary_value(value, usual.get((at, item)), self._meanings[at])
            for at, item, value in probes.leaves(probe.arguments)
        )
        tensors = list(probes.tensors(probe.arguments).values())
        return (
            all(values)
            and self._has_likely_ranks(probe)
            and not _mixes_floats(tensors)
            and not self._has_odd_dtype(probe)
            and not _is_broadcast(tensors, outcome)
            and not self._is_stretched(probe, outcome)
            and not _has_stray_one(probe.arguments, first)
        )

    def has_unchecked_structure(self, probe: Probe) -> bool:
        """Whether compiled code got made-up offsets, lengths or an order, which may not add up."""
        if self.is_recorded(probe) or self._capture.registration.has_python_kernel:
            return False
        return any(self._meanings[at] in STRUCTURES for at, _ in probes.tensors(probe.arguments))

    def _has_likely_ranks(self, probe: Probe) -> bool:
        """Whether each tensor has a known rank, or one that follows the first tensor's.

        ATen checks the rank of an index, so in Python any is meant. Compiled code takes an index
        for a flat array, whatever its rank is.
        """
        ranks = [*_ranks(probe.arguments)]
        raised = [at for at, rank in enumerate(ranks) if rank and rank > 1]
        if self._capture.registration.has_python_kernel:
            for at in raised:
                if self._meanings[at] == "indices":
                    ranks[at] = None
        elif any(self._is_flat_index(at, ranks[at]) for at in raised):
            return False
        in_step = {at for at in range(len(ranks)) if all(_is_in_step(k, at) for k in self._ranks)}
        return any(_has_batch_dims(tuple(ranks), known, in_step) for known in self._ranks)

    def _is_flat_index(self, position: int, rank: int | None) -> bool:
        """Whether an argument is known as a vector of indices, and no program gave it `rank`."""
        is_vector = any(known[position] == 1 for known in self._ranks)
        is_shown = any(_ranks(call)[position] == rank for call in self._recorded)
        return self._meanings[position] in INDEXES and is_vector and not is_shown

    def _has_odd_dtype(self, probe: Probe) -> bool:
        """Whether a dtype argument is of another category than in the first call.

        Where the first call passed None, the dtypes of its results stand for it.
        """
        first = self._capture.calls[probe.origin]
        results = [result.dtype for result in probes.tensors(first.outcome.results).values()]
        for argument, value, usual in zip(
            self._capture.schema.arguments, probe.arguments, first.arguments
        ):
            if value and str(argument.type).rstrip("?") == "ScalarType":
                categories = {DTYPES[name].category for name in ([usual] if usual else results)}
                if DTYPES[value].category not in categories:
                    return True
        return False

    def _is_stretched(self, probe: Probe, outcome: Outcome) -> bool:
        """Whether a result that usually has an argument's shape is a broadcast of it here."""
        return any(
            self._pointwise[_flags(probe), places] >= tuning.MIN_SUPPORT
            and argument != result
            and _broadcast(argument, result) == result
            and (places[1] == 0 or len(argument) == len(result))
            for places, argument, result in _pairs_of_shapes(probe, outcome)
        )


def _flags(probe: Probe) -> tuple[object, ...]:
    return tuple(value for value in probe.arguments if type(value) in (bool, str))


def _pairs_of_shapes(
    probe: Probe, outcome: Outcome
) -> Iterator[tuple[tuple[object, int], _Shape, _Shape]]:
    """Yields for each result and each tensor argument their places, and then their shapes."""
    for index, argument in enumerate(probes.tensors(probe.arguments).values()):
        for at, result in probes.tensors(outcome.results).items():
            yield (at, index), argument.shape, result.shape


def _ranks(arguments: Arguments) -> _Ranks:
    """The rank of each tensor argument, or of the first in a list. None for any other argument."""
    found = {
        at: tensor.ndim for (at, item), tensor in probes.tensors(arguments).items() if item < 1
    }
    return tuple(map(found.get, range(len(arguments))))


def _is_in_step(ranks: _Ranks, position: int) -> bool:
    """Whether the argument at `position` is absent, or has the first tensor's rank."""
    return ranks[position] in (None, next((rank for rank in ranks if rank is not None), None))


def _has_batch_dims(ranks: _Ranks, known: _Ranks, in_step: Collection[int]) -> bool:
    """Whether each tensor has its known rank, or has gained as many dims as the first has.

    Only the tensors `in_step`, which always have the first one's rank, lose dims with it.
    """
    gains = {
        at: rank - old
        for at, (rank, old) in enumerate(zip(ranks, known))
        if rank is not None and old is not None
    }
    first = next(iter(gains.values()), 0)
    return all(
        gain == 0 or (gain == first and (gain > 0 or at in in_step)) for at, gain in gains.items()
    )


def _is_ordinary_value(value: object, usual: object, meaning: str) -> bool:
    """`usual` is the argument's value in the first call, and `meaning` what its name suggests."""
    if isinstance(value, TensorMeta):
        like = usual if isinstance(usual, TensorMeta) else value
        category = DTYPES[value.dtype].category
        is_as_usual = isinstance(usual, TensorMeta) and value.dtype == usual.dtype
        is_odd_index = meaning in INDEXES and value.dtype not in INDEX_DTYPES
        if category == COMPLEX and not is_as_usual:
            return False
        if is_odd_index and not (is_as_usual and category < FLOATING):
            return False
        is_degenerate = not value.numel or 0 in value.strides or value.ndim == 0 < like.ndim
        return category == DTYPES[like.dtype].category and not is_degenerate
    if type(value) is int and meaning == "mode":
        return 0 <= value <= tuning.MAX_MODES or value == usual
    if type(value) is int:
        return value > 0 or value == usual or meaning == "dim" or (meaning, value) == ("padding", 0)
    return value != NONSENSE


def _has_stray_one(arguments: Arguments, usual: Arguments) -> bool:
    """Whether a later tensor has a size of 1, which broadcasts, and the first and its usual lack it."""
    tensors, usuals = probes.tensors(arguments), probes.tensors(usual)
    ones = [at for at, tensor in tensors.items() if 1 in tensor.shape]
    is_stray = any(at in usuals and 1 not in usuals[at].shape for at in ones)
    return is_stray and ones[0] != next(iter(tensors))


def _mixes_floats(tensors: Sequence[TensorMeta]) -> bool:
    floats = {t.dtype for t in tensors if t.dtype in (*_UNMIXED, "float32")}
    return len(floats & _UNMIXED) > 1 or {"float32", "float64"} <= floats


def _is_broadcast(tensors: Sequence[TensorMeta], outcome: Outcome) -> bool:
    """Whether a result has the shape of the first tensor, stretched to fit another argument."""
    shapes = {result.shape for result in probes.tensors(outcome.results).values()}
    stretched = {_broadcast(tensors[0].shape, other.shape) for other in tensors[1:]}
    return any(shape != tensors[0].shape for shape in stretched & shapes)


def _broadcast(first: _Shape, second: _Shape) -> _Shape | None:
    """Returns the shape that both broadcast to, if there is one."""
    pairs = list(itertools.zip_longest(first[::-1], second[::-1], fillvalue=1))
    fits = all(a == b or 1 in (a, b) for a, b in pairs)
    return tuple(max(pair) for pair in reversed(pairs)) if fits else None
