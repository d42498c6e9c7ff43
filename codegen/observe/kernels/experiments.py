"""Calls that show what one probe cannot: state, shared memory, layouts and gradients.

Each public function runs in the kernel's process, as `function(runner, request)`. A check calls it
through `Worker.ask_kernel`, or `ask_autograd` if it runs a backward pass.
"""

import contextlib
import ctypes
import gc
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode

from codegen.evidence.probes import Probe
from codegen.observe import agreement, custom_ops, private, python_state, values
from codegen.observe.kernels.runner import Runner
from codegen.observe.simulated.device import Probing
from codegen.process import accelerators, simulation

#: The first call may fill a cache, and a kernel may take turns with two buffers.
_REPEATS = 4
#: glibc's M_PERTURB, which fills memory from `malloc` with one byte.
_PERTURB, _FILLING = -6, 0x55
_weak: Any = StorageWeakRef


class Repeats(NamedTuple):
    """What equal calls have shown."""

    #: How a call depends on those before it, if it does.
    state: str = ""
    #: The results whose memory the kernel still has after it returns.
    kept: tuple[int, ...] = ()


class Repetition(NamedTuple):
    """A request to `repeat` a probe."""

    probe: Probe
    #: Whether the call is sure to be valid. One that is not may return whatever was in memory.
    is_valid: bool
    #: Whether a last call may have larger values: a running maximum stays put for equal ones.
    may_vary: bool


def repeat(runner: Runner, request: Repetition) -> Repeats:
    """Makes one call several times from one seed, to find hidden state and kept results."""
    probe, is_valid, may_vary = request
    calls, reached = [], python_state.Reach()
    with _no_garbage(), Probing(probe):
        for turn in range(_REPEATS):
            before = reached.snapshot()
            # The first call may import or compile, which is too slow to follow.
            with reached.following() if 0 < turn < _REPEATS - 1 else contextlib.nullcontext():
                calls.append(_seeded(runner, runner.arguments_for(probe)))
        changed = python_state.changes(before, reached.snapshot())
    state = f"each call changes `{changed[0]}`" if changed else ""
    compares = is_valid and _has_values(runner)
    if not state and compares and any(_differ(calls[0], other) for other in calls[1:]):
        state = "equal calls give different results"
    shared = _overlapping([call.results for call in calls])
    storages = [(i, _weak(t.untyped_storage())) for i, t in _own_results(calls[-1])]
    del calls, before
    gc.collect()
    alive = [index for index, storage in storages if not storage.expired()]
    if may_vary and not state:
        state = _state_after_other_values(runner, probe, reached)
    return Repeats(state, tuple(sorted({*shared, *alive})))


def _state_after_other_values(runner: Runner, probe: Probe, reached: python_state.Reach) -> str:
    arguments, before = runner.arguments_for(probe), reached.snapshot()
    with contextlib.suppress(Exception), Probing(probe):  # the kernel may reject these values
        for tensor in values.tensors_in(arguments):
            if tensor.is_floating_point() and tensor.element_size() > 1 and all(tensor.stride()):
                tensor.mul_(3).add_(1)
        _seeded(runner, arguments)
    changed = python_state.changes(before, reached.snapshot())
    return f"a call with other values changes `{changed[0]}`" if changed else ""


def depends_on_layout(runner: Runner, request: tuple[Probe, Probe]) -> bool:
    """Returns whether a call gives other values, or raises, with the strides of a second probe."""
    probe, other = request
    given = runner.arguments_for(probe)
    moved = runner.arguments_for(other)
    for source, target in zip(values.tensors_in(given), values.tensors_in(moved)):
        target.copy_(source)
    with _no_garbage():
        wanted = _seeded(runner, given)
        try:
            found = _seeded(runner, moved)
        except Exception:  # a kernel may refuse a layout with any error
            return True
        return _has_values(runner) and _differ(wanted, found)


class _Touches(TorchFunctionMode):
    """Notes the id of each tensor that torch is given."""

    def __init__(self) -> None:
        self.seen: set[int] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.seen.update(map(id, private.pytree.tree_leaves((args, kwargs))))
        return func(*args, **(kwargs or {}))


def untouched(runner: Runner, request: tuple[Probe, Sequence[int]]) -> tuple[int, ...]:
    """Returns those of the positions whose float tensor a Python function does not even look at."""
    probe, positions = request
    given = runner.arguments_for(probe)
    if not runner.is_python_function:  # native code reads a tensor unseen
        return ()
    tensors = [(at, tensor) for at in positions for tensor in values.tensors_in(given[at])]
    with Probing(probe), _Touches() as touches:
        runner.call_with(given)
    return tuple(at for at, t in tensors if t.is_floating_point() and id(t) not in touches.seen)


