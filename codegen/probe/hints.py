"""What a kernel's error message suggests trying next. It is never taken as a fact."""

import itertools
import re
from collections.abc import Iterator

from codegen.evidence import probes
from codegen.evidence.probes import Arguments, reshaped, with_leaves, with_slots
from codegen.probe.draft import Draft
from codegen.spec.metadata import TensorMeta

#: Torch's names for dtypes in C++, in lower case.
_DTYPES = {"long": "int64", "int": "int32", "short": "int16", "char": "int8", "byte": "uint8"}
_DTYPES |= {"float": "float32", "double": "float64", "half": "float16", "bool": "bool"}
_DTYPES |= {"bfloat16": "bfloat16", "complexfloat": "complex64", "complex": "complex64"}
_DTYPES |= {"integer": "int64", "integral": "int64", "floating": "float32", "boolean": "bool"}
_DTYPES |= {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp8": "float8_e4m3fn"}
_DTYPES |= {name: name for name in (*_DTYPES.values(), "float8_e4m3fn", "float8_e5m2")}
_WORD = r"[A-Za-z]\w*"
#: The size that is tried where a message gives only a name for one.
_ANY = 8
#: The numbers that words in a message stand for.
_WORDS = {"scalar": 0, "one": 1, "vector": 1, "two": 2, "matrix": 2, "three": 3, "matrices": 2}
#: Words which say that an optional tensor is needed after all.
_ABSENCE = {"none", "nonetype", "optional", "required", "provided", "has_value", "defined"}
#: Numbers taken from a message, and tensors retyped together. Both are tried in combinations.
_MAX_NUMBERS, _MAX_RETYPED = 6, 6
#: A larger number in a message is taken for a size, and not for a rank.
_MAX_RANK = 5


def wording(message: str, arguments: Arguments) -> str:
    """Returns `message` without what it repeats of the call, so that one check gives one text.

    That is every size and shape, and the dtypes and strings among `arguments`.
    """
    leaves = (value for _, _, value in probes.leaves(arguments))
    given = {v.dtype if type(v) is TensorMeta else v for v in leaves}

    def masked(word: re.Match[str]) -> str:
        return "#" if given & {word[0], _DTYPES.get(_plain(word[0]), word[0])} else word[0]

    text = re.sub(r"(?<!\w)[\[(][\d, -]*[\])]|(?<![\w(\[])-?\d+(?![\dD])", "#", message)
    return re.sub(_WORD, masked, text)


def _plain(word: str) -> str:
    """Returns a word in lower case, without the affixes of `kFloat` and `int8_t`."""
    return re.sub(r"^k(?=[A-Z])|_t$", "", word).lower()


def named_in(draft: Draft, message: str) -> set[int]:
    """Returns the positions of the arguments that `message` names.

    Case and underscores do not count.
    """
    words = set(re.findall(r"\w+", message))
    words |= {word.replace("_", "").lower() for word in words if len(word) > 1}
    plain = ((at, name, name.replace("_", "").lower()) for at, name in enumerate(draft.names))
    return {at for at, name, bare in plain if name in words or (len(bare) > 1 and bare in words)}


def hints(draft: Draft, message: str) -> Iterator[Arguments]:
    """Yields the call changed to the flags, dtypes, sizes and layouts that `message` mentions.

    Changes to the arguments that it names come first.
    """
    named = named_in(draft, message)
    lowered = [_plain(word) for word in re.findall(_WORD, message)]
    numbers = [int(n) for n in re.findall(r"(?<![\w.:])(\d{1,6})(?!\.?\d)", message)]
    numbers = [*dict.fromkeys((*numbers, *(_WORDS[w] for w in lowered if w in _WORDS)))][
        :_MAX_NUMBERS
    ]
    lists = re.findall(r"\[([\w *]+(?:,[\w *]+)*)\]|\((\d+(?:, ?\d+)*),?\)", message)
    # In `[batch, 64]`, a size that has only a name may be anything.
    items = ("".join(texts).replace(" ", "").split(",") for texts in lists)
    shapes = [tuple(int(n) if n.isdecimal() else _ANY for n in each) for each in items]
    dtypes = [*dict.fromkeys(_DTYPES[word] for word in lowered if word in _DTYPES)]
    others = set(range(len(draft.names))) - named
    yield from (
        draft.set(at, not draft.arguments[at]) for at in draft.of_type("bool") if at in named
    )
    for positions in filter(None, (named, others)):
        yield from _retyped(draft, positions, dtypes)
        if {"major", "transposed"} & {*lowered}:
            yield from _by_columns(draft, positions)
        yield from _resized(draft, positions, numbers, shapes, positions is named)
    yield from _retyped_together(draft, dtypes)
    if _ABSENCE & {*lowered}:
        absent = [at for at in draft.of_type("Tensor") if draft.arguments[at] is None]
        models = reversed(draft.tensors.values())
        yield from (draft.set(at, tensor) for tensor in models for at in absent)
    # A message may call an int by another name than the schema does.
    ints = [at for at in draft.of_type("int") if at in others]
    yield from (draft.set(at, number) for at in ints for number in numbers)


def _retyped_together(draft: Draft, dtypes: list[str]) -> Iterator[Arguments]:
    """Retypes several tensors at once. One check may cover them all, and then one is not enough."""
    present = [tensor.dtype for tensor in draft.tensors.values()]
    pairs = itertools.permutations(dtypes, 2) if dtypes[1:] else itertools.product(dtypes, present)
    for wanted, found in dict.fromkeys(pairs):
        wrong = [(at, t) for at, t in draft.tensors.items() if t.dtype == found][:_MAX_RETYPED]
        groups = (g for n in (len(wrong), 2, 3) for g in itertools.combinations(wrong, n))
        for group in groups:
            yield with_leaves(draft.arguments, {at: t._replace(dtype=wanted) for at, t in group})


def _retyped(draft: Draft, positions: set[int], dtypes: list[str]) -> Iterator[Arguments]:
    """Yields the call with each argument at `positions` in each of `dtypes`."""
    for dtype, position in itertools.product(dtypes, sorted(positions)):
        if position in draft.of_type("dtype"):
            yield draft.set(position, dtype)
        tensors = {at: t for at, t in draft.tensors.items() if at[0] == position}
        yield with_leaves(
            draft.arguments, {at: t._replace(dtype=dtype) for at, t in tensors.items()}
        )


def _by_columns(draft: Draft, positions: set[int]) -> Iterator[Arguments]:
    """Yields the call with each matrix at `positions` made column-major."""
    for at, tensor in draft.tensors.items():
        if at[0] in positions and tensor.ndim == 2:
            yield with_leaves(draft.arguments, {at: tensor._replace(strides=(1, tensor.shape[0]))})


def _resized(
    draft: Draft,
    positions: set[int],
    numbers: list[int],
    shapes: list[tuple[int, ...]],
    is_named: bool,
) -> Iterator[Arguments]:
    """Yields the call with a message's `shapes`, and its `numbers` as ranks, sizes and ints."""
    slots = {slot: n for slot, n in draft.slots.items() if slot.argument in positions}
    tensors = {at: tensor for at, tensor in draft.tensors.items() if at[0] in positions}
    for at, tensor in tensors.items():
        if is_named or tensor.shape in shapes or tensor.numel in numbers:
            yield from (with_leaves(draft.arguments, {at: reshaped(tensor, s)}) for s in shapes)
        for rank in (n for n in numbers if n <= _MAX_RANK and (is_named or tensor.ndim in numbers)):
            shape = (*[2] * rank, *tensor.shape)[tensor.ndim :]
            yield with_leaves(draft.arguments, {at: reshaped(tensor, shape)})
            # One check may cover several tensors of one shape.
            alike = (key for key, other in tensors.items() if other.shape == tensor.shape)
            changes = {key: reshaped(tensors[key], shape) for key in alike}
            yield with_leaves(draft.arguments, changes)
    for slot, value in slots.items():
        if value in numbers or (is_named and slot.dim < 0):
            rounded = (value + -value % n for n in numbers if n > 1)
            yield from (with_slots(draft.arguments, {slot: n}) for n in (*numbers, *rounded))
    # A size and a factor, as in packed or tiled data.
    pairs = [(a, b) for a, b in itertools.permutations(numbers, 2) if a > b > 1 and is_named]
    for slot in (slot for slot, value in slots.items() if value in numbers):
        yield from (
            with_slots(draft.arguments, {slot: n}) for a, b in pairs for n in (a // b, a * b)
        )
