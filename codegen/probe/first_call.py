"""Finds calls that an op accepts, from its schema, its arguments' names and its error messages."""

import itertools
import random
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from codegen.evidence import probes
from codegen.evidence.capture import MAX_CALLS
from codegen.evidence.names import INDEXES, meaning_of
from codegen.evidence.probes import Arguments, Opaque, Outcome, Status, reshaped, with_leaves
from codegen.probe import coupling, tuning
from codegen.probe.draft import Draft, Inapplicable
from codegen.probe.explorer import COMMON_MODES
from codegen.probe.hints import hints
from codegen.probe.mutations import MUTATIONS
from codegen.spec import types
from codegen.spec.dtypes import DTYPES
from codegen.spec.metadata import TensorMeta, dense_strides
from codegen.spec.schema import Argument, Schema

#: The sizes to guess. If all are equal, most ties between them hold. GPU kernels need larger ones.
_SIZES = {"cpu": (4, 8), "cuda": (128, 8)}
_DTYPES = {"cpu": ("float32", "int64"), "cuda": ("float16", "float32", "bfloat16", "int32")}
_RANKS = (2, 1, 3, 4, 5)
#: First calls of different ranks that are kept; and strings that are tried from one source.
_CALLS, _WORDS = 3, 30
#: The combinations of the two bits of `style` in `_guess`.
_STYLES = 4
#: Random mutations that are tried for an error message, once its hints have run out.
_RANDOM_MUTATIONS = 60
#: The largest size guessed above rank 2, where a GPU's sizes would make a huge tensor.
_HIGH_RANK_SIZE = 8
#: What each outcome counts as, in crashes. The search gives up at half of `tuning.WARY_CRASHES`.
_DEATH_COSTS = {Status.CRASHED: 1, Status.HUNG: 10, Status.UNSIMULATED: 10}
#: The values to try for an int: the usual counts and block sizes, and the first and last dim.
_INTS = (1, 2, 4, 8, 0, -1, 16, 32, 64, 128, 256)


class FirstCalls:
    """Searches for accepted calls. `words` gives the strings in the code that a call runs.

    `last_error` is the outcome of the last call that was not accepted.
    """

    def __init__(
        self,
        schema: Schema,
        run: coupling.Run,
        words: Callable[[Arguments], list[str]],
        device: str,
    ) -> None:
        self._words = words
        self._schema, self._run, self._rng = schema, run, random.Random(0)
        self._types = [types.from_schema(argument.type) for argument in schema.arguments]
        self._outcomes: dict[Arguments, Outcome] = {}
        self._deaths, self.last_error, self._device = 0, Outcome(Status.UNUSABLE), device

    def find(self, recorded: Sequence[Arguments] = ()) -> list[Arguments]:
        """Returns a few accepted calls of different ranks, or none.

        `recorded` calls are tried first.
        """
        if accepted := [arguments for arguments, outcome in self._ask(recorded) if outcome.ok]:
            return accepted[:MAX_CALLS]
        found: dict[object, Arguments] = {}
        guesses = list(dict.fromkeys(self._guesses()))
        for arguments, outcome in self._ask(guesses[: _STYLES * len(_RANKS)]):
            if outcome.ok:
                ranks = tuple(t.ndim for t in probes.tensors(arguments).values())
                found.setdefault(ranks, arguments)
        if not found:
            call = coupling.repair_call(guesses, self._proposals, self._ask, tuning.FIRST_CALL)
            if call:
                found[None] = self._closest_to(guesses[0], call)
        return list(found.values())[:_CALLS]

    def _closest_to(self, guess: Arguments, call: Arguments) -> Arguments:
        """Returns `call` with each shape and dtype set back to that of `guess`, where it may be.

        A repair changes more than it must, and a kernel that checks little accepts that nonsense.
        """
        for at, likely in probes.tensors(guess).items():
            if now := probes.tensors(call).get(at):
                call = self._if_accepted(call, at, reshaped(now, likely.shape))
                now = probes.tensors(call)[at]
                call = self._if_accepted(call, at, now._replace(dtype=likely.dtype))
        return call

    def _if_accepted(self, call: Arguments, at: tuple[int, int], tensor: TensorMeta) -> Arguments:
        """Returns `call` with `tensor` at that place if the kernel accepts it, and else `call`."""
        answers = self._ask([with_leaves(call, {at: tensor})])
        return next((arguments for arguments, outcome in answers if outcome.ok), call)

    def _ask(self, calls: Sequence[Arguments]) -> list[tuple[Arguments, Outcome]]:
        """Runs the calls that are new and not too large. Returns each that has an outcome."""
        fresh = [c for c in calls if c not in self._outcomes and probes.elements(c) < tuning.LARGE]
        while fresh and self._deaths < tuning.WARY_CRASHES // 2:
            answers = list(self._run(fresh))
            for arguments, outcome in answers:
                self._deaths += _DEATH_COSTS.get(outcome.status, 0)
                self.last_error = outcome if outcome.message else self.last_error
                # A call with nothing to compute proves little, and shows no sizes.
                if outcome.ok and not all(t.numel for t in probes.tensors(arguments).values()):
                    outcome = Outcome(Status.UNUSABLE)
                self._outcomes[arguments] = outcome
            fresh = fresh[len(answers) or len(fresh) :]
        return [(call, self._outcomes[call]) for call in calls if call in self._outcomes]

    def _guesses(self) -> Iterator[Arguments]:
        """Yields a call for each size, dtype, style and rank, the likeliest first."""
        kind, given = self._device.partition(":")[0], list(self._types)
        if given and str(given[0]) == "Tensor?":  # the op's input, however it is declared
            given[0] = given[0].inner
        for size, dtype, style, rank in itertools.product(
            _SIZES[kind], _DTYPES[kind], range(_STYLES), _RANKS
        ):
            yield tuple(
                _guess(a, t, size, rank, dtype, style, self._device)
                for a, t in zip(self._schema.arguments, given)
            )

    def _proposals(self, arguments: Arguments, message: str) -> Iterator[Arguments]:
        """Yields the calls to try after `arguments` was rejected with `message`."""
        words = [*COMMON_MODES, *re.findall(r"[A-Za-z_][\w-]*", message)]
        draft = Draft(
            arguments, self._rng, self._types, frozenset(), {}, words, self._schema.rule_names
        )
        if re.search(r"size|shape|dim", message, re.IGNORECASE):
            yield from _ending_in_vectors(draft)
        yield from hints(draft, message)
        if strings := draft.of_type("str"):
            options = [*dict.fromkeys((*self._words(arguments)[:_WORDS], *words[:_WORDS]))]
            yield from (draft.set(at, word) for at in strings for word in options)
        yield from _one_change(draft)
        for mutate in self._rng.choices(
            list(MUTATIONS), list(MUTATIONS.values()), k=_RANDOM_MUTATIONS
        ):
            try:
                yield mutate(draft)
            except Inapplicable:
                continue


