"""A spec after it was read and checked. It knows no target language."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from codegen.files.source import Location
from codegen.spec.schema import Argument, Schema, SchemaType
from codegen.spec.tree import (
    Apply,
    Branch,
    Check,
    Comprehension,
    Conditional,
    Expression,
    Literal,
    Logical,
    Return,
    Statement,
    walk,
)

#: The parts of a result that an entry's `corrects` can name.
RESULT_PARTS = ("shape", "dtype", "strides", "device")


@dataclass(frozen=True)
class Wrap:
    """How to make the wrapper op of an op that cannot take a fake, or an op of a Python function."""

    schema: Schema
    differentiable: tuple[str, ...] = ()
    random: bool = False
    function: str | None = None
    autocast: bool = False
    uniform: bool = False
    #: For a method: the path and the kind of each attribute that it reads from its instance.
    attributes: tuple[tuple[str, str], ...] | None = None
    copy: bool = False
    exact_strides: bool = False
    backward_writes: bool = False
    #: Of a function: the arguments that are live objects, and those and the results that are arrays.
    live: tuple[str, ...] = ()
    arrays: tuple[str, ...] = ()

    @property
    def fake_schema(self) -> Schema:
        """The schema that the rule is written for, with the `autocast` argument if it has one."""
        return with_autocast(self.schema) if self.autocast else self.schema


def with_autocast(schema: Schema) -> Schema:
    """Returns `schema` with one more argument: the dtype of the call's autocast region, or None."""
    type = SchemaType("optional", (SchemaType("ScalarType"),))
    return replace(
        schema,
        arguments=(*schema.arguments, Argument("autocast", type, (), None, True, None, True)),
    )


@dataclass(frozen=True)
class Op:
    """One entry of a spec, as it was read: a schema, its rule's statements and its options."""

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
    #: The device that it was inferred on.
    device: str = ""
    #: The library that it was inferred from, as `NAME VERSION`.
    library: str = ""
    #: The digest that the tool wrote into `inferred`, and whether the entry still has it.
    digest: str = ""
    is_edited: bool = False
    #: The function that computes the op in plain torch.
    reference: str | None = None
    #: The parts of its own fake's results that the rule replaces. None if it replaces that fake.
    corrects: tuple[str, ...] | None = None

    @property
    def is_rewritable(self) -> bool:
        """Whether the entry is the tool's to replace."""
        return self.inferred and not self.is_edited

    @property
    def name(self) -> str:
        """The op's full name, such as `vendor::pool.out`."""
        return self.schema.op

    @property
    def is_simulated(self) -> bool:
        """Whether the rule was inferred on a simulated device."""
        return self.device.startswith("simulated")

    @property
    def fake_schema(self) -> Schema:
        """The schema of the op that the rule is for."""
        return self.wrap.fake_schema if self.wrap else self.schema

    @cached_property
    def has_rule(self) -> bool:
        """Whether the body says what the op returns, by `returns` or `cases`."""
        return _returns(self.body)

    @cached_property
    def checks(self) -> tuple[Statement, ...]:
        """The body up to its last `requires` or `domain`."""
        ends = (i for i, s in enumerate(self.body, 1) if isinstance(s, Check) and s.key != "assume")
        return self.body[: max(ends, default=0)]

    @property
    def has_checks(self) -> bool:
        """Whether the body has a `requires` or a `domain` condition."""
        return bool(self.checks)

    @property
    def branches_on_size(self) -> bool:
        """Whether a symbolic test chooses between cases or tensors, which needs a shape guard."""
        choices = (n for n in walk(*self.body) if isinstance(n, (Branch, Conditional)))
        return any(n.test.type.symbolic and not getattr(n, "stays_symbolic", 0) for n in choices)

    @cached_property
    def python_only(self) -> str:
        """Why a C++ Meta kernel cannot express the rule, if it cannot."""
        # Every tensor that a Meta kernel sees is on one device, so such a check just passes.
        body = [s for s in self.body if not (isinstance(s, Check) and _is_same_device(s.condition))]
        applied = [node for node in walk(*body) if isinstance(node, Apply)]
        if any(node.builtin.name == "dynamic" for node in applied):
            return "a size depends on the data"
        reads = sum(node.builtin.name == "@device" for node in applied)
        for node in applied:
            names = [parameter.name for parameter in node.builtin.parameters]
            if node.type.kind == "Tensor" and "device" in names:
                match node.arguments[names.index("device")]:
                    case Literal(_, None) if node.arguments[0].type.kind == "Tensor":
                        pass
                    case Apply(_, _, (inner,)) if _is_device_of_tensor(inner):
                        reads -= 1
                    case _:
                        return "a result is on another device than the arguments"
        return "it reads a device" if reads else ""


def _returns(body: tuple[Statement, ...]) -> bool:
    return any(isinstance(s, Return) or isinstance(s, Branch) and _returns(s.body) for s in body)


def _is_device_of_tensor(node: Expression) -> bool:
    return isinstance(node, Apply) and node.builtin.name == "@device"


def _is_same_device(node: Expression) -> bool:
    """`a.device == b.device`, also in a chain, over a list or for an optional."""
    match node:
        case Apply(_, builtin, (Comprehension(_, element),)) if builtin.name == "all":
            return _is_same_device(element)
        case Apply(_, builtin, operands) if builtin.name == "==":
            return all(map(_is_device_of_tensor, operands))
        case Logical(_, "and", left, right):
            return _is_same_device(left) and _is_same_device(right)
        case Logical(_, "or", left, right):
            return _is_same_device(left) or _is_same_device(right)
    return False


class Shim(NamedTuple):
    """A name in one of the spec's SHIM_KEYS."""

    key: str
    name: str


SHIM_KEYS = ("symbolic_ints", "keep_attributes", "script_classes")


@dataclass(frozen=True)
class Spec:
    """The entries and top-level keys of one or more spec files."""

    ops: tuple[Op, ...] = ()
    imports: tuple[str, ...] = ()
    #: The library versions that the rules were checked against.
    checked: tuple[tuple[str, str], ...] = ()
    shims: tuple[Shim, ...] = ()

    def find(self, name: str) -> Op | None:
        """Returns the entry for the op with this full name, or None."""
        return next((op for op in self.ops if op.name == name), None)
