"""A spec after it was read and checked. It knows no target language."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from codegen.files.source import Location
from codegen.spec.schema import Schema
from codegen.spec.tree import Apply, Check, Literal, Return, Statement, walk


@dataclass(frozen=True)
class Wrap:
    """How to make the twin of an op that cannot take a fake, or an op of a Python function."""

    schema: Schema
    differentiable: tuple[str, ...] = ()
    random: bool = False
    function: str | None = None


@dataclass(frozen=True)
class Op:
    schema: Schema
    body: tuple[Statement, ...] = ()
    flagged: tuple[str, ...] = ()
    python: str | None = None
    cpp: str | None = None
    define: bool = False
    dispatch: tuple[tuple[str, str], ...] = ()
    wrap: Wrap | None = None
    inferred: bool = False
    #: False if the op must not be probed, else the arguments to leave as they are.
    probe: tuple[str, ...] | bool = ()
    location: Location | None = None

    @property
    def name(self) -> str:
        return self.schema.op

    @property
    def fake_schema(self) -> Schema:
        """The schema of the op that the rule is for."""
        return self.wrap.schema if self.wrap else self.schema

    @cached_property
    def has_rule(self) -> bool:
        return any(isinstance(node, Return) for node in walk(*self.body))

    @cached_property
    def checks(self) -> tuple[Statement, ...]:
        """The body up to its last `requires` or `domain`."""
        ends = (i for i, s in enumerate(self.body, 1) if isinstance(s, Check) and s.key != "assume")
        return self.body[: max(ends, default=0)]

    @property
    def has_checks(self) -> bool:
        return bool(self.checks)

    @cached_property
    def python_only(self) -> str:
        """Why a C++ Meta kernel cannot express the rule, if it cannot."""
        applied = [node for node in walk(*self.body) if isinstance(node, Apply)]
        if any(node.builtin.name == "dynamic" for node in applied):
            return "a size depends on the data"
        reads = sum(node.builtin.name == "@device" for node in applied)
        for node in applied:
            names = [parameter.name for parameter in node.builtin.parameters]
            if node.type.kind == "Tensor" and "device" in names:
                device = node.arguments[names.index("device")]
                inherited = isinstance(device, Literal) and "Tensor" in str(node.arguments[0].type)
                copied = [n for n in walk(device) if isinstance(n, Apply)][1:2]
                if copied and copied[0].builtin.name == "@device":
                    reads -= 1
                elif not inherited:
                    return "a result is on another device than the arguments"
        return "it reads a device" if reads else ""


@dataclass(frozen=True)
class Spec:
    ops: tuple[Op, ...] = ()
    imports: tuple[str, ...] = ()
    #: The library versions that the rules were checked against.
    checked: tuple[tuple[str, str], ...] = ()

    def find(self, name: str) -> Op | None:
        return next((op for op in self.ops if op.name == name), None)
