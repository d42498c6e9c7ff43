"""Runs a model eagerly, so that every op in it is seen with real tensors."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from codegen.observe import private, stacks, values
from codegen.observe.capture.watcher import Watcher
from codegen.observe.cases.loading import Subject


def run_eagerly(subject: Subject, watcher: Watcher) -> BaseException | None:
    """What the model raised, if it did."""
    with private.eager_control_flow(_both_branches), watcher.watching():
        try:
            for args in (subject.args, *filter(None, [subject.extra_args])):
                inputs = subject.inputs(args)
                stacks.run_users_code(subject.model, *inputs[0], **inputs[1])
        except (Exception, SystemExit) as error:
            return error
    return None


def _both_branches(
    predicate: Any, then: Callable[..., Any], otherwise: Callable[..., Any], operands: Sequence[Any]
) -> Any:
    """Export traces the branch that the example does not take, so its ops need fakes too."""
    result = taken_branch(predicate, then, otherwise, operands)
    with contextlib.suppress(Exception):
        taken_branch(predicate, otherwise, then, values.copy_of(operands))
    return result


def taken_branch(
    predicate: Any, then: Callable[..., Any], otherwise: Callable[..., Any], operands: Sequence[Any]
) -> Any:
    return (then if predicate else otherwise)(*operands)
