"""What a built-in of the rule language is. `primitives` and `derived` hold the entries."""

import ast
import enum
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from codegen.spec.types import Type, parse_type


class Precedence(enum.IntEnum):
    """How tightly an operator binds, from the loosest to the tightest."""

    CONDITIONAL, OR, AND, NOT, COMPARISON, SUM, PRODUCT, UNARY, ATOM = range(9)


@dataclass(frozen=True)
class Parameter:
    """One parameter of a built-in. `default` counts only if it is not `required`."""

    name: str
    type: Type
    keyword_only: bool
    required: bool
    default: Any


@dataclass(frozen=True, eq=False)
class Builtin:
    """One overload, for all three back ends.

    In `signature`, `.name(self: ...)` is a method and `@name(self: ...)` an attribute. `T` is any
    type. A result is symbolic if an argument is, always if it is a `SymInt`, never if it ends
    in `!`. `python`, `symbolic` (Python, when an argument is symbolic) and `cpp` are format
    strings over the arguments, or a bare name to call with them; the default is the built-in's own.

    A primitive has `evaluate`. A derived built-in has `requires`, `let` and `returns` in the rule
    language itself, from which its evaluation, its Python and its C++ are all made.
    """

    signature: str
    doc: str = ""
    evaluate: Callable[..., Any] | None = None
    python: str = ""
    symbolic: str = ""
    cpp: str = ""
    precedence: Precedence = Precedence.ATOM
    #: The result is, or is part of, the first argument, and not a new tensor.
    view: bool = False
    #: The last positional list may also be given item by item.
    spread: bool = False
    requires: tuple[str, ...] = ()
    let: Mapping[str, str] = field(default_factory=dict)
    returns: str = ""

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles as a reference, so that a rule can be sent to another process."""
        return _with_signature, (self.signature,)

    @cached_property
    def name(self) -> str:
        """The signature up to its parameters, such as `torch.empty`, `.size` or `@shape`."""
        return self.signature.partition("(")[0]

    @cached_property
    def identifier(self) -> str:
        """The last part of the name: `empty` for `torch.empty`."""
        return re.split(r"[.@]", self.name)[-1]

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        """The parameters, parsed from the signature."""
        parameters, keyword_only = [], False
        for text in filter(None, self.signature.partition("(")[2].rpartition(")")[0].split(", ")):
            if text == "*":
                keyword_only = True
                continue
            name, _, rest = text.partition(": ")
            type, _, default = rest.partition(" = ")
            value = ast.literal_eval(default) if default else None
            parameters.append(Parameter(name, parse_type(type), keyword_only, not default, value))
        return tuple(parameters)

    @cached_property
    def result(self) -> Type:
        """The result's type, parsed from the signature."""
        return parse_type(self.signature.rpartition(" -> ")[2].removesuffix("!"))

    @property
    def is_concrete(self) -> bool:
        """Whether the result is never symbolic, even if an argument is."""
        return self.signature.endswith("!")


def _with_signature(signature: str) -> Builtin:
    from codegen.spec.derived import DERIVED
    from codegen.spec.primitives import PRIMITIVES

    return next(each for each in (*PRIMITIVES, *DERIVED) if each.signature == signature)
