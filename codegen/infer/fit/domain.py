"""States where the evidence ends, one fact at a time.

A fact that every accepted probe has goes in `requires` if the kernel is known to demand it, and in
`domain` otherwise. What the kernel demands is left out unless the rule depends on it.
"""

import itertools
import math
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from codegen.infer.fit.redundancy import without_implied
from codegen.infer.grammar import terms
from codegen.infer.grammar.nodes import (
    Form,
    N,
    Node,
    T,
    between,
    call,
    constant,
    each,
    every,
    node_of,
)
from codegen.infer.grammar.table import UNDEFINED, Mask, Row, Table
from codegen.probe import tuning
from codegen.probe.explorer import NONSENSE
from codegen.probe.mutations import PROBED_DTYPES

_SIZES = ("shape", "ndim", "numel", "stride", "is_contiguous")
#: To answer a call that the kernel rejects does no harm, so long checks and late ones are left out.
_MAX_CHECK, _MAX_CHECKS = 110, 10
#: Distinct ranks or lengths from which a range is inferred. Fewer are only listed.
_VARIED = 3
#: Excluded dtypes that are listed one by one. More make a long condition.
_MAX_EXCLUDED = 2
#: An int that is always this large is an address, which differs in the next process.
_MIN_ADDRESS = 2**32


class Evidence(NamedTuple):
    """What the log shows of the calls that a kernel accepts and rejects."""

    accepted: Mask
    #: Rejected calls, each with the one argument in which it differs from an accepted one.
    rejected: Sequence[tuple[Row, Node]]
    messages: Collection[str]
    is_probed: bool


