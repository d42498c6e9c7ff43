"""One op of the spec: its rule, and what to make of it."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from . import _torch
from ._errors import Refusal, failure

NAMESPACE = "fakegen"


@dataclass(frozen=True)
class Twin:
    """An opaque op that stands in for the original while a program is traced."""

    signature: str
    function: str | None = None
    #: For a method; see `Attributes`.
    attributes: Mapping[str, str] | None = None
    differentiable: tuple[int, ...] = ()
    random: bool = False
    #: It has one more argument: the dtype of the autocast region, or None.
    autocast: bool = False
    uniform: bool = False
    #: Results that are a written argument: the result's position, and the argument's.
    returned: Mapping[int, int] = field(default_factory=dict)

    @property
    def pure_signature(self) -> str:
        """With no write declared."""
        return re.sub(r"\([^()]*!\)|!", "", self.signature)


@dataclass(frozen=True)
class Guard:
    """The parameters of the ops that check a call before and after it runs."""

    arguments: str
    results: str = ""
    before: bool = False
    positions: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Entry:
    rule: Callable[..., Any]
    schema: str
    fake: bool = True
    stub: bool = False
    define: bool = False
    effect: bool = False
    inferred: bool = False
    twin: Twin | None = None
    guard: Guard | None = None

    @property
    def name(self) -> str:
        return self.schema.partition("(")[0]

    @property
    def identifier(self) -> str:
        return self.rule.__name__

    @property
    def traced(self) -> str:
        """The name of the op that a traced program calls."""
        return f"{NAMESPACE}::{self.identifier}" if self.twin else self.name

    @functools.cached_property
    def parsed(self) -> Any:
        return _torch.parse_schema(self.schema)

    @functools.cached_property
    def parameters(self) -> tuple[str, ...]:
        code = self.rule.__code__
        return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]

    def run(self, /, *args: Any, **kwargs: Any) -> Any:
        """The rule, called as the dispatcher calls a kernel. Its errors name the op."""
        if kwargs:
            names = dict(zip((a.name for a in self.parsed.arguments), self.parameters))
            kwargs = {names[name]: value for name, value in kwargs.items()}
        return self._run(args, kwargs)

    def apply(self, values: Sequence[Any]) -> Any:
        """The rule, given one value per parameter."""
        count = self.rule.__code__.co_argcount
        return self._run(
            values[:count], dict(zip(self.parameters[count:], values[count:]))
        )

    def _run(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        try:
            return self.rule(*args, **kwargs)
        except (RuntimeError, IndexError, ArithmeticError, ValueError) as error:
            # Subclasses carry torch's own signals, such as a branch on an unbacked size.
            if isinstance(error, RuntimeError) and type(error) not in (
                RuntimeError,
                Refusal,
            ):
                raise
            kind = error.kind if isinstance(error, Refusal) else "requires"
            given = [*zip(self.parameters, args), *kwargs.items()]
            cause = None if isinstance(error, Refusal) else error
            raise failure(self.name, error, kind, given) from cause

    def split(self, values: Sequence[Any]) -> tuple[Sequence[Any], dict[str, Any]]:
        """One value per argument, as the positional and keyword arguments of the op."""
        count = self.rule.__code__.co_argcount
        named = zip(self.parsed.arguments[count:], values[count:])
        return values[:count], {argument.name: value for argument, value in named}

    def results(self, returned: Any) -> list[Any]:
        """One value per result, without those that a twin leaves out."""
        count = len(self.parsed.returns)
        values = [returned] if count == 1 else list(returned) if count else []
        left_out = self.twin.returned if self.twin else {}
        return [value for index, value in enumerate(values) if index not in left_out]


def kernel(schema: str, **options: Any) -> Callable[[Callable[..., Any]], Entry]:
    return lambda rule: Entry(rule, schema, **options)
