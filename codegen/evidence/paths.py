"""What one run of a kernel on symbolic tensors shows: the branches that it took, and its formulas."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from codegen.evidence.probes import Probe


class Term(NamedTuple):
    """A number or a condition: `operator` applied to `parts`, or a leaf that has a `label`.

    The leaves are `int`, `float` and `bool`, which are literals; `slot`, which is a size or an int
    of the call; `setting`, which tests a flag or a string; `data`, which was read from a tensor;
    and `unknown`, which was computed in a way that no rule can say.
    """

    operator: str
    parts: tuple[Term, ...] = ()
    label: Any = None
    #: The number of terms in it.
    size: int = 1

    @property
    def is_literal(self) -> bool:
        """Whether the term is a constant."""
        return self.operator in ("int", "float", "bool")

    def walk(self) -> Iterator[Term]:
        """Yields this term and every term below it."""
        yield self
        for part in self.parts:
            yield from part.walk()

    def has(self, *operators: str) -> bool:
        """Returns whether any of these operators occurs in the term."""
        return any(term.operator in operators for term in self.walk())


def literal(value: float) -> Term:
    """Returns the term for a constant int, float or bool."""
    return Term(type(value).__name__, label=value)


def apply(operator: str, *parts: Term) -> Term:
    """Returns the term that applies `operator` to `parts`."""
    return Term(operator, parts, None, 1 + sum(part.size for part in parts))


ZERO, ONE, TRUE, FALSE = literal(0), literal(1), literal(True), literal(False)
UNKNOWN = Term("unknown")


class TakenBranch(NamedTuple):
    """A condition that the kernel tested, and the side that it took."""

    test: Term
    is_taken: bool

    @property
    def condition(self) -> Term:
        """The condition that holds on the side that was taken."""
        return self.test if self.is_taken else apply("not", self.test)


class Route(NamedTuple):
    """A call to run, and the sides that its first branches must take whatever its sizes are."""

    probe: Probe
    sides: tuple[bool, ...] = ()


class Path(NamedTuple):
    """One way through a kernel. It ends in `results`, or else in an `error`."""

    branches: tuple[TakenBranch, ...] = ()
    #: What the ATen ops on it demand of their arguments.
    demands: tuple[Term, ...] = ()
    #: The results at the call's sizes, and the same with a Term for each size and int.
    results: tuple[Any, ...] = ()
    formulas: tuple[Any, ...] = ()
    error: str = ""
    #: Whether the error is a `raise` of the kernel's own. Any other may only mean that it is unreadable.
    is_rejection: bool = False
    #: Whether a size was turned into a plain number, so that the formulas may hold only for this call.
    is_specialised: bool = False
    #: The strings and ints in the code that ran.
    constants: tuple[object, ...] = ()
    #: The torch functions that it called, which is a measure of its cost.
    steps: int = 0


#: Gives the path of each route, up to one that cannot be run at all.
Reader = Callable[[Sequence[Route]], Sequence[Path]]
