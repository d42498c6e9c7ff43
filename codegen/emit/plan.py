"""What each op gets, and the names and schemas that Python and C++ must agree on."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from codegen.diagnostics.catalog import rule
from codegen.diagnostics.policy import Policy
from codegen.emit.branching import may_branch
from codegen.files.hashing import digest
from codegen.spec.model import Op, Spec, Wrap
from codegen.spec.schema import Argument, SchemaType
from codegen.spec.tree import uses
from codegen.spec.types import from_schema

_RUN_TIME_RULES = {
    "requires": "unmet-precondition",
    "domain": "outside-domain",
    "assume": "broken-assumption",
    "no_rule": "no-rule",
    "guard": "guard-failed",
    "drift": "schema-drift",
}
#: What the package adds to an identifier, to name an op of its own.
_SUFFIXES = (
    *("backward", "check_arguments", "check_results"),
    *("checked", "kept", "once", "recorded", "recalled"),
)


@dataclass(frozen=True, eq=False)
class Plan:
    """What to generate for one op: a fake, a guard, a wrapper op, an ordered effect."""

    op: Op
    fake: bool
    guard: bool
    wrap: Wrap | None
    effect: bool = False
    #: Whether the rule is checked at run time with no call by the user.
    self_check: bool = False

    @cached_property
    def identifier(self) -> str:
        """Names the op's kernels, and in the `fakegen` namespace its wrapper op and guards."""
        schema = self.op.schema
        parts = [part for part in (schema.namespace, schema.name, schema.overload) if part]
        ambiguous = any("__" in part for part in parts) or any(p[0] == "_" for p in parts[1:])
        ambiguous |= schema.overload in _SUFFIXES
        plain = "__".join(parts).lstrip("_")
        return f"{plain}_{digest(schema.op)[:6]}" if ambiguous or parts[0][0] == "_" else plain

    @property
    def replaces_fake(self) -> bool:
        """Whether it overrides an existing fake. A stub does only if that fake is flagged."""
        is_stub = not (self.op.has_rule or self.op.python or self.op.cpp)
        return not is_stub or bool(set(self.op.flagged) - {"missing-fake-kernel"})

    @cached_property
    def returned_arguments(self) -> Mapping[int, int]:
        """Results that are a written argument, by position. The wrapper op leaves them out."""
        schema = self.op.fake_schema
        return {
            index: position
            for index, result in enumerate(schema.returns if self.wrap or self.effect else ())
            for position, argument in enumerate(schema.arguments)
            if result.is_written and result.aliases == argument.aliases
        }

    @property
    def replays_random(self) -> bool:
        """Whether the wrapper op also returns the generator's state, for its backward."""
        return bool(self.wrap and self.wrap.random and self.wrap.differentiable)

    @cached_property
    def _results(self) -> list[Argument]:
        results = enumerate(self.op.fake_schema.returns)
        return [Argument("", r.type) for i, r in results if i not in self.returned_arguments]

    @cached_property
    def _arguments(self) -> list[Argument]:
        """All positional, with distinct names and no defaults."""
        schema = self.op.fake_schema
        return [
            Argument(name, a.type, a.aliases if a.is_written else (), a.length)
            for name, a in zip(schema.rule_names, schema.arguments)
        ]

    @property
    def wrapper_signature(self) -> str:
        """The wrapper op's schema, from its opening parenthesis on."""
        arguments = ", ".join(map(str, self._arguments))
        signature = f"({arguments}) -> ({', '.join(self._returns)})"
        return re.sub(r"\(\$[0-9]+! -> \)", "!", signature)

    @property
    def _returns(self) -> list[str]:
        return [*map(str, self._results), *(["Tensor"] if self.replays_random else [])]

    @cached_property
    def sizes(self) -> str:
        """The runtime's class that fits the rule to data-dependent sizes, if it needs one."""
        if self.op.python or self.op.corrects is not None or uses("dynamic", *self.op.body):
            return "DynamicSizes"
        return "Branches" if may_branch(self.op.body) else ""

    @property
    def calls_once(self) -> bool:
        """Whether a compiler may neither merge two equal calls nor repeat one."""
        return self.effect or bool(self.wrap and self.wrap.random)

    @property
    def written_positions(self) -> list[int]:
        """The positions of the arguments that the op writes to."""
        return [at for at, argument in enumerate(self._arguments) if argument.is_written]

    @property
    def is_ordered(self) -> bool:
        """Whether calls need an effect token: the op has an effect, or is random and writes.

        torch can replay a random op from the generator's state, but not one that writes.
        """
        return self.effect or bool(self.calls_once and self.written_positions)

    @property
    def once_signature(self) -> str:
        """The signature of the op that a trace calls in the place of one that `calls_once`.

        It also returns the arguments that the original writes to.
        """
        token = "" if self.is_ordered else "Tensor fakegen_token"
        arguments = ", ".join(filter(None, (_declared(self._arguments), token)))
        written = (self._arguments[position].type for position in self.written_positions)
        results = [*self._returns, *(str(Argument("", type)) for type in written)]
        return f"({arguments}) -> ({', '.join(results) or 'Tensor'})"

    @cached_property
    def guarded_positions(self) -> list[int]:
        """The positions of the arguments that a guard takes: all that a rule can read."""
        return [i for i, a in enumerate(self._arguments) if from_schema(a.type).base != "opaque"]

    @cached_property
    def guard_arguments(self) -> str:
        """The guard ops' parameters for the op's arguments, as a schema declares them."""
        return _declared(self._arguments[i] for i in self.guarded_positions)

    @cached_property
    def guard_results(self) -> str:
        """The guard op's parameters for the op's results, as a schema declares them.

        A number is optional, because a program keeps no node for one that tracing knew.
        """
        declared = []
        for index, result in enumerate(self._results):
            is_number = result.type.name not in ("Tensor", "list", "optional")
            type = SchemaType("optional", (result.type,)) if is_number else result.type
            declared.append(Argument(f"fakegen_result{index}", type))
        return _declared(declared)

    @property
    def checks_writes(self) -> bool:
        """Whether its first real calls are watched for a write, which a simulated device hides."""
        return self.op.is_simulated and (self.guard or self.self_check)

    @property
    def checks_arguments(self) -> bool:
        """Whether a guard checks the rule's preconditions before the call.

        It does not for an inferred rule, whose conditions may ask more than the kernel does.
        """
        return self.op.has_checks and not self.op.inferred

    @cached_property
    def checks_results(self) -> bool:
        """Whether a guard can check the results: there is a rule, and none of them is opaque."""
        kinds = {from_schema(result.type).base for result in self._results}
        return bool(kinds) and "opaque" not in kinds and bool(self.op.has_rule or self.op.python)