def state_domain(
    table: Table,
    evidence: Evidence,
    limits: Sequence[Node],
    read: Collection[Node],
    demands: Sequence[Sequence[Node]] | None,
    is_guessed: bool,
) -> tuple[list[Node], list[Node]]:
    """Returns (`requires`, `domain`) for a rule that uses the nodes `read`.

    The rule has no answer outside `limits`. If its sizes were read from the kernel, `demands` are
    the spellings of each check there. If a size `is_guessed` from the probes, a number in it may
    really be any size, rank or length that they could not change.
    """
    accepted, rejected = evidence.accepted, evidence.rejected
    live = np.all([accepted, *map(table.mask, limits)], axis=0)
    found = _Facts(table, live, evidence.is_probed)
    facts = list(dict.fromkeys(found.all()))
    true = {fact: table.function(fact) for fact in facts if table.mask(fact)[accepted].all()}
    blamed = set[Node]()
    for row, changed in rejected:
        broken = [f for f, holds in true.items() if changed in f.variables and holds(row) is False]
        # A wrong rank breaks the facts that tie arguments together as well.
        if broken and changed.ndim in broken[0].walk():
            is_higher = table.function(changed.ndim)(row) > max(table.ranks(changed))
            blamed.update(broken[:1] if is_higher or broken[0].has(">=") else ())
        elif len(broken) == 1 and table.arguments[changed].base != "bool":
            blamed.add(broken[0])
    wholes = (
        n for n in read if n.form is Form.LOOP or (n.parts and n.parts[0].form is Form.FUNCTION)
    )
    sized = {
        v for node in (*wholes, *(n for n in read if n.label in _SIZES)) for v in node.variables
    }

    def matters(fact: Node) -> bool:
        """Returns whether the rule may depend on `fact`.

        Without evidence it may. Ranks that were varied are evidence.
        """
        test = fact.parts[-1] if fact.label == "or" else fact
        name = test.variables[0]
        # A flag or an int may be valid only beside another change, and then decide anything.
        if (
            fact.label in ("is", "is not")
            or fact not in true
            or table.arguments[name].base != "Tensor"
        ):
            return True
        if is_guessed and _specialises(fact) and fact.has("shape", "len", "ndim"):
            return True
        if fact not in blamed:
            return name in sized or name.ndim not in test.walk() or len(table.ranks(name)) < _VARIED
        if test.has("dtype"):
            is_specialised = test.label == "==" and len(test.variables) == 1
            return is_specialised and name in read
        if len(test.variables) > 1:
            return any(side in read for side in test.parts)
        return name in sized

    facts = list(filter(matters, facts))
    if demands is not None:
        # The formulas hold at any size, however few of them the probes reached.
        # The exception is a size that was always 1, which ATen's ops treat apart.
        ones = [f for f in facts if _test_in(f).parts[1:] == (node_of(1),)]
        facts = [fact for fact in facts if fact in ones or not _is_about_sizes(table, fact)]
        # A kernel that takes any word may test a part of it, so only words that it ignores are free.
        ignored = [n for n in table.of_type("str") if n not in read and NONSENSE in found.seen(n)]
        facts = [fact for fact in facts if fact.variables[0] not in ignored]
        checks = found.among(demands)
        facts, blamed = list(dict.fromkeys((*facts, *checks))), blamed | {*checks}
    else:
        blamed -= {*_maybe_unreached(table, facts, evidence.messages)}
    # An optional, or the length of a list, may change only together with a rank.
    if coupled := [f for f in facts if f.label in ("is", "is not") or _test_in(f).has("len")]:
        blamed -= {*coupled, *(fact for fact in facts if _test_in(fact).has("ndim"))}
    # A fact about a size or an optional needs the facts that make it defined to come first.
    for at, fact in enumerate(facts):
        if fact not in blamed and fact.has("is not", "ndim", "len"):
            later = (f for f in facts[at + 1 :] if set(f.variables) & set(fact.variables))
            blamed -= {f for f in later if f.has(Form.ITEM) or fact.has("is", "is not")}
    stated = np.all([accepted, *map(table.mask, facts)], axis=0)

    def is_stated(limit: Node) -> bool:
        """Returns whether a limit on one rank, dtype or flag is already one of the facts."""
        is_plain = not limit.has(Form.ITEM, Form.FUNCTION, Form.LOGICAL, Form.ARITHMETIC, "shape")
        has_fact = any(f.variables == limit.variables for f in facts if f not in true)
        return is_plain and has_fact and bool(table.mask(limit)[stated].all())

    rest = [f for f in facts if f not in blamed] + [t for t in limits if not is_stated(t)]
    requires = without_implied([fact for fact in facts if fact in blamed])
    return requires, without_implied([*requires, *rest])[len(requires) :]


def _test_in(fact: Node) -> Node:
    """Returns `fact` without the `x is None or` in front of it, and the `all` around it."""
    test = fact.parts[-1] if fact.label == "or" else fact
    return _test_in(test.parts[1].parts[0]) if test.calls("all") else test


def _is_listing(fact: Node) -> bool:
    """Returns whether `fact` holds something to one constant, or to one of a few."""
    test = _test_in(fact)
    return test.label in ("==", "in") and not test.parts[1].variables


def _specialises(fact: Node) -> bool:
    """Returns whether `fact` lists the values of something, and not only those of a remainder."""
    return _is_listing(fact) and not fact.has("%")


def _is_about_sizes(table: Table, fact: Node) -> bool:
    """Returns whether `fact` specialises, aligns or ties sizes or ints. A sign does not count."""
    test = _test_in(fact)
    if test.label not in ("==", "in") or test.has("len", "ndim", "dtype"):
        return False
    return test.has("shape") or all(table.arguments[name].base == "int" for name in fact.variables)