def inlining_loses_gradient(runner: Runner, request: tuple[Probe, Sequence[int]]) -> bool:
    """Returns whether an `autograd.Function`'s gradients differ from those of its `forward`.

    Export keeps only the `forward`.
    """
    probe, positions = request

    def gradients(function: Any) -> list[Any]:
        given = runner.arguments_for(probe)
        leaves = [t.requires_grad_() for at in positions for t in values.tensors_in(given[at])]
        accelerators.seed(runner.devices, 0)
        with torch.enable_grad():
            return list(values.gradients(runner.call_with(given, function), leaves))

    wanted = gradients(None)
    try:
        found = gradients(custom_ops.inlined(runner.function.__self__))
    except (RuntimeError, NotImplementedError):
        return True
    return len(found) != len(wanted) or any(map(agreement.mismatch, found, wanted))


class Backward(NamedTuple):
    """A call, and the positions of the arguments that need a gradient."""

    probe: Probe
    positions: Sequence[int]
    #: Whether the incoming gradients have the results' strides. Otherwise they are contiguous.
    like_results: bool


def backward_writes(runner: Runner, request: Backward) -> tuple[int, ...] | None:
    """Returns the arguments that a backward pass writes to, or None if it raises.

    The position after the last argument stands for the gradients of the results.
    """
    probe, positions, like_results = request
    given = runner.arguments_for(probe)
    leaves = [leaf for _, leaf in runner.require_gradients(given, positions)]
    with contextlib.suppress(Exception), torch.enable_grad():
        outputs = [t for t in values.tensors_in(runner.call_with(given)) if t.requires_grad]
        seeds = [values.cotangent(output) for output in outputs]
        if like_results:
            seeds = [torch.empty_like(out).copy_(seed) for out, seed in zip(outputs, seeds)]
        before = values.checksums([*given, seeds])
        if outputs and leaves:
            with Probing(probe):
                torch.autograd.grad(outputs, leaves, seeds, allow_unused=True)
        return values.writes(before, [*given, seeds])
    return None


class _Made(NamedTuple):
    """One call. It does not hold the arguments that it only read, since those may be large."""

    results: list[Any]
    #: The results that are views of an argument.
    views: set[int]
    #: Its results and its written arguments, as they were when it returned.
    copies: list[Any]


def _seeded(runner: Runner, arguments: list[Any]) -> _Made:
    accelerators.seed(runner.devices, 0)
    results = runner.call_with(arguments)
    views = {index for index, position, _ in values.aliases(arguments, results) if position >= 0}
    return _Made(
        results, views, values.copy_of([results, [arguments[at] for at in runner.written]])
    )


def _differ(first: _Made, second: _Made) -> bool:
    def leaves(value: Any) -> list[Any]:
        if isinstance(value, (list, tuple)):
            return [leaf for item in value for leaf in leaves(item)]
        is_plain = isinstance(value, torch.Tensor) and values.is_plain(value)
        return [value] if is_plain or isinstance(value, (int, float)) else []

    ours, theirs = leaves(first.copies), leaves(second.copies)
    return len(ours) != len(theirs) or any(map(agreement.mismatch, theirs, ours))


def _has_values(runner: Runner) -> bool:
    return not (simulation.device() and runner.devices)


def _own_results(call: _Made) -> Iterator[tuple[int, torch.Tensor]]:
    """Yields the tensors among the results that are no view of an argument, each with its index."""
    for index, result in enumerate(call.results):
        tensors = values.tensors_in(result) if index not in call.views else ()
        yield from ((index, t) for t in tensors if values.is_plain(t) and t.numel())


def _overlapping(calls: Sequence[list[Any]]) -> set[int]:
    """Returns the results that share memory with a live result of an earlier call."""
    spans: list[range] = []
    found = set()
    for results in calls:
        own = []
        for index, result in enumerate(results):
            for tensor in filter(values.is_plain, values.tensors_in(result)):
                storage = tensor.untyped_storage()
                span = range(storage.data_ptr(), storage.data_ptr() + storage.nbytes())
                if span and any(span.start in other or other.start in span for other in spans):
                    found.add(index)
                own += [span] if span else []
        spans += own
    return found


@contextlib.contextmanager
def _no_garbage() -> Iterator[None]:
    """Makes memory that a kernel leaves unwritten hold the same bytes in each call."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None) if sys.platform == "linux" else None
    if mallopt:
        mallopt(_PERTURB, _FILLING)
    try:
        with custom_ops.filling_empty_tensors():
            yield
    finally:
        if mallopt:
            mallopt(_PERTURB, 0)
