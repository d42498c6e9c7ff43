"""What a kernel does besides returning: writes, aliases and gradients."""

from __future__ import annotations

from collections.abc import Sequence

from codegen.evidence.capture import Target
from codegen.examine.report import Calls, Examination
from codegen.observe.kernels.worker import Worker
from codegen.process.processes import Died


def check_effects(result: Examination, written: Sequence[int], observed: Calls) -> None:
    schema = result.target.schema
    names = schema.rule_names
    undeclared = [f"`{names[i]}`" for i in written if not schema.arguments[i].is_written]
    if result.target.function:
        return
    if undeclared:
        result.add("undeclared-mutation", " and ".join(undeclared))
    for index, position, _ in dict.fromkeys(a for _, outcome in observed for a in outcome.aliases):
        declared = schema.returns[index].aliases
        other = f"`{names[position]}`" if position >= 0 else "another result"
        if not declared:
            return result.add("undeclared-alias", f"result {index} shares memory with {other}")
        if result.faults:
            return result.add(
                "undeclared-alias",
                f"result {index} is {other} or a view of it, which torch.compile cannot functionalise",
            )


def check_gradients(target: Target, result: Examination, observed: Calls) -> tuple[str, ...]:
    """The arguments that a twin must differentiate."""
    names = target.schema.rule_names
    trained = [(p, o) for p, o in observed if target.calls[p.origin].needs_grad]
    if target.has_twin or not (trained or result.needs_twin):
        return ()
    with Worker(target, uses_autograd=True) as worker:
        asked = [] if result.unprobed else [probe for probe, _ in trained + observed]
        answers = worker.ask("differentiable", asked) if asked else []
        found = [answer for answer in answers if not isinstance(answer, Died)]
        # If the kernel cannot be asked, a gradient that the program wanted must not be dropped.
        positions = sorted(set[int]().union(*(found or [c.needs_grad for c in target.calls])))
        if found and trained and not (result.needs_twin or target.is_catch_all):
            wanted = tuple(
                i for i in target.calls[trained[0][0].origin].needs_grad if i in positions
            )
            loss = wanted and worker.ask("gradient_loss", [(*trained[0], wanted)])[0]
            if loss:
                detail = loss if isinstance(loss, str) else f"tracing its backward {loss}"
                result.add("lost-gradient", detail)
    return tuple(names[position] for position in positions)
