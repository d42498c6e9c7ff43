"""Symbolic numbers that keep the kernel's own arithmetic, and the fake tensors that carry them.

This module has every private API of torch that only reading needs. Torch's own symbols go through
sympy, which takes milliseconds for each step and rewrites formulas beyond recognition.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import sympy
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental import sym_node, symbolic_shapes

from codegen.evidence.paths import ONE, UNKNOWN, ZERO, Term, apply, literal

_torch: Any = torch
#: Past this many parts a formula is given up: a loop can double its length in each turn.
_MAX_TERM = 300
#: The value of every data-dependent number. It is above the sizes that ATen treats specially.
_DATA_VALUE = 3
#: A slice's end at or past this means no end: ATen passes the largest int64 for that.
_OPEN_END = 2**62
#: Files whose frames lie between a kernel and the symbol that it asks about.
TORCH_FILES = (torch.__file__, _torch._tensor.__file__, sym_node.__file__, symbolic_shapes.__file__)


class Listener(Protocol):
    """Answers the questions that code asks about symbolic numbers."""

    def decide(self, test: Term, value: bool) -> bool:
        """Returns the side that a branch on `test` takes. `value` is its value in this call."""

    def demand(self, test: Term, value: bool) -> bool:
        """Notes that `test` must hold, as for `torch._check`, and returns whether it does."""

    def specialise(self, term: Term) -> None:
        """Notes that `term` was turned into a plain number."""

    def read_data(self) -> Term:
        """Returns a new term for a number that is read from a tensor."""


#: By the name of SymNode's method: the operator, and its value on plain numbers.
_OPERATORS: dict[str, tuple[str, Callable[..., Any]]] = {
    "add": ("+", operator.add),
    "sub": ("-", operator.sub),
    "mul": ("*", operator.mul),
    "mod": ("%", operator.mod),
    "neg": ("neg", operator.neg),
    "abs": ("abs", abs),
    **dict.fromkeys(("floordiv", "int_floordiv"), ("//", operator.floordiv)),
    **dict.fromkeys(("truediv", "int_truediv", "float_truediv"), ("/", operator.truediv)),
    "pow_by_natural": ("**", operator.pow),
    "lshift": ("<<", operator.lshift),
    "rshift": (">>", operator.rshift),
    "bitwise_and": ("&", operator.and_),
    "bit_length": ("bit_length", int.bit_length),
    "sym_min": ("min", min),
    "sym_max": ("max", max),
    "floor": ("floor", math.floor),
    "ceil": ("ceil", math.ceil),
    **dict.fromkeys(("trunc", "sym_int"), ("trunc", math.trunc)),
    **dict.fromkeys(("sym_and", "and_"), ("and", operator.and_)),
    **dict.fromkeys(("sym_or", "or_"), ("or", operator.or_)),
    "sym_not": ("not", operator.not_),
    "eq": ("==", operator.eq),
    "ne": ("!=", operator.ne),
    "lt": ("<", operator.lt),
    "le": ("<=", operator.le),
    "gt": (">", operator.gt),
    "ge": (">=", operator.ge),
    # The rule language lacks these.
    **dict.fromkeys(("pow", "float_pow"), ("", operator.pow)),
    "bitwise_or": ("", operator.or_),
    "bitwise_xor": ("", operator.xor),
    "is_integer": ("", float.is_integer),
}


def _term(symbol: str, parts: Sequence[Term], value: Any) -> Term:
    """Returns `symbol` applied to `parts`, without the steps that change nothing."""
    if all(part.is_literal for part in parts):
        return literal(value)
    if not symbol or UNKNOWN in parts or sum(part.size for part in parts) > _MAX_TERM:
        return UNKNOWN
    a, b = parts[0], parts[-1]
    if a == b and symbol in ("-", "==", "!=", "<", "<=", ">", ">="):
        return literal(value)
    if ZERO in parts and symbol == "*":
        return literal(value)
    neutral = {"+": ZERO, "-": ZERO, "*": ONE, "//": ONE}.get(symbol)
    if b == neutral or (a == b and symbol in ("min", "max")):
        return a
    if a == neutral and symbol in ("+", "*"):
        return b
    if symbol in ("and", "or") and (a.is_literal or b.is_literal):
        known, other = (a, b) if a.is_literal else (b, a)
        return other if known.label == (symbol == "and") else known
    return apply(symbol, *parts)


class Symbol(sym_node.SymNode):
    """The node behind a SymInt, SymFloat or SymBool: a term, and its value in this call.

    Its public methods override SymNode's, and mean what they mean there.
    """

    def __init__(self, environment: Environment, term: Term, value: Any) -> None:
        self.shape_env: Any = environment
        self.term, self.value = term, value
        self._hint, self.pytype, self.fx_node = value, type(value), None
        self.constant = value if term.is_literal else None

    def _derived(self, method: str, *others: Symbol) -> Symbol:
        (symbol, compute), operands = _OPERATORS[method], (self, *others)
        value = compute(*(each.value for each in operands))
        return Symbol(self.shape_env, _term(symbol, [each.term for each in operands], value), value)

    def _plain(self, value: Any) -> Symbol:
        return Symbol(self.shape_env, literal(value), value)

    wrap_int = wrap_float = wrap_bool = _plain  # type: ignore[assignment]

    @property
    def expr(self) -> Any:
        """A sympy placeholder. Torch asks only whether it is a number, and if two are equal."""
        return sympy.sympify(self.value) if self.term.is_literal else _sympy_symbol(self.term)

    _expr = expr

    def sym_float(self) -> Symbol:
        """Returns the number as a float, with the same formula."""
        term = literal(float(self.value)) if self.term.is_literal else self.term
        return Symbol(self.shape_env, term, float(self.value))

    def round(self, ndigits: Any = None) -> Symbol:
        """Returns the rounded value, with an unknown formula."""
        return Symbol(self.shape_env, UNKNOWN, round(self.value, ndigits))

    def pos(self) -> Symbol:
        """Returns `+self`."""
        return self

    def sym_ite(self, then_val: Any, else_val: Any) -> Any:
        """Returns `then_val if self else else_val`, and takes that as a branch."""
        return then_val if self.bool_() else else_val

    def sym_sum(self, args: Any) -> Any:
        """Returns the sum of the nodes in `args`."""
        return functools.reduce(Symbol.add, args)

    def maybe_as_int(self) -> Any:
        """Returns the value if it is a constant, and else None."""
        return self.constant

    maybe_as_float = maybe_as_bool = maybe_as_int

    def guard_int(self, *_: Any, **__: Any) -> Any:
        """Returns the value, and tells the listener that the term is specialised."""
        if not self.term.is_literal:
            self.shape_env.listener.specialise(self.term)
        return self.value

    guard_float = guard_int

    def guard_bool(self, *_: Any, **__: Any) -> bool:
        """Returns the side of this condition that the listener chooses."""
        if self.pytype is not bool:
            return self.ne(self._plain(0)).guard_bool("", 0)
        decide = self.shape_env.listener.decide
        return bool(self.value if self.term.is_literal else decide(self.term, self.value))

    guard_size_oblivious = guard_or_false = guard_or_true = guard_bool

    def expect_true(self, *_: Any, **__: Any) -> bool:
        """Tells the listener that this condition must hold."""
        demand = self.shape_env.listener.demand
        return bool(self.value if self.term.is_literal else demand(self.term, self.value))

    def statically_known_true(self, *_: Any, **__: Any) -> bool:
        """Whether it is the constant True. This takes no branch."""
        return self.constant is True

    def __str__(self) -> str:
        return str(self.value)

    __repr__ = _graph_repr = str = __str__


for _method in _OPERATORS:
    setattr(Symbol, _method, functools.partialmethod(Symbol._derived, _method))


@functools.lru_cache(1 << 12)
def _sympy_symbol(term: Term) -> Any:
    return sympy.Dummy("s", integer=True)


class Environment(symbolic_shapes.ShapeEnv):
    """A ShapeEnv that asks `listener` where torch's own would ask sympy.

    Its `create_*` and `evaluate_*` methods override ShapeEnv's, and mean what they mean there.
    """

    listener: Listener

    def number(self, term: Term, value: Any) -> Any:
        """Returns the SymInt, SymFloat or SymBool for a term with this value."""
        return sym_node.wrap_node(Symbol(self, term, value))

    def evaluate_sym_node(self, sym_node: Any, *_: Any, **__: Any) -> Any:
        """Returns the side of a condition that the listener chooses."""
        return sym_node.guard_bool()

    def _maybe_evaluate_static(self, expr: Any, *_: Any, **__: Any) -> Any:  # type: ignore[override]
        return None if expr.free_symbols else expr

    def _constrain_range(self, *_: Any, **__: Any) -> None:
        """Does nothing: a data-dependent size needs no bounds here."""

    _constrain_range_for_size = _constrain_range

    # All have one value, so that two sizes that the data makes equal are equal here too.
    def create_unbacked_symint(self, *_: Any, **__: Any) -> Any:
        """Returns a new data-dependent SymInt."""
        return self.number(self.listener.read_data(), _DATA_VALUE)

    def create_unbacked_symfloat(self) -> Any:
        """Returns a new data-dependent SymFloat."""
        return self.number(self.listener.read_data(), float(_DATA_VALUE))

    def create_unbacked_symbool(self) -> Any:
        """Returns a new data-dependent SymBool, which is true in this call."""
        return self.number(self.listener.read_data(), True)


class SymbolicMode(FakeTensorMode):  # type: ignore[no-untyped-call]
    """Makes fake tensors whose sizes are Symbols."""

    def __init__(self, environment: Environment) -> None:
        super().__init__(
            shape_env=environment,
            static_shapes=True,
            allow_fallback_kernels=False,
            allow_non_fake_inputs=True,
        )
        # A cached result would skip the op's branches.
        self.cache_enabled = False

    def dispatch(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Runs an op on fake tensors, with `_sliced` in place of ATen's slice."""
        if func is torch.ops.aten.slice.Tensor and self.is_our_fake(args[0]):
            with self:
                return _sliced(*args, **(kwargs or {}))
        return super().dispatch(func, types, args, kwargs or {})


