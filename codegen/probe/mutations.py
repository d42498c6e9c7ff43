"""Ways to turn an accepted call into another. A new kind of probe is one entry in MUTATIONS."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from codegen.evidence import probes
from codegen.evidence.probes import Arguments, Opaque, reshaped, with_leaves, with_slots
from codegen.probe.draft import Draft, Inapplicable
from codegen.spec.dtypes import MEMORY_FORMATS
from codegen.spec.metadata import TensorMeta, dense_strides
from codegen.spec.types import Type

MAX_RANK = 6
FLOATS = ("float32", "float64", "float16", "bfloat16")
PROBED_DTYPES = (
    *FLOATS,
    *("int64", "int32", "int16", "int8", "uint8", "bool", "complex64", "complex128"),
)
_REALS = (0.0, 0.1, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 2.5, 3.0, -1.0, math.inf)
#: The range of a medium size: past the small ones, and across the usual block sizes.
_MEDIUM_LOW, _MEDIUM_HIGH = 10, 300
#: How often equal sizes or all lists change together, and how often optionals of one type do. A
#: kernel may or may not tie them, so both are tried.
_TOGETHER_CHANCE, _ALL_OPTIONALS_CHANCE = 0.6, 0.25
#: How often related slots are shifted, which keeps a difference, instead of scaled.
_SHIFT_CHANCE = 0.25
#: How often a shape follows another as a whole, and how often one is borrowed unchanged. The rest
#: try ties between single sizes.
_WHOLE_SHAPE_CHANCE, _SAME_SHAPE_CHANCE = 0.6, 0.3
#: How often a list follows a new rank, and a rank or a size follows a new length. They may have
#: been equal by accident.
_LIST_FOLLOWS_CHANCE, _RANK_FOLLOWS_CHANCE, _SIZE_FOLLOWS_CHANCE = 0.4, 0.3, 0.7
#: How often an int is reset when tensors become scalars. It may be a dim, or something else.
_RESET_DIM_CHANCE = 0.6
#: How often a list grows instead of shrinking, and the cap that stops it growing for ever.
_GROW_LIST_CHANCE, _MAX_LENGTH = 0.55, 8
#: How often a `Scalar` is an int, which can decide a result's dtype.
_INT_SCALAR_CHANCE = 0.4
#: How often any other layout gets gaps, so that gaps and a permuted order are seen together.
_EXTRA_GAPS_CHANCE = 0.1
#: How many slots move together, and by what, each drawn evenly. Small steps keep a probe cheap.
_RELATED_SLOTS, _SCALES, _SHIFTS = (2, 2, 3), (1, 2, 2, 3, 5), (-1, 1, 2, 3, 8)


def _one_size(draft: Draft) -> Arguments:
    """Changes one size of one tensor."""
    slot = draft.pick(draft.sizes)
    return _retied(draft, with_slots(draft.arguments, {slot: draft.new_size(slot)}))


def _tied_sizes(draft: Draft) -> Arguments:
    """Changes a size together with slots that equal it."""
    slot = draft.pick(draft.sizes)
    return with_slots(draft.arguments, dict.fromkeys(draft.tied(slot), draft.new_size(slot)))


def _every_size(draft: Draft) -> Arguments:
    """Redraws every size, keeping ties, to tell apart rules that agree on the observed ones."""
    values = sorted({draft.slots[slot] for slot in draft.sizes if draft.slots[slot] > 1})
    new = dict(zip(values, draft.rng.sample(range(2, 9 + len(values)), len(values))))
    chosen = draft.slots if draft.rng.random() < 0.5 else draft.sizes
    return with_slots(
        draft.arguments, {s: new[draft.slots[s]] for s in chosen if draft.slots[s] in new}
    )


def _medium_size(draft: Draft) -> Arguments:
    """Sets a group of equal slots to a value between the small sizes and the large ones."""
    slot = draft.pick(list(draft.slots))
    size = draft.rng.randint(_MEDIUM_LOW, _MEDIUM_HIGH)
    size += -size % max(draft.steps.get(slot, 1), 1) * draft.rng.randrange(2)
    return with_slots(draft.arguments, dict.fromkeys(draft.tied(slot), size))


def _degenerate(size: int) -> Callable[[Draft], Arguments]:
    """Returns a mutation that sets a size, or a group of equal ones, to `size`."""

    def mutate(draft: Draft) -> Arguments:
        slot = draft.pick(draft.sizes)
        chosen = draft.tied(slot) if draft.rng.random() < _TOGETHER_CHANCE else [slot]
        return _retied(draft, with_slots(draft.arguments, dict.fromkeys(chosen, size)))

    return mutate


def _related(draft: Draft) -> Arguments:
    """Scales or shifts a few slots together, which keeps `a == b * c` and `a == b + c`."""
    rng = draft.rng
    picked = rng.sample(list(draft.slots), min(len(draft.slots), rng.choice(_RELATED_SLOTS)))
    chosen = {s: draft.slots[s] for slot in picked for s in draft.tied(slot)}
    common = math.gcd(*chosen.values())
    by, over = rng.choice(_SCALES), rng.choice([d for d in range(1, 9) if common % d == 0])
    shift = rng.choice(_SHIFTS)
    if rng.random() < _SHIFT_CHANCE:
        return with_slots(draft.arguments, {s: value + shift for s, value in chosen.items()})
    return with_slots(draft.arguments, {s: value // over * by for s, value in chosen.items()})


def _family(draft: Draft) -> Arguments:
    """Scales a family of sizes that must keep their ratios."""
    family = draft.pick(draft.families)
    return draft.sized(family, draft.steps[family[0]] * draft.rng.randint(1, 9))


def _views(shape: tuple[int, ...]) -> dict[tuple[str, int], Any]:
    """Returns the sizes and parts of `shape` that another argument may be tied to, by role."""
    found: dict[tuple[str, int], Any] = {}
    for k, size in enumerate(shape):
        back = k - len(shape)
        found |= {("at", k): size, ("at", back): size, ("after", k): size + 1}
        found |= {("from", back): shape[k:], ("from", k): shape[k:]}
    for k in range(1, 3):
        found |= {("inner", k): math.prod(shape[k:]), ("outer", k): math.prod(shape[:-k])}
        found |= {("to", -k): shape[:-k], ("without", k): (*shape[:k], *shape[k + 1 :])}
    return found | {("numel", 0): math.prod(shape)}


def _retied(draft: Draft, changed: Arguments) -> Arguments:
    """Half the time, lets the other arguments follow the tensor that changed."""
    after = probes.tensors(changed)
    moved = [at for at, old in draft.tensors.items() if after[at].shape != old.shape]
    if not moved or draft.rng.random() < 0.5:
        return changed
    old, new = _views(draft.tensors[moved[0]].shape), _views(after[moved[0]].shape)

    def follow(value: Any) -> Any:
        options = [new[key] for key, was in old.items() if was == value and key in new]
        return draft.rng.choice(options) if options and value not in (0, 1, ()) else value

    updates: dict[tuple[int, int], Any] = {}
    for at, tensor in draft.tensors.items():
        if at not in moved:
            whole = (
                follow(tensor.shape) if draft.rng.random() < _WHOLE_SHAPE_CHANCE else tensor.shape
            )
            shape = whole if whole != tensor.shape else tuple(map(follow, tensor.shape))
            updates[at] = reshaped(tensor, shape)
    for position in draft.of_type("int", "int[]"):
        if changed[position] == draft.arguments[position]:
            updates[position, -1] = follow(changed[position])
    return with_leaves(changed, updates)


def _rank(draft: Draft) -> Arguments:
    """Adds or drops a dim in some tensors, and adjusts the ints and lists that name dims."""
    rng, chosen = draft.rng, draft.some_tensors()
    n, k = rng.choice((1, 2, 2, 3, 4)), rng.randint(1, 3)
    dropped = rng.choice([draft.slots[slot] for slot in draft.sizes] or [1])
    edits: Sequence[Callable[[tuple[int, ...]], tuple[int, ...]]] = (
        lambda s: (n, *s),
        lambda s: (n, *s),
        lambda s: (*s, n),
        lambda s: (*s[:k], n, *s[k:]),
        lambda s: s[1:],
        lambda s: s[1:],
        lambda s: s[:-1],
        lambda s: (*s[:k], *s[k + 1 :]),
        lambda s: tuple(size for size in s if size != dropped),
    )
    edit = rng.choice(edits)
    shapes = {at: edit(draft.tensors[at].shape)[:MAX_RANK] for at in chosen}
    changes: dict[tuple[int, int], Any] = {
        at: reshaped(draft.tensors[at], s) for at, s in shapes.items()
    }
    rank = max(map(len, shapes.values()))
    for position in draft.of_type("int", "int[]"):
        value = draft.arguments[position]
        if type(value) is int and not -rank <= value < rank and -draft.rank <= value < draft.rank:
            changes[position, -1] = rng.choice((value, 0, -1))
        elif probes.is_list(value) and rng.random() < _LIST_FOLLOWS_CHANCE:
            fresh = tuple(rng.sample(range(rank), rank))
            is_order = (
                len(value) == draft.rank and len({d % draft.rank for d in value}) == draft.rank
            )
            changes[position, -1] = fresh if is_order else edit(value)
    return _retied(draft, with_leaves(draft.arguments, changes))


def _scalars(draft: Draft) -> Arguments:
    """Makes tensors scalars or tiny vectors, and sets dims to the few that are valid for those."""
    rng = draft.rng
    shapes = rng.choice((((),), ((),), ((), (1,)), ((), (1,)), ((1,),), ((3,),), ((0,),)))
    chosen = draft.tensors if len(shapes) > 1 else draft.some_tensors()
    changes: dict[tuple[int, int], Any] = {
        at: reshaped(draft.tensors[at], rng.choice(shapes)) for at in chosen
    }
    for name, options in (("int", (0, 0, -1, 1)), ("int[]", ((), (0,), (-1,)))):
        changes |= {
            (i, -1): rng.choice(options)
            for i in draft.of_type(name)
            if rng.random() < _RESET_DIM_CHANCE
        }
    return with_leaves(draft.arguments, changes)


def _borrowed_shape(draft: Draft) -> tuple[int, ...]:
    """Returns a random shape that one of the other arguments suggests."""
    lists = [draft.arguments[i] for i in draft.of_type("int[]") if draft.arguments[i]]
    shapes = [t.shape for t in draft.tensors.values()] + [s for s in lists if min(s) >= 0]
    shape = draft.rng.choice(shapes or [(3,)])
    view = (
        shape
        if draft.rng.random() < _SAME_SHAPE_CHANCE
        else draft.rng.choice(list(_views(shape).values()))
    )
    return view if isinstance(view, tuple) else (view,)


def _other_shape(draft: Draft) -> Arguments:
    """Gives some tensors a shape that another argument suggests."""
    shape = _borrowed_shape(draft)
    return with_leaves(
        draft.arguments, {at: reshaped(draft.tensors[at], shape) for at in draft.some_tensors()}
    )


def _any_int(draft: Draft, near: int = 2) -> int:
    """Returns a random dim, small number, size or power of two, or an int close to `near`."""
    rng = draft.rng
    size = draft.slots[rng.choice(draft.sizes)] if draft.sizes else 3
    dim = rng.randint(-draft.rank - 1, draft.rank)
    return rng.choice(
        (dim, dim, dim, rng.randint(0, 3), rng.randint(1, 9), rng.randint(1, 9), size)
        + (near + 1, near - 1, 2 * near, near // 2, 2 ** rng.randint(1, 6))
    )


def _ints(draft: Draft) -> Arguments:
    """Changes one or two ints."""
    candidates = [slot for slot in draft.slots if slot.dim < 0]
    if not candidates:
        raise Inapplicable
    chosen = draft.rng.sample(candidates, draft.rng.choice((1, 1, min(2, len(candidates)))))
    return with_slots(draft.arguments, {s: _any_int(draft, draft.slots[s]) for s in chosen})


def _any_list(draft: Draft, old: tuple[int, ...]) -> tuple[int, ...]:
    """Returns a random list of ints: dims, small numbers, a shape, or an edit of `old`."""
    rng, rank = draft.rng, draft.rank
    dims = [d - rank * rng.randrange(2) for d in rng.sample(range(rank), rank)]
    small = tuple(rng.randint(1, 4) for _ in range(rng.randint(1, max(rank, 3))))
    return rng.choice(
        (
            *(tuple(dims), tuple(dims[: rng.randint(1, max(rank, 1))]), (), small),
            *(old[:1], old[1:], (*old, rng.randint(1, 4)), old * rng.randint(2, 3)),
            *(small[:1] * len(old), _borrowed_shape(draft), (*old, *old[-2:]), old[:-2]),
        )
    )[:_MAX_LENGTH]


def _resummed(draft: Draft, changed: Arguments) -> Arguments:
    """Returns `changed`. Half the time, a size that was a multiple of a list's sum stays one."""
    sizes = probes.slots(changed)
    for position in draft.of_type("int[]") if draft.rng.random() < 0.5 else ():
        old, new = (sum(arguments[position] or ()) for arguments in (draft.arguments, changed))
        tied = [s for s in draft.sizes if old > 1 and s in sizes and sizes[s] % old == 0]
        if tied and new != old:
            slot = draft.rng.choice(tied)
            return with_slots(changed, {slot: sizes[slot] // old * new})
    return changed


def _int_list(draft: Draft) -> Arguments:
    """Replaces one list of ints."""
    position = draft.pick(draft.of_type("int[]"))
    return _resummed(draft, draft.set(position, _any_list(draft, draft.arguments[position] or ())))


def _list_length(draft: Draft) -> Arguments:
    """Grows or shrinks lists by one item, and at times the sizes and ranks that count them."""
    rng = draft.rng
    lists = [
        i for i, v in enumerate(draft.arguments) if probes.is_list(v) and i not in draft.frozen
    ]
    first = draft.pick(lists)
    length, grow = len(draft.arguments[first]), rng.random() < _GROW_LIST_CHANCE
    changed = draft.arguments
    if rng.random() < 0.5:
        counting = [s for s in draft.sizes if draft.slots[s] == length and s.item < 0]
        chosen = [s for s in counting if rng.random() < _SIZE_FOLLOWS_CHANCE]
        changed = with_slots(changed, dict.fromkeys(chosen, length + (1 if grow else -1)))
    if rng.random() < _RANK_FOLLOWS_CHANCE:
        owners = {
            at: t for at, t in probes.tensors(changed).items() if t.ndim == length and at[1] < 0
        }
        shapes = {at: (*t.shape, 3) if grow else t.shape[:-1] for at, t in owners.items()}
        changed = with_leaves(changed, {at: reshaped(owners[at], s) for at, s in shapes.items()})
    chosen_lists = lists if rng.random() < _TOGETHER_CHANCE else [first]
    edits = {
        (i, -1): (*changed[i], *changed[i][-1:])[:_MAX_LENGTH] if grow else changed[i][:-1]
        for i in chosen_lists
    }
    return _resummed(draft, with_leaves(changed, edits))


def any_value(draft: Draft, type: Type, old: Any) -> Any:
    """Returns a random value of `type`, to replace `old`. It is not None for an optional."""
    rng = draft.rng
    like = rng.choice(list(draft.tensors.values()) or [TensorMeta((), (), "float32")])
    match type.kind:
        case "optional":
            return any_value(draft, type.inner, old)
        case "list" if type.base == "int":
            return _any_list(draft, old or ()) if type.inner.kind == "int" else old
        case "list":
            count = len(old) if old else rng.randint(1, 3)
            return tuple(any_value(draft, type.inner, None) for _ in range(count))
        case "Tensor":
            dtype = rng.choice((like.dtype, like.dtype, like.dtype, "float32", "int64"))
            return reshaped(like._replace(dtype=dtype), _borrowed_shape(draft))
        case "bool":
            return rng.random() < 0.5 if old is None else not old
        case "int":
            return _any_int(draft)
        case "float":
            return (
                rng.randint(0, 3)
                if type.symbolic and rng.random() < _INT_SCALAR_CHANCE
                else rng.choice(_REALS)
            )
        case "str":
            return rng.choice(draft.words or [""])
        case "dtype":
            return rng.choice(PROBED_DTYPES)
        case "memory_format":
            return rng.choice(list(MEMORY_FORMATS))
        case "device":
            return rng.choice((like.device, "meta"))
    return Opaque("default")


def _value_of(*names: str) -> Callable[[Draft], Arguments]:
    """Returns a mutation that redraws one argument of these types."""

    def mutate(draft: Draft) -> Arguments:
        position = draft.pick(draft.of_type(*names))
        return draft.set(
            position, any_value(draft, draft.types[position], draft.arguments[position])
        )

    return mutate


def _optional(draft: Draft) -> Arguments:
    """Gives an absent optional a value, or makes a given one None."""
    types = enumerate(draft.types)
    optionals = [i for i, type in types if type.kind == "optional" and i not in draft.frozen]
    items = [
        (a, i) for a, i, _ in probes.leaves(draft.arguments) if str(draft.types[a]) == "Tensor?[]"
    ]
    if items and (not optionals or draft.rng.random() < 0.5):
        return with_leaves(draft.arguments, {draft.rng.choice(items): None})
    first = draft.pick(optionals)
    absent = draft.arguments[first] is None
    value = any_value(draft, draft.types[first], None) if absent else None
    alike = [i for i in optionals if draft.types[i] == draft.types[first]]
    chosen = alike if draft.rng.random() < _ALL_OPTIONALS_CHANCE else [first]
    return with_leaves(draft.arguments, {(position, -1): value for position in chosen})


def _dtypes(choices: Sequence[str], together: bool) -> Callable[[Draft], Arguments]:
    """Returns a mutation that retypes one tensor, or if `together` all that share its dtype."""

    def mutate(draft: Draft) -> Arguments:
        first, new = draft.pick(list(draft.tensors)), draft.rng.choice(choices)
        old = draft.tensors[first].dtype
        if choices is FLOATS and old not in FLOATS:
            return draft.arguments
        chosen = [at for at, t in draft.tensors.items() if t.dtype == old] if together else [first]
        changes: dict[tuple[int, int], Any] = {
            at: draft.tensors[at]._replace(dtype=new) for at in chosen
        }
        changes |= {
            (i, -1): new for i in draft.of_type("dtype") if together and draft.arguments[i] == old
        }
        return with_leaves(draft.arguments, changes)

    return mutate


def _layout(draft: Draft) -> Arguments:
    """Gives some tensors other strides: permuted, with gaps, or expanded."""
    rng, kind = draft.rng, draft.rng.randrange(7)
    shuffled = rng.sample(range(MAX_RANK), MAX_RANK)

    def laid_out(tensor: TensorMeta) -> TensorMeta:
        dims = list(range(tensor.ndim))
        orders = (
            [d for d in shuffled if d < tensor.ndim],
            [*dims[:-2], *dims[:-3:-1]],
            [*dims[:1], *dims[2:], *dims[1:2]],
            dims[::-1],
        )
        # Kinds 0 to 3 are those orders, 4 and 5 have gaps, and 6 expands one dim.
        strides = dense_strides(tensor.shape, orders[kind] if kind < 4 else None)
        if kind in (4, 5) or rng.random() < _EXTRA_GAPS_CHANCE:
            strides = tuple(2 * stride for stride in strides)
        elif kind == 6 and dims:
            expanded = rng.choice(dims)
            strides = tuple(0 if d == expanded else stride for d, stride in enumerate(strides))
        return tensor._replace(strides=strides)

    return with_leaves(
        draft.arguments, {at: laid_out(draft.tensors[at]) for at in draft.some_tensors()}
    )


#: Each mutation with its weight in the draw. It raises Inapplicable if the call has nothing of
#: its kind.
MUTATIONS: Mapping[Callable[[Draft], Arguments], float] = {
    _one_size: 3,
    _tied_sizes: 3,
    _every_size: 1.5,
    _medium_size: 0.7,
    _related: 2,
    _family: 2,
    _degenerate(1): 1,
    _degenerate(0): 1.5,
    _rank: 4,
    _scalars: 1.5,
    _other_shape: 1,
    _ints: 4,
    _int_list: 2.5,
    _list_length: 1.5,
    _value_of("bool", "bool[]"): 2,
    _value_of("str", "dtype", "memory_format", "device"): 2,
    _value_of("float", "float[]"): 1,
    _optional: 2.5,
    _dtypes(FLOATS, together=True): 0.5,
    _dtypes(PROBED_DTYPES, together=True): 1.5,
    _dtypes(PROBED_DTYPES, together=False): 1.5,
    _layout: 3,
}
