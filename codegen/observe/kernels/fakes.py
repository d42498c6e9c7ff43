"""Runs a target under fake tensors, and says how that differs from a real outcome."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from codegen.evidence.probes import Outcome, is_list, show
from codegen.observe import private, values
from codegen.observe.stacks import first_line
from codegen.spec.metadata import TensorMeta
from codegen.spec.schema import Schema

Caller = Callable[[Sequence[Any]], list[Any]]
Row = tuple[str, str, str]


class Difference(NamedTuple):
    """`rule` is the failure rule; `rows` are (property, real, fake)."""

    rule: str
    detail: str
    rows: tuple[Row, ...] = ()


def allocated(value: Any) -> Any:
    """`value` with an empty tensor for each TensorMeta."""
    if isinstance(value, TensorMeta):
        dtype = getattr(torch, value.dtype)
        return torch.empty_strided(value.shape, value.strides, dtype=dtype, device=value.device)
    return (
        [allocated(item) for item in value] if is_list(value) or isinstance(value, list) else value
    )


def _fake_arguments(mode: Any, blank: list[Any], symbolic: bool) -> list[Any]:
    if not symbolic:
        with mode:
            return list(allocated(blank))
    convert = lambda tensor: mode.from_tensor(tensor, static_shapes=False)  # noqa: E731
    return list(private.pytree.tree_map_only(torch.Tensor, convert, allocated(blank)))


def compare(
    schema: Schema, call: Caller, blank: list[Any], real: Outcome, symbolic: bool
) -> Difference | None:
    mode, pinned = private.fake_mode(), list[Any]()
    arguments = _fake_arguments(mode, blank, symbolic)
    sizes = {
        private.expression_of(size): f"`{name}.shape[{dim}]`"
        for name, value in zip(schema.rule_names, arguments)
        for tensor in values.tensors_in(value)
        for dim, size in enumerate(tensor.shape)
    }
    try:
        with mode, private.on_pin(pinned.append):
            results = call(arguments)
    except Exception as error:
        missing = private.is_missing_kernel(error)
        detail = "it needs its tensors' values" if private.is_data_dependent(error) else ""
        return Difference(
            "missing-fake-kernel" if missing else "fake-kernel-raises", detail or first_line(error)
        )
    unbacked: dict[Any, int] = {}
    rows = list(_rows("result", results, real.results, unbacked, is_top=True))
    real_aliases = {alias[:2] for alias in real.aliases}
    for index, position in sorted(
        {alias[:2] for alias in values.aliases(arguments, results)} - real_aliases
    ):
        other = schema.rule_names[position] if position >= 0 else "another result"
        rows.append((f"result {index} alias", "a new tensor", f"a view of {other}"))
    if rows:
        what, actual, claimed = rows[0]
        verb = "are" if what.endswith("strides") else "is"
        detail = f"{what} {verb} {actual}, but the fake says {claimed}"
        return Difference("mismatched-fake-kernel", detail, tuple(rows))
    names = [
        sizes[symbol]
        for expression in pinned
        for symbol in sorted(expression.free_symbols, key=str)
        if symbol in sizes
    ]
    return Difference("fake-pins-size", ", ".join(dict.fromkeys(names))) if names else None


def _rows(
    label: str, fake: Any, real: Any, unbacked: dict[Any, int], is_top: bool = False
) -> Iterator[Row]:
    if isinstance(fake, (list, tuple)) and is_list(real):
        if len(fake) != len(real):
            yield "number of results" if is_top else f"{label} length", str(len(real)), str(
                len(fake)
            )
        for index, pair in enumerate(zip(fake, real)):
            name = (
                f"{label}[{index}]"
                if not is_top
                else f"{label} {index}" if len(real) > 1 else label
            )
            yield from _rows(name, *pair, unbacked)
    elif isinstance(fake, torch.Tensor) and isinstance(real, TensorMeta):
        yield from _tensor_rows(label, fake, real, unbacked)
    elif isinstance(fake, torch.Tensor) or isinstance(real, TensorMeta):
        if not isinstance(fake, torch.Tensor) or values.is_plain(fake):
            yield label, show(real), "a tensor" if isinstance(fake, torch.Tensor) else repr(fake)
    else:
        value = _number(fake, real, unbacked)
        if isinstance(real, (int, type(None))) and value != real:
            yield label, show(real), str(value)


def _number(fake: Any, real: Any, unbacked: dict[Any, int]) -> Any:
    """An unbacked size stands for the real one, if that is within its bounds."""
    bounds = private.unbacked_range(fake)
    if bounds and isinstance(real, int):
        if not bounds[1] <= real <= bounds[2]:
            return f"{bounds[1]}..{bounds[2]}"
        unbacked.setdefault(bounds[0], real)
    value = private.evaluated(fake, unbacked)
    return real if value is None and fake is not None else value


def _tensor_rows(
    label: str, fake: torch.Tensor, real: TensorMeta, unbacked: dict[Any, int]
) -> Iterator[Row]:
    shape = [
        _number(size, n, unbacked)
        for size, n in zip(fake.shape, (*real.shape, *[None] * fake.ndim))
    ]
    if fake.ndim != real.ndim:
        yield f"{label} rank", f"{real.ndim} {list(real.shape)}", f"{fake.ndim} {shape}"
    elif tuple(shape) != real.shape:
        yield f"{label} size", str(list(real.shape)), str(shape)
    else:
        strides = [
            _number(step + 0, n, {**unbacked}) for step, n in zip(fake.stride(), real.strides)
        ]
        if not real.has_strides(strides):
            yield f"{label} strides", str(list(real.strides)), str(strides)
    if values.describe(fake.dtype) != real.dtype:
        yield f"{label} dtype", real.dtype, values.describe(fake.dtype)
    if str(fake.device) != real.device:
        yield f"{label} device", real.device, str(fake.device)


class _Reached(BaseException):
    """The wrapper got as far as its op."""


def stops_before_its_op(schema: Schema, call: Caller, blank: list[Any]) -> bool:
    """Whether a function needs its tensors' data on the way to the first custom op."""

    def reach(op: Any, *_: Any) -> Any:
        raise _Reached

    mode = private.fake_mode()
    arguments = _fake_arguments(mode, blank, symbolic=False)
    try:
        with contextlib.suppress(_Reached), mode, private.intercepting(reach):
            call(arguments)
    except Exception as error:
        return private.is_data_dependent(error)
    return False