def _maybe_unreached(
    table: Table, facts: Sequence[Node], messages: Collection[str]
) -> Iterator[Node]:
    """Yields the facts that the kernel may not really demand.

    Their other values may have been rejected only because nothing else changed with them.
    """
    sized = [fact for fact in facts if _is_about_sizes(table, fact)]
    listed = list(filter(_is_listing, facts))
    specialised = [fact for fact in sized if _specialises(fact)]
    for equality in specialised:
        numbers = {
            str(n.label) for n in _test_in(equality).parts[1].walk() if n.form is Form.LITERAL
        }
        # With two specialised sizes, the number in a message may be the other's.
        named = ({*re.findall(r"-?\d+", text)} for text in messages)
        is_named = any(numbers <= each and len(each - numbers) <= 1 for each in named)
        # An int such as a number of groups is tied to sizes more often than not.
        if specialised[1:] or not (is_named and equality.has("shape")):
            yield equality
    # A block that is itself specialised makes a size look aligned.
    yield from (fact for fact in sized if specialised and fact.has("%"))
    for fact in listed:
        words = [node.label for node in _test_in(fact).parts[1].walk() if node.form is Form.LITERAL]
        if words and all(isinstance(word, str) for word in words):
            if not any(all(word in message for word in words) for message in messages):
                yield fact


