"""One op of the spec: its rule, and what to make of it."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from . import _torch
from ._errors import failure
from ._primitives import Refusal

NAMESPACE = "fakegen"


@dataclass(frozen=True)
class RuntimeEntry:
    """An op's rule and features. A package holds a feature's code only if an entry has it."""

    rule: Callable[..., Any]
    schema: str
    fake: bool = True
    stub: bool = False
    define: bool = False
    inferred: bool = False
    #: The library that the rule was inferred from, as `NAME VERSION`.
    library: str = ""
    self_check: bool = False
    #: A Correction, if the rule leaves part of the answer to the op's own fake.
    correction: Any = None
    #: The dotted name of a function that computes the op in plain torch.
    reference: str = ""
    #: A Branches, a Wrapper, an Effect, a Guard and a WriteCheck, or None.
    sizes: Any = None
    wrapper: Any = None
    effect: Any = None
    guard: Any = None
    write_check: Any = None

    @property
    def name(self) -> str:
        """The op's full name, such as `vendor::pool.out`."""
        return self.schema.partition("(")[0]

    @property
    def identifier(self) -> str:
        """The rule's name, which also names the op's wrapper op and guards."""
        return self.rule.__name__

    @property
    def traced(self) -> str:
        """The name of the op that a traced program calls."""
        return f"{NAMESPACE}::{self.identifier}" if self.wrapper else self.name

    @functools.cached_property
    def parsed(self) -> Any:
        """The schema, as torch's FunctionSchema."""
        return _torch.parse_schema(self.schema)

    @functools.cached_property
    def parameters(self) -> tuple[str, ...]:
        """The rule's name for each of the op's arguments."""
        code = self.rule.__code__
        return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]

    def run(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs the rule as the dispatcher calls a kernel. Its errors name the op."""
        if kwargs:
            names = dict(zip((a.name for a in self.parsed.arguments), self.parameters))
            kwargs = {names[name]: value for name, value in kwargs.items()}
        return self._run(args, kwargs)

    def apply(self, values: Sequence[Any]) -> Any:
        """Runs the rule, given one value per parameter."""
        count = self.rule.__code__.co_argcount
        named = dict(zip(self.parameters[count:], values[count:]))
        return self._run(values[:count], named)

    def _run(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        try:
            if self.correction:
                return self.correction.run(self, *args, **kwargs)
            return self.rule(*args, **kwargs)
        except (RuntimeError, IndexError, ArithmeticError, ValueError) as error:
            # Subclasses carry torch's own signals, such as a branch on an unbacked size.
            is_plain = type(error) in (RuntimeError, Refusal)
            if isinstance(error, RuntimeError) and not is_plain:
                raise
            kind = error.kind if isinstance(error, Refusal) else "requires"
            given = [*zip(self.parameters, args), *kwargs.items()]
            cause = None if isinstance(error, Refusal) else error
            raise failure(self.name, error, kind, given) from cause

    def bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        """Returns one value per argument, from a call that may leave out defaults."""
        rest = self.parsed.arguments[len(args) :]
        return [*args, *(kwargs.get(a.name, a.default_value) for a in rest)]

    def results(self, returned: Any) -> list[Any]:
        """Returns one value per result, without those that a wrapper op leaves out."""
        count = len(self.parsed.returns)
        values = [returned] if count == 1 else list(returned) if count else []
        left_out = self.wrapper.returned if self.wrapper else {}
        return [value for index, value in enumerate(values) if index not in left_out]


def split(
    entry: RuntimeEntry, values: Sequence[Any]
) -> tuple[Sequence[Any], dict[str, Any]]:
    """Splits one value per argument into the op's positional and keyword arguments."""
    count = entry.rule.__code__.co_argcount
    named = zip(entry.parsed.arguments[count:], values[count:])
    return values[:count], {argument.name: value for argument, value in named}


def listed(op: Any, returned: Any) -> list[Any]:
    """Returns what a call of `op` returned, as one value per result."""
    count = len(_torch.schema_of(op).returns)
    return [returned] if count == 1 else list(returned) if count else []


def packed(results: list[Any]) -> Any:
    """Returns `results` as a kernel would: None, one value or a tuple."""
    return tuple(results) if len(results) > 1 else results[0] if results else None


def kernel(schema: str, **options: Any) -> Callable[[Callable[..., Any]], RuntimeEntry]:
    """Returns a decorator that makes a RuntimeEntry of a rule."""
    return lambda rule: RuntimeEntry(rule, schema, **options)