def _ending_in_vectors(draft: Draft) -> Iterator[Arguments]:
    """Yields the call with its last tensors made vectors, as scales and biases are."""
    later = list(draft.tensors.items())[1:]
    for start in range(len(later)):
        vectors = {at: reshaped(tensor, tensor.shape[-1:]) for at, tensor in later[start:]}
        yield with_leaves(draft.arguments, vectors)


def _one_change(draft: Draft) -> Iterator[Arguments]:
    """Yields calls with one dtype, shape or int changed, for a message that names nothing."""
    tensors = draft.tensors
    for dtype in (
        "int64",
        "int32",
        "uint8",
        "int8",
        "float32",
        "bool",
        "float16",
        "bfloat16",
        "float8_e4m3fn",
    ):
        integers = {at: t._replace(dtype=dtype) for at, t in tensors.items() if "int" in t.dtype}
        yield with_leaves(draft.arguments, integers)
        yield with_leaves(
            draft.arguments, {at: t._replace(dtype=dtype) for at, t in tensors.items()}
        )
        yield from (draft.set(at, dtype) for at in draft.of_type("dtype"))
        yield from (
            with_leaves(draft.arguments, {at: t._replace(dtype=dtype)}) for at, t in tensors.items()
        )
    for at, t in tensors.items():
        n = t.shape[0] if t.shape else 4
        shapes = (
            t.shape[1:],
            (n, *t.shape),
            (),
            (n + 1, *t.shape[1:]),
            (max(n - 1, 0), *t.shape[1:]),
            (*t.shape[:-1], 4 * n),
        )
        yield from (with_leaves(draft.arguments, {at: reshaped(t, s)}) for s in shapes)
    yield from (draft.set(at, n) for n in _INTS for at in draft.of_type("int"))


def _guess(
    argument: Argument, type: types.Type, size: int, rank: int, dtype: str, style: int, device: str
) -> Any:
    """Returns a likely value for an argument, from its type, its default and its name.

    In `style`, bit 0 asks for small numbers, and bit 1 for short lists and indices of full rank.
    """
    meaning, default = meaning_of(argument.name), argument.default
    if (
        argument.has_default
        and default not in (None, ())
        and type.base in ("int", "float", "bool", "str")
    ):
        is_single = type.kind == "list" and not isinstance(default, tuple)
        return (default,) * (argument.length or 1) if is_single else default
    if type.kind == "optional":
        return None
    if type.kind == "list":
        count = argument.length or (1 if style & 2 or meaning in ("dim", "offsets") else 2)
        item = _guess(
            Argument(argument.name, argument.type), type.inner, size, rank, dtype, style, device
        )
        return () if default == () else (item,) * count
    if type.kind == "Tensor":
        size = min(size, _HIGH_RANK_SIZE) if rank > 2 else size
        is_index = meaning in INDEXES
        shape = (
            (size + (meaning == "offsets"),)
            if is_index and not (style & 2 and meaning == "indices")
            else (size,) * rank
        )
        kind = "int64" if is_index else "bool" if meaning == "mask" else dtype
        return TensorMeta(shape, dense_strides(shape), kind, device)
    if type.kind == "int":
        return {"dim": 0, "padding": 0, "step": 1}.get(meaning, 2 if style & 1 else size)
    plain = {
        "float": 1.0 if style & 1 else 0.5,
        "bool": False,
        "str": COMMON_MODES[1],
        "device": device,
    }
    if type.kind == "dtype":
        return next((name for name, each in DTYPES.items() if each.code == default), "float32")
    return (plain | {"memory_format": "contiguous_format"}).get(type.kind, Opaque("default"))
