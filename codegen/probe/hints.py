"""What a kernel's error message suggests trying next. It is never taken as a fact."""

import itertools
import re
from collections.abc import Iterator

from codegen.evidence.probes import Arguments, reshaped, with_leaves, with_slots
from codegen.probe.draft import Draft

#: Torch's names for dtypes in C++, in lower case.
_DTYPES = {"long": "int64", "int": "int32", "short": "int16", "char": "int8", "byte": "uint8"}
_DTYPES |= {"float": "float32", "double": "float64", "half": "float16", "bool": "bool"}
_DTYPES |= {"bfloat16": "bfloat16", "complexfloat": "complex64", "complex": "complex64"}
_DTYPES |= {"integer": "int64", "integral": "int64", "floating": "float32", "boolean": "bool"}
_DTYPES |= {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp8": "float8_e4m3fn"}
_DTYPES |= {name: name for name in (*_DTYPES.values(), "float8_e4m3fn", "float8_e5m2")}
_ANY = 8
_WORDS = {"scalar": 0, "one": 1, "vector": 1, "two": 2, "matrix": 2, "three": 3, "matrices": 2}


def wording(message: str) -> str:
    """The same for two messages of one check."""
    return re.sub(r"(?<!\w)[\[(][\d, -]*[\])]|(?<![\w(\[])-?\d+(?![\dD])", "#", message)


def named_in(draft: Draft, message: str) -> set[int]:
    """The arguments that the message names, in any case and with or without underscores."""
    words = set(re.findall(r"\w+", message))
    words |= {word.replace("_", "").lower() for word in words if len(word) > 1}
    plain = ((at, name, name.replace("_", "").lower()) for at, name in enumerate(draft.names))
    return {at for at, name, bare in plain if name in words or (len(bare) > 1 and bare in words)}


def hints(draft: Draft, message: str) -> Iterator[Arguments]:
    """The arguments that the message names come first."""
    words = re.findall(r"[A-Za-z]\w*", message)
    named = named_in(draft, message)
    lowered = [re.sub(r"^k(?=[A-Z])|_t$", "", word).lower() for word in words]
    numbers = [int(n) for n in re.findall(r"(?<![\w.:])(\d{1,6})(?!\.?\d)", message)]
    numbers = [*dict.fromkeys((*numbers, *(_WORDS[w] for w in lowered if w in _WORDS)))][:6]
    lists = re.findall(r"\[([\w *]+(?:,[\w *]+)*)\]|\((\d+(?:, ?\d+)*),?\)", message)
    # In `[batch, 64]`, a size that has only a name may be anything.
    items = ("".join(texts).replace(" ", "").split(",") for texts in lists)
    shapes = [tuple(int(n) if n.isdecimal() else _ANY for n in each) for each in items]
    dtypes = [*dict.fromkeys(_DTYPES[word] for word in lowered if word in _DTYPES)]
    others = set(range(len(draft.names))) - named
    for positions in filter(None, (named, others)):
        yield from _retyped(draft, positions, dtypes)
        if {"major", "transposed"} & {*lowered}:
            yield from _by_columns(draft, positions)
        yield from _resized(draft, positions, numbers, shapes, positions is named)
    yield from _retyped_together(draft, dtypes)
    # A message may call an int by another name than the schema does.
    ints = [at for at in draft.of_type("int") if at in others]
    yield from (draft.set(at, number) for at in ints for number in numbers)


def _retyped_together(draft: Draft, dtypes: list[str]) -> Iterator[Arguments]:
    """One complaint may stand for several tensors, so to mend one of them changes nothing."""
    for wanted, found in itertools.permutations(dtypes, 2):
        wrong = [(at, t) for at, t in draft.tensors.items() if t.dtype == found][:6]
        groups = (g for n in (len(wrong), 2, 3) for g in itertools.combinations(wrong, n))
        for group in groups:
            yield with_leaves(draft.arguments, {at: t._replace(dtype=wanted) for at, t in group})


def _retyped(draft: Draft, positions: set[int], dtypes: list[str]) -> Iterator[Arguments]:
    for dtype, position in itertools.product(dtypes, sorted(positions)):
        if position in draft.of_type("dtype"):
            yield draft.set(position, dtype)
        tensors = {at: t for at, t in draft.tensors.items() if at[0] == position}
        yield with_leaves(
            draft.arguments, {at: t._replace(dtype=dtype) for at, t in tensors.items()}
        )


def _by_columns(draft: Draft, positions: set[int]) -> Iterator[Arguments]:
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
    slots = {slot: n for slot, n in draft.slots.items() if slot.argument in positions}
    for at, tensor in (pair for pair in draft.tensors.items() if pair[0][0] in positions):
        if is_named or tensor.shape in shapes:
            yield from (with_leaves(draft.arguments, {at: reshaped(tensor, s)}) for s in shapes)
        for rank in (n for n in numbers if n <= 5 and (is_named or tensor.ndim in numbers)):
            shape = (*[2] * rank, *tensor.shape)[tensor.ndim :]
            yield with_leaves(draft.arguments, {at: reshaped(tensor, shape)})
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