def _declared(arguments: Iterable[Argument]) -> str:
    return ", ".join(str(Argument(a.name, a.type, (), a.length)) for a in arguments)


def make_plans(spec: Spec, policy: Policy) -> list[Plan]:
    """Returns a Plan per op, sorted by name so that the order of entries changes no output."""
    plans = []
    for op in sorted(spec.ops, key=lambda op: op.name):
        outputs = policy.outputs(op.name, op.flagged)
        wrap = _wrap_of(op, outputs)
        has_body = op.has_rule or op.has_checks or bool(op.python or op.cpp)
        wants_fake = "fake" in outputs or (
            outputs == {"effect"} and has_body and bool(op.schema.returns)
        )
        fake = (wants_fake and (has_body or not op.fake_schema.needs_no_fake)) or bool(wrap)
        plan = Plan(op, fake, "guard" in outputs, wrap, "effect" in outputs)
        self_check = op.inferred and fake and plan.checks_results and _may_check(op, policy)
        guard = plan.guard and (op.has_checks or plan.checks_results or op.is_simulated)
        plans.append(replace(plan, guard=guard, self_check=self_check))
    return plans


def _wrap_of(op: Op, outputs: frozenset[str]) -> Wrap | None:
    """Returns how to make the op's wrapper op, or None if it gets none."""
    if "wrap" not in outputs:
        # `wrap` asks for a wrapper op by itself, unless a rules file took that from the op's flags.
        is_overridden = any("wrap" in rule(flag).generate for flag in op.flagged)
        if is_overridden or not op.wrap:
            return None
    return _differentiating(op, op.wrap or Wrap(op.schema), "effect" in outputs)


def _may_check(op: Op, policy: Policy) -> bool:
    """Whether the rules files allow the op a guard. An unflagged op counts as lacking a fake."""
    guarded = [flag for flag in op.flagged if "guard" in rule(flag).generate]
    return "guard" in policy.outputs(op.name, guarded or ["missing-fake-kernel"])


def _differentiating(op: Op, wrap: Wrap, has_effect: bool) -> Wrap:
    """Returns `wrap` with all tensor arguments differentiable, where a written entry names none.

    An op that is random or writes is left as it is, unless it has an effect.
    """
    arguments = dict(zip(wrap.schema.rule_names, wrap.schema.arguments))
    is_hard_to_replay = wrap.random or any(a.is_written for a in arguments.values())
    if wrap.differentiable or op.inferred or (is_hard_to_replay and not has_effect):
        return wrap
    return replace(
        wrap, differentiable=tuple(n for n, a in arguments.items() if a.type.base == "Tensor")
    )


def run_time_messages() -> dict[str, str]:
    """What generated code adds to each kind of error: the next step, and the rule's id."""
    rules = {kind: rule(name) for kind, name in _RUN_TIME_RULES.items()}
    return {kind: f"{r.next_step} [{r.id} {r.name}]" for kind, r in rules.items()}
