"""Runs a model eagerly, so that every op in it and in its backward is seen with real tensors."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from codegen.diagnostics.stacks import first_line
from codegen.observe import private, stacks, values
from codegen.observe.capture.watcher import Watcher
from codegen.observe.cases.loading import Subject


def run_eagerly(
    subject: Subject, watcher: Watcher, on_cond: Callable[..., Any]
) -> tuple[BaseException | None, str]:
    """Runs the model and its backward. Returns the model's error, and the backward's as text.

    `on_cond` is called in the place of `torch.cond`.
    """
    failure = ""
    with private.eager_control_flow(on_cond), watcher.watching():
        for call in subject.given_calls:
            inputs = call.inputs()
            try:
                results = stacks.run_users_code(subject.model, *inputs[0], **inputs[1])
            except (Exception, SystemExit) as error:
                return error, failure
            outputs = values.tensors_in(private.pytree.tree_leaves(results))
            try:
                stacks.run_users_code(values.gradients, outputs, _leaves(outputs))
            except Exception as error:  # a model need not be trainable
                failure = first_line(error)
    return None, failure


def _leaves(outputs: Sequence[Any]) -> list[Any]:
    """Returns the tensors that `backward` would write a gradient to."""
    pending, seen = [output.grad_fn for output in outputs], {}
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen[node] = getattr(node, "variable", None)
            pending += (following for following, _ in node.next_functions)
    return values.tensors_in([*seen.values()])


def both_branches(
    predicate: Any, then: Callable[..., Any], otherwise: Callable[..., Any], operands: Sequence[Any]
) -> Any:
    """Runs both branches of a `torch.cond`, and returns the result of the one taken.

    Export traces the other branch too, so its ops also need fakes.
    """
    result = taken_branch(predicate, then, otherwise, operands)
    with contextlib.suppress(Exception):
        taken_branch(predicate, otherwise, then, values.copy_of(operands))
    return result


def taken_branch(
    predicate: Any, then: Callable[..., Any], otherwise: Callable[..., Any], operands: Sequence[Any]
) -> Any:
    """Runs a `torch.cond` as a plain `if`."""
    return (then if predicate else otherwise)(*operands)
