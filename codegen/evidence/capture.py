"""An op, or a function that should be one, with the calls of it that were seen."""

from __future__ import annotations

import pkgutil
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from codegen.diagnostics.model import Frame
from codegen.evidence import probes
from codegen.evidence.probes import Arguments, Opaque, Outcome, Probe
from codegen.observe import private
from codegen.spec.schema import Schema

Stack = tuple[Frame, ...]


@dataclass(frozen=True)
class Call:
    """`values` are copies of the arguments as they were before the call."""

    values: tuple[Any, ...]
    arguments: Arguments
    outcome: Outcome
    stack: Stack
    #: The positions of the arguments that needed a gradient.
    needs_grad: tuple[int, ...] = ()
    in_autocast: bool = False


@dataclass
class Target:
    schema: Schema
    #: For a function: its dotted name, the rule that it breaks, and what it calls.
    function: str | None = None
    fault: str = ""
    called: str = ""
    is_catch_all: bool = False
    has_fake: bool = False
    has_twin: bool = False
    #: A catch-all op that calls other custom ops, which are targets of their own.
    calls_ops: bool = False
    #: Why it must not be called again, if it must not.
    hazard: str = ""
    addresses: tuple[int, ...] = ()
    calls: list[Call] = field(default_factory=list)
    #: How often each stack led to a call, and the functions that it passed through.
    sites: Counter[tuple[Stack, tuple[str, ...]]] = field(default_factory=Counter)

    @property
    def name(self) -> str:
        return self.schema.op

    @property
    def observed(self) -> list[tuple[Probe, Outcome]]:
        return [(Probe(call.arguments, at), call.outcome) for at, call in enumerate(self.calls)]

    @property
    def devices(self) -> list[str]:
        """The accelerators that its tensors were on."""
        seen = (probes.tensors(call.arguments + call.outcome.results) for call in self.calls)
        return sorted({t.device for tensors in seen for t in tensors.values()} - {"cpu", "meta"})

    def resolve(self) -> Callable[..., Any]:
        found = _function(self.function) if self.function else private.find_op(self.name)
        result: Callable[..., Any] = getattr(found, "apply", found) if self.function else found
        return result

    @property
    def spellings(self) -> list[str]:
        """The function's names on a stack."""
        return (
            [self.function, f"__main__.{self.function.partition('.')[2]}"] if self.function else []
        )

    def portable(self) -> Target:
        """With its data if that is small and can be pickled; else it cannot be called again."""
        values = [leaf for call in self.calls for leaf in private.pytree.tree_leaves(call.values)]
        is_small = sum(value.numel() for value in values if hasattr(value, "numel")) < 2**20
        is_opaque = any(isinstance(v, Opaque) for call in self.calls for v in call.arguments)
        # Receiving an accelerator's tensors would leave the other process unable to fork.
        if is_small and not is_opaque and not self.devices:
            return self
        return replace(
            self.without_data(), hazard=self.hazard or "its inputs were lost with the process"
        )

    def without_data(self) -> Target:
        """Small enough to send to another process after every call."""
        return replace(self, calls=[replace(call, values=()) for call in self.calls])


def _function(name: str) -> Any:
    """A script's function is named for the script's file, but lives in `__main__`."""
    module, _, rest = name.partition(".")
    is_script = module not in sys.modules and hasattr(sys.modules["__main__"], rest)
    return pkgutil.resolve_name(f"__main__:{rest}" if is_script else name)