class _Facts:
    """Finds the facts that hold in every live row."""

    def __init__(self, table: Table, live: Mask, probed: bool) -> None:
        self.table, self.live, self.probed = table, live, probed
        self.rows = np.flatnonzero(live).tolist()
        self.sometimes = [name for name in table.optionals if not self.holds(~name.is_none)]
        self.tensors = [t for t in table.of_type("Tensor") if self.seen(t.ndim)]
        self.lists = table.of_type("Tensor[]", "Tensor?[]")

    def seen(self, node: Node) -> list[Any]:
        """Returns the distinct values of `node`, without None."""
        column = self.table.column(node)
        values = dict.fromkeys(column[row] for row in self.rows)
        return [value for value in values if value is not None and value is not UNDEFINED]

    def ints(self, node: Node) -> list[int]:
        """Returns the distinct values of an int `node`, in order."""
        return self.table.distinct(node, self.live)

    def holds(self, fact: Node) -> bool:
        """Returns whether `fact` is true in every live row."""
        return bool(self.table.mask(fact)[self.live].all())

    def guard(self, fact: Node) -> Node:
        """Returns `fact`, made true where an optional in it is None."""
        for name in reversed(fact.variables):
            fact = name.is_none | fact if name in self.sometimes else fact
        return fact

    def always(self, fact: Node) -> bool:
        """Returns whether `fact` is true wherever its optionals are given."""
        return self.holds(self.guard(fact))

    def among(self, demands: Sequence[Sequence[Node]]) -> list[Node]:
        """Returns, for each of the kernel's checks, a spelling that every accepted call meets."""
        short = ([self.guard(t) for t in each if t.width <= _MAX_CHECK] for each in demands)
        found = (next(filter(self.holds, spellings), None) for spellings in short)
        return list(dict.fromkeys(filter(None, found)))[:_MAX_CHECKS]

    def of_each(self, name: Node, fact: Node) -> Node:
        """Returns a fact about the tensor T as one about a tensor argument, or all in a list."""
        if name not in self.lists:
            return fact.replaced({T: name})
        return every(
            T.is_none | fact if name in self.table.of_type("Tensor?[]") else fact, {T: name}
        )

    def across(self, name: Node, trait: Node) -> list[Any]:
        """Returns the values of a trait of the tensor T, for a tensor argument or in a list."""
        if name not in self.lists:
            return self.seen(trait.replaced({T: name}))
        lists = self.seen(each(trait, {T: name}, ~T.is_none))
        return list(dict.fromkeys(item for items in lists for item in items))

    def all(self) -> Iterator[Node]:
        """Yields every fact. Each comes after those that make it defined."""
        tests = (test for name in self.table.optionals for test in (name.is_none, ~name.is_none))
        yield from filter(self.holds, tests)
        for group in (self.lengths, self.ranks, self.dtypes, self.values, self.sizes, self.layouts):
            yield from map(self.guard, group())

    def lengths(self) -> Iterator[Node]:
        """Yields for each list its range of lengths, or a tie to an earlier list."""
        arguments = self.table.arguments.items()
        lengths = [call("len", n) for n, type in arguments if str(type).rstrip("?").endswith("[]")]
        for at, length in enumerate(lengths):
            ties = filter(
                self.always, map(length.eq, lengths[:at] if self.ints(length)[1:] else ())
            )
            yield from [*ties][:1] or _range(length, self.ints(length), tuning.OPEN_LENGTH)

    def ranks(self) -> Iterator[Node]:
        """Yields each tensor's range of ranks."""
        for name in self.tensors + self.lists:
            facts = _range(T.ndim, sorted(self.across(name, T.ndim)), tuning.OPEN_RANK)
            yield from (self.of_each(name, fact) for fact in facts)

    def earlier(self, name: Node) -> list[Node]:
        """Returns the tensors that a fact may tie `name` to."""
        before = self.tensors[: self.tensors.index(name)] if name in self.tensors else []
        return [tensor for tensor in before if tensor not in self.sometimes]

    def dtypes(self) -> Iterator[Node]:
        """Yields for each tensor its dtypes, or a tie to an earlier tensor."""
        for name in self.tensors + self.lists:
            ties = filter(self.always, (name.dtype.eq(t.dtype) for t in self.earlier(name)))
            seen, tie = self.across(name, T.dtype), next(ties, None)
            if tie and len(seen) > 1:
                yield tie
            elif seen:
                yield from (self.of_each(name, fact) for fact in _dtype_facts(T.dtype, seen))

    def values(self) -> Iterator[Node]:
        """Yields the values, signs and alignments of the arguments that are not tensors."""
        table = self.table
        for name in table.of_type("bool"):
            if len(seen := self.seen(name)) == 1:
                yield name if seen[0] else ~name
        for kind, count in (("str", np.inf), ("dtype", len(PROBED_DTYPES)), ("memory_format", 4)):
            for name in table.of_type(kind):
                seen = [value for value in self.seen(name) if value != NONSENSE]
                if 0 < len(seen) < count:
                    yield _one_of(name, kind, seen)
        for name in table.of_type("int"):
            values = self.ints(name)
            is_few = len(values) <= (1 if name in table.dims() else tuning.FEW_VALUES)
            if values and (is_few or not self.probed):
                if min(map(abs, values)) < _MIN_ADDRESS:
                    yield _one_of(name, "int", values)
            elif values and min(values) >= 0:
                yield from (name > 0 if min(values) else name >= 0, *_alignment(name, values))
        for name, tensor in itertools.product(table.dims(), self.tensors[:1]):
            # A dim that took several values may still have been one dim in every call.
            dim, rank = call("wrap_dim", name, tensor.ndim), tensor.ndim
            may_differ = max(self.ints(rank)) > 1 and len(self.ints(name)) > 1
            ends = (dim.eq(0), dim.eq(rank - 1)) if may_differ else ()
            yield from itertools.islice(filter(self.always, ends), 1)
        for name in table.of_type("int[]"):
            if not self.probed and self.seen(name):
                yield _one_of(name, "int", self.seen(name))
            elif len(self.seen(name)) == 1:
                yield _one_of(name, "int", self.seen(name))
            elif any(self.seen(name)):
                wholes = (call(how, name) for how in ("sum", "prod", "max"))
                yield from self.unvaried([*wholes, *terms.items(table, name)])
                signs = (every(test, {N: name}) for test in (N > 0, N >= 0))
                yield from itertools.islice(filter(self.always, signs), 1)

        yield from (
            name.eq(seen[0])
            for name in table.of_type("float")
            if len(seen := self.seen(name)) == 1 and math.isfinite(seen[0])
        )

    def unvaried(self, nodes: Iterable[Node]) -> list[Node]:
        """Returns `node == value` for the first of `nodes` that always has one value.

        A constant in a rule may really be that node.
        """
        specialised = (node.eq(values[0]) for node in nodes if len(values := self.ints(node)) == 1)
        return list(itertools.islice(filter(self.always, specialised), 1))

    def sizes(self) -> Iterator[Node]:
        """Yields the tied, fixed and aligned sizes, and the tensors that are never empty."""
        distinct = [name for name in self.table.of_type("int") if name not in self.sometimes]
        for tensor in self.tensors:
            wholes = (tensor.shape.eq(other.shape) for other in self.earlier(tensor))
            if (tie := next(filter(self.always, wholes), None)) and self.ints(tensor.ndim) != [0]:
                yield tie
                continue
            for size in terms.sizes(self.table, tensor):
                values = self.ints(size)
                if not values or not self.always(size >= 0):
                    continue
                if values[1:] and (tie := next(filter(self.always, map(size.eq, distinct)), None)):
                    # At one rank, a size from the back is one from the front.
                    is_itself = tie.variables == (tensor,) and size.parts[1].label < 0
                    if not is_itself or len(self.ints(tensor.ndim)) > 1:
                        yield tie
                    continue
                if tensor not in self.sometimes:
                    distinct.append(size)
                is_fixed = len(values) <= tuning.FEW_SIZES or not self.probed
                yield from [_one_of(size, "int", values)] if is_fixed else _alignment(size, values)
        for name in self.table.of_type("Tensor[]"):
            yield from self.unvaried(call("sum", each(T.shape[d], {T: name})) for d in (0, -1))
            for size in (T.shape[0], T.shape[-1]):
                if len(values := self.across(name, size)) == 1:
                    yield from filter(self.always, [self.of_each(name, size.eq(values[0]))])
        for name in self.tensors + self.lists if self.probed else ():
            fact = self.of_each(name, T.numel > 0)
            if self.always(fact) and self.across(name, T.ndim) != [0]:
                yield fact

    def layouts(self) -> Iterator[Node]:
        """Yields for each tensor the strictest layout that it always has."""
        for name in self.tensors + self.lists:
            rank = max(self.across(name, T.ndim), default=1)
            strictest_first = (
                T.method("is_contiguous"),
                call("is_row_major", T),
                call("is_dense", T),
            )
            tests = strictest_first[: 3 if rank > 1 else rank]
            facts = filter(self.always, (self.of_each(name, test) for test in tests))
            yield from itertools.islice(facts, 1)