def _sliced(x: Any, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1) -> Any:
    """Slices `x` so that the length is one formula. Torch's own branches on each bound."""
    sizes, strides, length = [*x.shape], [*x.stride()], x.shape[dim]

    def clamped(bound: Any, default: Any) -> Any:
        if bound is None or value_of(bound) >= _OPEN_END:
            return default
        if value_of(bound) < 0:
            return _torch.sym_max(length + bound, 0)
        return bound if term_of(bound) == ZERO else _torch.sym_min(length, bound)

    first, last = clamped(start, 0), clamped(end, length)
    span = last if term_of(first) == ZERO else _torch.sym_max(last - first, 0)
    offset = x.storage_offset() + first * strides[dim]
    sizes[dim], strides[dim] = (span + (step - 1)) // step, strides[dim] * step
    return x.as_strided(sizes, strides, offset)


def is_symbolic(value: Any) -> bool:
    """Returns whether `value` is a SymInt, a SymFloat or a SymBool."""
    return isinstance(value, (torch.SymInt, torch.SymFloat, torch.SymBool))


def term_of(number: Any) -> Term:
    """Returns the term of a symbolic or plain number."""
    return number.node.term if is_symbolic(number) else literal(number)


def value_of(number: Any) -> Any:
    """Returns the value in this call of a symbolic or plain number."""
    return number.node.value if is_symbolic(number) else number


def complete_sym_int() -> None:
    """Gives SymInt what an int has and it lacks. The process is then good only for reading."""
    _torch.SymInt.bit_length = lambda self: sym_node.wrap_node(self.node.bit_length())
    _torch.SymInt.__divmod__ = lambda self, other: (self // other, self % other)
    _torch.SymInt.__invert__ = lambda self: -self - 1
    _torch.SymInt.__hash__ = lambda self: hash(int(self))
    _torch.SymInt.__format__ = _torch.SymFloat.__format__ = lambda self, spec: format(
        value_of(self), spec
    )


def backend_call(op: Any, device: str) -> Callable[..., Any]:
    """Returns a function that calls the op's kernel for `device`, with no Python frame between."""
    key = getattr(_torch._C.DispatchKey, _torch._C._dispatch_key_for_device(device))
    return functools.partial(op._handle.redispatch_boxed, _torch._C.DispatchKeySet(key))


def returns_nothing(op: Any) -> bool:
    """Returns whether the op's schema has no results."""
    return not op._schema.returns
