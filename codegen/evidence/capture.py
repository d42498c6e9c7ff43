"""An op, or a function that should be one, with the calls of it that were seen."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from codegen.diagnostics.model import Frame
from codegen.evidence import probes
from codegen.evidence.probes import Arguments, Outcome, Probe, Trial, show
from codegen.spec.metadata import TensorMeta
from codegen.spec.model import Wrap, with_autocast
from codegen.spec.schema import Schema

Stack = tuple[Frame, ...]

#: The calls of an op that are kept with their data, and the others that are kept without.
MAX_CALLS, MAX_LATER = 12, 64
#: What a function has `called`, if its tensors leave torch in a launch.
TRITON = "a Triton kernel"


class Data(NamedTuple):
    """A tensor as the bytes that it spans, so that it pickles and needs no device."""

    meta: TensorMeta
    raw: bytes


class Site(NamedTuple):
    """Where a call was made, and the functions and ops that enclose it."""

    stack: Stack
    inside: tuple[str, ...] = ()


@dataclass(frozen=True)
class Call:
    """One observed call of an op.

    `saved` is the file with the arguments as they were before the call.
    """

    saved: str
    arguments: Arguments
    outcome: Outcome
    #: The positions of the arguments that needed a gradient.
    needs_grad: tuple[int, ...] = ()
    #: The dtype of the autocast region that it was made in.
    autocast: str | None = None
    seconds: float = 0


class Registration(NamedTuple):
    """What torch has for an op, besides its schema."""

    has_fake: bool = False
    #: Where its Python fake is defined, if it has one.
    fake_source: str = ""
    #: Whether a generated package has wrapped it, and the wrapper op if so.
    is_wrapped: bool = False
    wrapper: Wrap | None = None
    has_effects: bool = False
    may_run_on_meta: bool = False
    has_autocast_rule: bool = False
    has_python_kernel: bool = False
    devices: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()


class Recipe(NamedTuple):
    """How a new process gets an op or a model: what to import, and the program's settings."""

    modules: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()
    path: tuple[str, ...] = ()
    folder: str = "."
    environment: Mapping[str, str] = {}
    default_dtype: str = "float32"
    is_grad_enabled: bool = True
    #: Generated packages whose import does nothing; and the folder and name of one to import.
    hidden: tuple[str, ...] = ()
    package: tuple[str, str] | None = None
    #: By module, its public variables: a number, a string or None, and `...` for any other value.
    settings: Mapping[str, Mapping[str, object]] = {}
    #: What only the script defines.
    pickled: bytes = b""


@dataclass(frozen=True)
class Capture:
    """An op or a function, with its observed calls and all that is needed to repeat them."""

    schema: Schema
    #: For a function: its dotted name, the rule that it breaks, and what it calls.
    function: str | None = None
    fault: str = ""
    called: str = ""
    #: For a method, what it reads from its instance; and why nothing inside it could be the op.
    attributes: tuple[tuple[str, str], ...] | None = None
    inner: str = ""
    #: The arguments that are live objects, and those and the results that are NumPy arrays.
    live: tuple[str, ...] = ()
    arrays: tuple[str, ...] = ()
    is_composite: bool = False
    registration: Registration = Registration()
    #: The modules that a spec imports to define it, and their library with its version.
    imports: tuple[str, ...] = ()
    library: str = ""
    recipe: Recipe = Recipe()
    #: What its process has used that a simulated device cannot do.
    obstacle: str = ""
    #: The op's own schema, if `schema` has the autocast region as one more argument.
    declared: Schema | None = None
    #: Why it must not be called again, if it must not.
    hazard: str = ""
    addresses: tuple[int, ...] = ()
    calls: tuple[Call, ...] = ()
    #: Calls with other metadata, of which only that was kept; and whether there were yet others.
    later: tuple[Trial, ...] = ()
    has_more: bool = False
    #: The program wrote to a result that is a view of an argument, or to that argument.
    is_written_through: bool = False
    #: Each site, and how many calls it made.
    sites: tuple[tuple[Site, int], ...] = ()

    @property
    def name(self) -> str:
        """The op's qualified name."""
        return self.schema.op

    @property
    def key(self) -> str:
        """The name by which sites and generated packages refer to it."""
        return self.function or self.name

    @property
    def observed(self) -> list[Trial]:
        """The observed calls, as trials."""
        return [(Probe(call.arguments, at), call.outcome) for at, call in enumerate(self.calls)]

    @property
    def devices(self) -> list[str]:
        """The accelerators that its tensors were on."""
        seen = (probes.tensors(call.arguments + call.outcome.results) for call in self.calls)
        return sorted({t.device for tensors in seen for t in tensors.values()} - {"cpu", "meta"})

    def traced_sites(self, opaque: Collection[str]) -> list[tuple[Site, int]]:
        """Returns the sites that tracing meets: those outside all `opaque` ops and functions."""
        return [(site, n) for site, n in self.sites if not set(site.inside) & set(opaque)]

    def call_text(self, arguments: Arguments) -> str:
        """Formats arguments as `name=value, ...`."""
        texts = []
        for name, argument, value in zip(self.schema.rule_names, self.schema.arguments, arguments):
            is_dtype = isinstance(value, str) and "ScalarType" in str(argument.type)
            texts.append(f"{name}=torch.{value}" if is_dtype else f"{name}={show(value)}")
        return ", ".join(texts)

    def with_autocast(self) -> Capture:
        """Returns a copy in which each call has its autocast dtype as one more argument."""
        calls = (replace(c, arguments=(*c.arguments, c.autocast)) for c in self.calls)
        return replace(
            self, schema=with_autocast(self.schema), declared=self.schema, calls=tuple(calls)
        )