def _alignment(size: Node, values: Sequence[int]) -> list[Node]:
    """Returns `size % n == 0`, if all of `values` are multiples of some `n` above 1."""
    step = int(np.gcd.reduce(values))
    return [(size % step).eq(0)] if step > 1 else []


def _dtype_facts(dtype: Node, seen: Sequence[object]) -> list[Node]:
    """Returns facts that limit `dtype` to `seen`: by what is left out, where that is shorter."""
    missing = [name for name in PROBED_DTYPES if name not in seen]
    facts = [dtype.ne(constant("dtype", name)) for name in missing]
    if missing[-2:] == ["complex64", "complex128"]:
        facts, missing = [~dtype.attribute("is_complex"), *facts[:-2]], missing[:-2]
    return facts if len(missing) <= _MAX_EXCLUDED else [_one_of(dtype, "dtype", seen)]


def _one_of(node: Node, kind: str, values: Sequence[object]) -> Node:
    if kind == "dtype":
        values = sorted(values, key=(*PROBED_DTYPES, *values).index)
    options = tuple(constant(kind, value) for value in values)
    return node.among(options) if options[1:] else node.eq(options[0])


def _range(node: Node, values: Sequence[int], open_from: int) -> list[Node]:
    """Returns facts that limit `node` to `values`.

    Enough values that reach `open_from` are taken to go on without end.
    """
    if len(values) >= _VARIED and values[-1] >= open_from:
        return [node >= values[0]] if values[0] else []
    if len(values) >= _VARIED and values[-1] - values[0] + 1 == len(values):
        return [between(values[0], node, values[-1]) if values[0] else node <= values[-1]]
    return [_one_of(node, "int", values)] if values else []
