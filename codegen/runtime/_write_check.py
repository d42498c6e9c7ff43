"""Finds a write that a schema hides, for an op whose kernel was only simulated."""

import ctypes
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from . import _guards, _torch, _torch_effects
from ._entry import NAMESPACE, RuntimeEntry
from ._tensors import tensors_in, written_by

#: Each checked call copies its arguments to the host twice. The first may write the
#: values that a buffer already has.
_CALLS = 3


class WriteCheck:
    """Raises if one of an op's first real calls changes a read-only argument."""

    def __init__(self) -> None:
        self._calls_left, self._thread = _CALLS, threading.local()

    def before(self, entry: RuntimeEntry, arguments: Sequence[Any]) -> None:
        """Remembers what the read-only arguments hold."""
        if self._calls_left > 0 and not _is_capturing():
            self._thread.sums = list(_checksums(entry, arguments))

    def after(self, entry: RuntimeEntry, arguments: Sequence[Any]) -> None:
        """Raises unless they hold the same as at `before`."""
        if (sums := vars(self._thread).pop("sums", None)) is None:
            return
        for (name, old), (_, new) in zip(sums, _checksums(entry, arguments)):
            if old != new:
                raise RuntimeError(
                    f"{entry.name} wrote to `{name}`, which its schema calls read-only, "
                    "so a compiler may drop or reorder the write. Its rule is from a "
                    "simulated device: run `fakegen fix` on this GPU, or declare the "
                    "write in the entry's `wrap.schema`. [FG204 undeclared-mutation]"
                )
        self._calls_left -= 1

    def compiled(
        self,
        entry: RuntimeEntry,
        checked: Any,
        signature: str,
        kernel: Callable[..., Any],
    ) -> Callable[..., Any]:
        """Adds the check to `checked`, the op that is compiled. Returns what to trace.

        A call whose results are unused may be there for a hidden write, so a token keeps
        it. torch has no tokens inside `cond` and the like.
        """

        def run(*args: Any, **kwargs: Any) -> Any:
            if self._calls_left <= 0:
                return kernel(*args, **kwargs)
            arguments = entry.bind(args, kwargs)
            self.before(entry, arguments)
            results = kernel(*args, **kwargs)
            self.after(entry, arguments)
            return results

        name = f"{NAMESPACE}::{entry.identifier}__kept"
        kept = _torch.define(name, signature, tuple(checked.tags))
        for op in (checked, kept):
            _guards.implement(op, run, _torch.unrouted(_torch.find_op(entry.traced)))
        _torch.keep_in_order(name)
        return lambda *a, **k: (checked if _torch_effects.in_subgraph() else kept)(
            *a, **k
        )

    def guarding(
        self, entry: RuntimeEntry, positions: Sequence[int], guard: Callable[..., None]
    ) -> tuple[Callable[..., None], Callable[..., None]]:
        """Returns the kernels of the guards before and after a call.

        They are given the arguments at `positions`.
        """

        def arguments(values: Sequence[Any]) -> list[Any]:
            given = dict(zip(positions, values))
            return [given.get(index) for index in range(len(entry.parameters))]

        def first(*values: Any) -> None:
            guard(*values)
            self.before(entry, arguments(values))

        def second(*values: Any) -> None:
            self.after(entry, arguments(values))
            guard(*values)

        return first, second


def _is_capturing() -> bool:
    """Whether a CUDA graph is being captured, which allows no copy to the host."""
    cuda: Any = torch.cuda
    return bool(cuda.is_initialized() and cuda.is_current_stream_capturing())


def _checksums(
    entry: RuntimeEntry, arguments: Sequence[Any]
) -> Iterator[tuple[str, int]]:
    """Yields the name and checksum of each tensor that shares no memory with a written one."""

    def strided(values: Any) -> list[Tensor]:
        return [t for t in tensors_in(values) if t.layout is torch.strided]

    written = [arguments[at] for at in written_by(_torch.find_op(entry.traced))]
    writable = {_torch.storage_of(tensor) for tensor in strided(written)}
    for name, value in zip(entry.parameters, arguments):
        for tensor in strided(value):
            if tensor.numel() and _torch.storage_of(tensor) not in writable:
                copy = tensor.detach().contiguous().cpu()
                memory = (ctypes.c_char * copy.nbytes).from_address(copy.data_ptr())
                yield name, zlib.crc32(memory)
