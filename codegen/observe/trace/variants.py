"""Other ways to call a model than its example: at a second size, and in its other mode.

These calls are made up, so a confined job tries each before the proof makes it.
"""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from codegen.evidence import probes
from codegen.evidence.capture import Call
from codegen.evidence.probes import Outcome, Probe, Slot, Status
from codegen.observe import private, values
from codegen.observe.cases.loading import Subject
from codegen.observe.kernels.filling import Filler
from codegen.observe.trace.reference import ModelRaises, Reference, are_alike
from codegen.process import confinement

#: To add keeps sizes that differ by a constant in step, and to multiply those that have a ratio.
_RESIZINGS: tuple[Callable[[int], int], ...] = (lambda n: n + 3, lambda n: 2 * n, lambda n: n - 1)


class Variants(NamedTuple):
    """The other calls of a model that the proof can make."""

    #: The index in `_RESIZINGS` of a second size that the eager model takes.
    resizing: int | None = None
    #: Whether it runs, and gives other results, in the other of training and eval mode.
    has_other_mode: bool = False
    #: What cannot be tried, and why.
    gaps: tuple[str, ...] = ()

    def calls(self, subject: Subject) -> list[Subject]:
        """Returns the example, and then the case's own second call or a made-up one."""
        made = None if self.resizing is None else _resized(subject, _RESIZINGS[self.resizing])
        return [subject, made] if made else subject.given_calls


def switch_mode(subject: Subject) -> str:
    """Puts the model into the other of training and eval mode, and returns that one's name."""
    subject.model.train(not subject.model.training)
    return "training mode" if subject.model.training else "eval mode"


def find(subject: Subject) -> Variants:
    """Returns the variants on which the eager model runs. It runs as a confined job."""
    assert confinement.current is not None
    confinement.current.watch_open_files()
    try:
        example = Reference(subject, [subject])
    except ModelRaises as error:
        return Variants(
            gaps=(
                f"a second size, and the other of training and eval mode: confined, the model raises {error}",
            )
        )
    sizes = [] if subject.extra_args else list(_candidates(subject))
    resizing = next((index for index, call in sizes if _runs(call, example)), None)
    gaps = (
        "a second size: none could be made up, so the dynamic sizes are untested; give `extra_args`",
    )
    is_wanted = any(_dynamic_dims(subject).values()) and not subject.extra_args
    has_other_mode = False
    # An exported module has no modes.
    with contextlib.suppress(ModelRaises, NotImplementedError):
        switch_mode(subject)
        has_other_mode = not are_alike(Reference(subject, [subject]).values[0], example.values[0])
    if (effect := confinement.current.effect()) and (sizes or has_other_mode):
        return Variants(gaps=(f"a second size, and the other of training and eval mode: {effect}",))
    return Variants(resizing, has_other_mode, gaps if is_wanted and resizing is None else ())


def _runs(call: Subject, example: Reference) -> bool:
    """Returns whether the model takes a made-up input, and is as repeatable as on the example.

    If it is less so, the input has probably made it read past a tensor.
    """
    with contextlib.suppress(ModelRaises):
        return Reference(call, [call]).unsteady[0] <= example.unsteady[0]
    return False


def _candidates(subject: Subject) -> Iterator[tuple[int, Subject]]:
    for index, change in enumerate(_RESIZINGS):
        if call := _resized(subject, change):
            yield index, call


def _resized(subject: Subject, change: Callable[[int], int]) -> Subject | None:
    """Returns the example with each dynamic size changed; None if a bound forbids that."""
    leaves, structure = private.pytree.tree_flatten((subject.args, dict(subject.kwargs)))
    specs = _dynamic_dims(subject)
    tensors = [leaf if torch.is_tensor(leaf) and values.is_plain(leaf) else None for leaf in leaves]
    sizes = {}
    for position, tensor in enumerate(tensors):
        for dim, spec in specs.pop(id(tensor), {}).items() if tensor is not None else ():
            size = change(tensor.shape[dim])  # type: ignore[union-attr]
            if not max(spec.min or 0, 2) <= size <= (spec.max or size):
                return None
            sizes[Slot(position, -1, dim % tensor.ndim)] = size  # type: ignore[union-attr]
    if not sizes or any(specs.values()):
        return None
    # As in a probe, indices stay in range and offsets stay sorted.
    example = Call("", values.describe(tensors), Outcome(Status.ACCEPTED))
    filler = Filler([example], [values.frozen(tensors)], [""] * len(tensors))
    probe = Probe(probes.with_slots(example.arguments, sizes))
    for (position, item), meta in probes.tensors(probe.arguments).items():
        made = filler.tensor(probe, position, item, meta, False).clone()
        leaves[position] = made.requires_grad_(leaves[position].requires_grad)
    args, kwargs = private.pytree.tree_unflatten(leaves, structure)
    return replace(subject, args=args, kwargs=kwargs)


def _dynamic_dims(subject: Subject) -> dict[int, dict[int, Any]]:
    """Returns the dynamic dims of each input, with their Dims, by the tensor's id."""
    if not subject.dynamic_shapes:
        return {}
    given = (subject.model, subject.args, dict(subject.kwargs), subject.dynamic_shapes)
    found: dict[int, dict[int, Any]] = {}
    for tensor, dim, spec in private.dims_of(*given):
        if hasattr(spec, "min") and spec != torch.export.Dim.STATIC:
            found.setdefault(id(tensor), {})[dim] = spec
    return found
