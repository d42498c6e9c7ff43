"""Explains one size of a result: picks the terms that it depends on, then looks for a formula."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from codegen.infer.fit.arithmetic import find_formula
from codegen.infer.fit.decisions import Answer, Decider
from codegen.infer.fit.pieces import pieces
from codegen.infer.grammar import terms
from codegen.infer.grammar.conditions import conditions
from codegen.infer.grammar.formula import Formula, combine, compute
from codegen.infer.grammar.nodes import Form, Node, call, choose, make, node_of
from codegen.infer.grammar.table import MISSING, Ints, Table
from codegen.probe.tuning import MAX_CHAINED, MAX_FAILURES, MAX_PIECEWISE, MAX_TERMS

#: Fewer rows could be explained in pieces by chance.
_MIN_ROWS = 60
_STEPS = ("round_up", "ceil_div", "min", "max")
#: Terms past which sizes times floats are not searched, and past which the costliest searches of
#: `find_formula` are left out.
_MAX_SCALED, _MAX_FULL_SEARCH = 40, 5
#: Caps on what a window count, and a product of two, is built from. All orders of them are tried.
_WINDOW_ARGUMENTS, _WINDOW_OPTIONS, _WINDOW_VARIABLES, _MAX_WINDOWS = 5, 6, 7, 40
#: A window count has up to five parts, and would fit fewer rows than this by chance.
_MIN_WINDOW_ROWS = 20
#: About this many rows rule out a window count before it is computed on all.
_SCREEN = 12
#: Values that a rank or a length must take to be a factor. Any two values lie on a line.
_MIN_COUNTS = 3
#: Large primes: one that divides no real size, and the base of a row's hash.
_NO_COUNT, _HASH_BASE = 1_000_003, 1_000_000_007


class Integers:
    """Finds a formula for each size of a result, and remembers its searches."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._basic, self._composite = list(terms.basic(table)), list(terms.composite(table))
        self._answers: dict[bytes, Node | None] = {}
        #: Sizes that were found before. One result's size is often made from another's.
        self._learned: list[Node] = []
        self._found: list[Node] = []
        self._read, self._failed_pieces = sorted(table.read_sizes, key=lambda node: node.width), 0
        #: The formulas and numbers that only the probes suggest, and the gaps around their bounds.
        self.guessed: set[Node] = set()
        self.gaps: dict[Node, list[range]] = {}

    def find(self, rows: Ints, target: Ints, deep: bool) -> Node | None:
        """Returns a node that equals `target` on `rows`, or None.

        It tries the sizes that were read, constants and single terms. If `deep`, it then searches
        for a formula.
        """
        for node in self._read:
            if np.array_equal(self._table.ints(node)[rows], target):
                return node
        if target.min() == target.max():
            return self._constant(rows, int(target[0]))
        for node in (*self._basic, *self._composite):
            if np.array_equal(self._table.ints(node)[rows], target):
                return node
        if not deep:
            return None
        key = rows.tobytes() + target.tobytes()
        if key not in self._answers:
            # Failures are the slow searches, and an op that has had many will have more.
            is_hopeless = sum(answer is None for answer in self._answers.values()) >= MAX_FAILURES
            formula = None if is_hopeless else self._search(rows, target)
            formula = formula if formula and self._is_genuine(formula.node, rows) else None
            found = formula.node if formula else self._in_pieces(rows, target)
            self._answers[key] = found
            self.guessed.update(filter(None, [found]))
            if formula and len(formula.node.variables) > 1:
                self._found.append(formula.node)
        return self._answers[key]

    def _constant(self, rows: Ints, value: int) -> Node | None:
        """Returns `value` as a node, or the size that equals it in `rows`.

        Returns None if it may be a multiple of a size that only happens not to vary there.
        """
        table = self._table
        sizes = (size for tensor in table.tensors() for size in terms.sizes(table, tensor))
        columns = ((size, table.ints(size)) for size in sizes if value > 1)
        still = {
            size: int(column[rows[0]])
            for size, column in columns
            if np.ptp(column[rows]) == 0 and len(np.unique(column[column > MISSING])) > 2
        }
        if any(n > 1 and value % n == 0 for n in still.values()):
            return next((size for size, n in still.items() if n == value), None)
        self.guessed.add(node := node_of(value))
        return node

    def _in_pieces(self, rows: Ints, target: Ints) -> Node | None:
        """Returns a conditional that chooses between chains of blocks and caps, or None."""
        table, every = self._table, self._defined(self._basic, rows)
        flags = [table.ints(test)[rows] for _, test in conditions(table, ("flag",))]
        settings = [Formula(node_of(0), _keys(flags))] if flags else []
        if self._failed_pieces >= MAX_PIECEWISE or len(rows) < _MIN_ROWS:
            return None
        if not _determines([*every, *settings], target):
            return None
        needed = _needed(every, settings, target)
        self._failed_pieces += 1
        formulas = pieces(needed, target) if 0 < len(needed) <= MAX_CHAINED else []
        answers, where = [], np.zeros(len(table.rows), dtype=bool)
        where[rows] = True
        for formula in formulas:
            answers.append(Answer(formula.node, holds := where.copy()))
            holds[rows] = formula.values == target
        decider = Decider(table, ("flag", "bound"), np.zeros_like(where))
        decision = decider.decide(answers, where, may_exclude=False) if answers else None
        if decision is None:
            return None
        *cases, (_, node) = decision.cases
        for when, value in reversed(cases):
            assert when is not None
            node = _either(value, when, node)
        self._failed_pieces -= 1
        self.gaps[node] = decision.gaps
        return node

    def _is_genuine(self, formula: Node, rows: Ints) -> bool:
        """Returns whether `formula` does real arithmetic on `rows`, and does not hide a case.

        A product in which some factor is always 0 or 1 hides a case or a broadcast. So does a
        quotient that is only 0, 1 or its dividend.
        """
        for product in (node for node in formula.walk() if node.label == "*"):
            factors = [self._table.ints(side)[rows] for side in product.parts]
            if np.isin(factors, (0, 1)).any(axis=0).all():
                return False
        counts = (n for n in formula.walk() if n.calls("len") or n.label == "ndim")
        if formula.has("*") and any(
            len(np.unique(self._table.ints(n)[rows])) < _MIN_COUNTS for n in counts
        ):
            return False
        quotients = (
            n for n in formula.walk() if n.label == "//" or n.calls("ceil_div", "round_up")
        )
        sides = ([self._table.ints(side)[rows] for side in n.parts[-2:]] for n in quotients)
        return all(MISSING in (a[0], b[0]) or ((a > b) & (b > 1)).any() for a, b in sides)

    def settle(self, shapes: Iterable[Node]) -> None:
        """Lets later results build on the formulas in `shapes`. A case may not build on another."""
        kept = {node for shape in shapes for node in shape.walk()}
        self._learned += [node for node in self._found if node in kept]
        self._found = []

    def _defined(self, nodes: Iterable[Node], rows: Ints) -> list[Formula]:
        """Returns the `nodes` that are defined and vary on `rows`, without duplicate columns."""
        distinct: dict[bytes, Formula] = {}
        for node in nodes:
            values = self._table.ints(node)[rows]
            if MISSING < values.min() < values.max():
                distinct.setdefault(values.tobytes(), Formula(node, values))
        return list(distinct.values())

    def _search(self, rows: Ints, target: Ints) -> Formula | None:
        """Returns a formula for `target` over the terms that it depends on, or None."""
        every = self._defined([*self._basic, *self._composite], rows)
        if not every:
            return None
        _, unlike = np.unique(_keys([target, *(v.values for v in every)]), return_index=True)
        if not _determines(every, target):
            scaled = self._defined(terms.scaled(self._table), rows)
            found = find_formula(scaled, target, depth=2) if 0 < len(scaled) < _MAX_SCALED else None
            return found or self._special(rows[unlike], target[unlike])
        # Fixed sizes and a dim together decide `shape[dim]`, so they are the ones to drop first.
        indexed = [t.shape[dim] for t in self._table.tensors() for dim in self._table.dims()]
        needed = _needed(sorted(every, key=lambda v: v.node not in indexed), [], target)
        if len(needed) > 2:
            window = _window_of(
                [v._replace(values=v.values[unlike]) for v in needed], target[unlike]
            )
            if special := window or self._special(rows[unlike], target[unlike]):
                return special
        # A term that the needed ones decide, such as their product, may make a shorter rule.
        others = [v for v in every if not any(v is n for n in needed)]
        implied = [v for v in others if _determines(needed, v.values)]
        known = [v for v in self._defined(self._learned, rows) if _determines(needed, v.values)]
        known += [v for v in implied if v.node in self._table.named]
        variables = [*known, *needed, *(v for v in implied if v.node not in self._table.named)]
        variables = variables[:MAX_TERMS]
        _, firsts = np.unique(_keys([v.values for v in (*variables, *needed)]), return_index=True)
        distinct = [v._replace(values=v.values[firsts]) for v in variables]
        if found := find_formula(
            distinct, target[firsts], depth=int(len(needed) > _MAX_FULL_SEARCH)
        ):
            return found
        scaled = self._defined(terms.scaled(self._table), rows)
        return next((v for v in scaled if np.array_equal(v.values, target)), None)

    def _special(self, rows: Ints, target: Ints) -> Formula | None:
        """Returns a slice length or a window count. These have too many variables to enumerate."""
        for node in terms.sliced(self._table):
            function = self._table.function(node)
            if all(
                function(self._table.rows[row]) == n
                for row, n in zip(rows.tolist(), target.tolist())
            ):
                return Formula(node, target)
        return self._window(rows, target)

    def _window(self, rows: Ints, target: Ints) -> Formula | None:
        """Returns a count of window positions, or the product of two, that equals `target`."""
        factors = []
        for window in self._windows(rows, target):
            if np.array_equal(window.values, target):
                return window
            factors.append(window)
        products = (
            combine("*", a, b) for a, b in itertools.combinations(factors[:_MAX_WINDOWS], 2)
        )
        return next((p for p in products if np.array_equal(p.values, target)), None)

    def _windows(self, rows: Ints, target: Ints) -> Iterator[Formula]:
        """Yields the counts of window positions that divide `target`."""
        table = self._table
        lists, ints = (
            table.of_type("int[]")[:_WINDOW_ARGUMENTS],
            table.of_type("int")[:_WINDOW_ARGUMENTS],
        )
        if len(lists) + len(ints) < 2 or not table.tensors() or len(rows) < _MIN_WINDOW_ROWS:
            return
        first, *others = table.tensors()
        sizes = self._defined(terms.sizes(table, first), rows)
        flags = self._defined((call("int", name) for name in table.of_type("bool")), rows)
        few = np.argsort(-target, kind="stable")[:: max(len(rows) // _SCREEN, 1)]
        sources = [*lists, *(b | a for a, b in zip(lists, lists[1:2]))]
        picks = [[s[0] for s in sources], [s[-1] for s in sources]]
        picks.append([s[call("min", 1, call("len", s) - 1)] for s in sources])
        for picked in picks if lists else [[]]:
            kernels = [t.shape[d] for t in others[:1] for d in ((2, -1) if lists else (-1,))]
            options = self._defined([*picked, *ints, *kernels], rows)[:_WINDOW_OPTIONS]
            for count, size, flag in itertools.product((2, 3, 4), sizes, (None, *flags)):
                for chosen in itertools.permutations(options, count):
                    parts = [size, *chosen]
                    if not (target[few] % _positions(parts, flag, few)).any():
                        values = _positions(parts, flag, slice(None))
                        if values.max() > 1 and not (target % values).any():
                            mode = flag and flag.node.parts[1]
                            window = call("windows", *(p.node for p in parts), ceil_mode=mode)
                            yield Formula(window, values)


def _needed(variables: Sequence[Formula], given: Sequence[Formula], target: Ints) -> list[Formula]:
    """Returns `variables` without those that `target` does not depend on, dropping from the end."""
    needed = list(variables)
    for variable in reversed(variables):
        rest = [v for v in needed if v is not variable]
        needed = rest if _determines([*rest, *given], target) else needed
    return needed


def _operation(node: Node) -> str:
    """Returns the operator of the last step of a chain, or an empty string."""
    if node.calls(*_STEPS):
        return str(node.parts[0].label)
    return str(node.label) if node.form is Form.ARITHMETIC else ""


def _either(then: Node, when: Node, otherwise: Node) -> Node:
    """Returns a conditional around the one part that differs: `round_up(m, 8 if small else 32)`."""
    pairs = list(zip(then.parts, otherwise.parts))
    if _operation(then) and _operation(then) == _operation(otherwise):
        if sum(a is not b for a, b in pairs) == 1:
            parts = (a if a is b else _either(a, when, b) for a, b in pairs)
            return make(then.form, then.label, *parts)
    return choose(then, when, otherwise)


def _window_of(variables: Sequence[Formula], target: Ints) -> Formula | None:
    """Returns a window count with `variables` as the size, the kernel and so on, if one fits."""
    few = np.argsort(target)[:: max(len(target) // _SCREEN, 1)]
    for parts in itertools.permutations(variables[:_WINDOW_VARIABLES], min(len(variables), 5)):
        if np.array_equal(_positions(parts, None, few), target[few]):
            if np.array_equal(_positions(parts, None, slice(None)), target):
                return Formula(call("windows", *(part.node for part in parts)), target)
    return None


def _positions(parts: Sequence[Formula], flag: Formula | None, rows: Ints | slice) -> Ints:
    """Returns the `windows` built-in on whole columns, with a large prime where not positive."""
    size, kernel, stride, *rest = (part.values[rows] for part in parts)
    padding, dilation = rest[0] if rest else 0, rest[1] if rest[1:] else 1
    room, stride = size + 2 * padding - dilation * (kernel - 1) - 1, np.maximum(stride, 1)
    count = room // stride + 1
    if flag is not None:
        most = np.minimum(-(-room // stride) + 1, compute("ceil_div", size + padding, stride))
        count = np.where(flag.values[rows], most, count)
    return np.where(count > 0, count, _NO_COUNT)


def _keys(columns: Sequence[Ints]) -> Ints:
    """Returns a hash of each row of `columns`."""
    key = np.zeros_like(columns[0])
    for column in columns:
        key = key * _HASH_BASE + column
    return key


def _determines(variables: Sequence[Formula], target: Ints) -> bool:
    """Whether rows that agree on `variables` agree on `target`."""
    if not variables:
        return False
    keys = _keys([variable.values for variable in variables])
    order = np.argsort(keys)
    return not ((np.diff(keys[order]) == 0) & (np.diff(target[order]) != 0)).any()
