"""Whatever says what an op returns: a rule of a spec, an inferred one, or a library's fake."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from codegen.evidence.comparison import Fault, compare, mismatch
from codegen.evidence.probes import Outcome, Probe, Trial
from codegen.spec import tree
from codegen.spec.evaluator import DYNAMIC, evaluator
from codegen.spec.model import Op, Wrap
from codegen.spec.problem import Refusal
from codegen.spec.schema import Schema


class Claim(NamedTuple):
    """A rule or a fake, in a form that can be checked against trials.

    `judge` gives a fault for each of the trials that it is wrong on or refuses.
    """

    judge: Callable[[Sequence[Trial]], list[Fault]]
    #: The ints and strings at which it may change its mind.
    constants: Collection[object] = ()


def rule_claim(body: Sequence[tree.Statement], schema: Schema, wrapper: Wrap | None) -> Claim:
    """Returns the claim that a rule's `body` makes. `wrapper` is the op's wrapper op, if any."""
    # An assumption is the user's claim about their data, not about the kernel.
    evaluate = evaluator([s for s in body if getattr(s, "key", "") != "assume"])

    def judge(probe: Probe, outcome: Outcome) -> Fault | None:
        values = dict(zip(schema.rule_names, probe.arguments))
        try:
            rows = compare(
                lambda dynamic: evaluate({**values, DYNAMIC: dynamic}) or (),
                outcome.seen_through(wrapper),
            )
        except Refusal as refusal:
            return Fault("fake-kernel-raises", str(refusal), probe=probe, is_refusal=True)
        return mismatch(rows, probe) if rows else None

    literals = (node for node in tree.walk(*body) if isinstance(node, tree.Literal))
    return Claim(
        lambda trials: [fault for trial in trials if (fault := judge(*trial))],
        [node.value for node in literals if node.type.kind in ("int", "str")],
    )


def claim_of(op: Op) -> Claim:
    """Returns the claim that a spec's entry makes."""
    return rule_claim(op.body, op.fake_schema, op.wrap)
