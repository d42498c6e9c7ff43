"""Runs an op on fake tensors, and compares its results with a real outcome."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from codegen.diagnostics.stacks import first_line, is_raised_on_purpose
from codegen.evidence import probes
from codegen.evidence.capture import Capture
from codegen.evidence.comparison import Dynamic, Fault, Row, compare, mismatch
from codegen.evidence.probes import Outcome, is_list
from codegen.observe import private, values
from codegen.spec.metadata import TensorMeta
from codegen.spec.schema import Schema

Caller = Callable[[Sequence[Any]], list[Any]]

#: A fake that raises one of these has a bug. Any other error may be its way of refusing.
_BUGS = (TypeError, AttributeError, NameError)
#: In torch's errors for a fake that asks for its tensors' memory.
_READS_MEMORY = re.compile(r"\.numpy\(\)|data pointer|data is not allocated")


def allocated(value: Any) -> Any:
    """Returns `value` with an empty tensor for each TensorMeta."""
    if isinstance(value, TensorMeta):
        dtype = getattr(torch, value.dtype)
        return torch.empty_strided(value.shape, value.strides, dtype=dtype, device=value.device)
    return [allocated(v) for v in value] if is_list(value) or isinstance(value, list) else value


def as_observed(capture: Capture, *args: Any, **kwargs: Any) -> Any:
    """Returns empty results like those of the observed call that is most like this one."""
    given = values.tensors_in([args, [*kwargs.values()]])
    shapes = [tuple(private.evaluated(n, {}) for n in tensor.shape) for tensor in given]

    def likeness(call: Any) -> int:
        return sum(t.shape == s for t, s in zip(probes.tensors(call.arguments).values(), shapes))

    results = allocated(max(capture.calls, key=likeness).outcome.results)
    return tuple(results) if len(results) > 1 else results[0] if results else None


@contextlib.contextmanager
def placeholder_fakes(captures: Sequence[Capture]) -> Iterator[None]:
    """Gives these ops placeholder fakes in the block, which copy their observed results.

    A fault in one of their own fakes then shows only in that op's report.
    """
    with contextlib.ExitStack() as stack:
        for each in (c for c in captures if c.calls and not (c.function or c.is_composite)):
            stack.enter_context(
                private.replaced_fake(each.name, functools.partial(as_observed, each))
            )
        yield


def _fake_arguments(blank: list[Any], symbolic: bool) -> tuple[Any, list[Any]]:
    mode = private.fake_mode()
    if not symbolic:
        with mode:
            return mode, allocated(blank)
    convert = functools.partial(mode.from_tensor, static_shapes=False)
    return mode, private.pytree.tree_map_only(torch.Tensor, convert, allocated(blank))


def judge(
    schema: Schema, call: Caller, blank: list[Any], real: Outcome, symbolic: bool
) -> Fault | None:
    """Runs `call` on fake tensors. Returns the first way in which it differs from `real`.

    `blank` has a TensorMeta for each tensor. With `symbolic`, the sizes are symbolic, and to
    specialise one is a fault.
    """
    (mode, arguments), specialised = _fake_arguments(blank, symbolic), set[Any]()
    sizes = [
        (private.expression_of(size), f"`{name}.shape[{dim}]`")
        for name, value in zip(schema.rule_names, arguments)
        for tensor in values.tensors_in(value)
        for dim, size in enumerate(tensor.shape)
    ]
    try:
        watching = private.on_pin(specialised.update) if symbolic else contextlib.nullcontext()
        with private.faking(mode), watching:
            results = call(arguments)
        # This raises for a real tensor that C++ has made on a fake one's null pointer.
        for tensor in values.tensors_in(results):
            if values.is_plain(tensor) and not private.is_traced(tensor):
                tensor.untyped_storage().data_ptr()
    except Exception as error:
        rule = "missing-fake-kernel" if private.is_missing_kernel(error) else "fake-kernel-raises"
        reads = private.is_data_dependent(error)
        detail = "it needs its tensors' values" if reads else first_line(error)
        return Fault(rule, detail, is_refusal=not isinstance(error, _BUGS))
    unbacked = private.unbacked_ranges(_numbers(results))

    def predict(dynamic: Dynamic) -> Any:
        known = {symbol: dynamic(*bounds) for symbol, bounds in unbacked.items()}
        return values.describe(results, lambda number: private.evaluated(number, known))

    rows = compare(predict, real)
    shared = {alias[:2] for alias in values.aliases(arguments, results)}
    for index, position in sorted(shared - {alias[:2] for alias in real.aliases}):
        other = schema.rule_names[position] if position >= 0 else "another result"
        rows.append(Row(f"result {index} alias", "a new tensor", f"a view of {other}"))
    if rows:
        return mismatch(rows)
    for index in sorted(set(real.shifted) - set(values.shifted(results))):
        return Fault("unaligned-result", f"result {index}")
    names = dict.fromkeys(name for symbol, name in sizes if symbol in specialised)
    return Fault("fake-pins-size", ", ".join(names)) if names else None


def own_refusal(call: Caller, blank: list[Any]) -> str:
    """Returns the message of the fake's check that refuses a call; empty if none does."""
    mode, arguments = _fake_arguments(blank, symbolic=False)
    try:
        with private.faking(mode):
            call(arguments)
    except Exception as error:
        is_check = is_raised_on_purpose(error) or isinstance(error, RuntimeError)
        needs_data = private.is_data_dependent(error) or _READS_MEMORY.search(str(error))
        if is_check and not (needs_data or private.is_missing_kernel(error)):
            return first_line(error)
    return ""


def _numbers(results: list[Any]) -> list[Any]:
    leaves = private.pytree.tree_leaves(results)
    return [n for v in leaves for n in (v.shape if isinstance(v, torch.Tensor) else (v,))]


def constants(call: Caller, blank: list[Any]) -> list[int]:
    """Returns the numbers in a fake's sizes and in the branches that it takes."""
    mode, arguments = _fake_arguments(blank, symbolic=True)
    with contextlib.suppress(Exception), private.faking(mode):
        return private.constants_in(mode, _numbers(call(arguments)))
    return []


class _Reached(BaseException):
    """The wrapper got as far as its op."""


def stops_before_its_op(call: Caller, blank: list[Any]) -> bool:
    """Returns whether a function needs its tensors' data on the way to the first custom op."""

    def reach(op: Any, *_: Any) -> Any:
        raise _Reached

    mode, arguments = _fake_arguments(blank, symbolic=False)
    try:
        with contextlib.suppress(_Reached), mode, private.intercepting(reach):
            call(arguments)
    except Exception as error:
        return private.is_data_dependent(error)
    return False
