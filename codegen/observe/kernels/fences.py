"""Shows that a kernel has gone past the end of an argument, and poisons the memory that it gets."""

import contextlib
import ctypes
import functools
import mmap
from collections.abc import Iterator

import torch

from codegen.spec.metadata import TensorMeta

#: Bytes of guard pages on each side. They are mapped, so that to touch one costs no process.
GUARD = 1 << 18
#: Fills margins and fresh memory. A kernel is unlikely to write this byte by chance.
POISON = 0xA5
#: Data starts on such a boundary, as vector loads may need. Indices end exactly at the guard.
_ALIGNMENT = 16
#: glibc's `mallopt` parameter that fills memory from `malloc` with one byte.
_M_PERTURB = -6

_libc = ctypes.CDLL(None)


class Fenced:
    """A CPU tensor of zeros between guard pages. It takes no memory until it is touched."""

    def __init__(self, meta: TensorMeta) -> None:
        dtype = getattr(torch, meta.dtype)
        span = 1 + sum((n - 1) * step for n, step in zip(meta.shape, meta.strides))
        size = span * dtype.itemsize
        step = dtype.itemsize if meta.dtype in ("int32", "int64") else _ALIGNMENT
        room = size + -size % step
        self._inside = room + -room % mmap.PAGESIZE
        self._memory = mmap.mmap(-1, self._inside + 2 * GUARD, flags=mmap.MAP_PRIVATE)
        # A huge page would count as touched when its neighbour is.
        with contextlib.suppress(AttributeError, OSError):
            self._memory.madvise(mmap.MADV_NOHUGEPAGE)
        start = GUARD + self._inside - room
        self._raw = torch.frombuffer(self._memory, dtype=torch.uint8, count=size, offset=start)
        self._address = self._raw.data_ptr() - start
        #: The bytes that share a page with the tensor, where only a write can be seen.
        self._margins = (slice(GUARD, start), slice(start + size, GUARD + self._inside))
        for margin in self._margins:
            self._memory[margin] = bytes([POISON]) * (margin.stop - margin.start)
        self.is_blank = True
        self.tensor = self._raw.view(dtype).as_strided(meta.shape, meta.strides)

    def fill(self, source: torch.Tensor) -> None:
        """Copies in the values of `source`, which has this tensor's layout or its first rows."""
        size = len(self._raw)
        step = size if source.shape == self.tensor.shape else source.nbytes
        for start in range(0, size, step):
            ctypes.memmove(self._raw.data_ptr() + start, source.data_ptr(), min(step, size - start))
        self.is_blank = False

    def _touched(self, start: int, length: int) -> bool:
        pages = ctypes.create_string_buffer(length // mmap.PAGESIZE)
        address = ctypes.c_void_p(self._address + start)
        return not _libc.mincore(address, ctypes.c_size_t(length), pages) and 1 in pages.raw

    @property
    def is_overrun(self) -> bool:
        """Whether a guard page was touched, or a byte beside the tensor was written."""
        if any(self._memory[margin].strip(bytes([POISON])) for margin in self._margins):
            return True
        guards = (0, GUARD + self._inside)
        return _sees_touches() and any(self._touched(start, GUARD) for start in guards)

    @property
    def is_zero(self) -> bool:
        """Whether nothing was written to it."""
        edge = mmap.PAGESIZE
        if _sees_touches() and not self._touched(GUARD + edge, max(self._inside - 2 * edge, 0)):
            return not (self._raw[:edge].any() or self._raw[-edge:].any())
        return not self._raw.max()


@functools.cache
def _sees_touches() -> bool:
    """Returns whether `mincore` works. Some sandboxes say that every page is in memory."""
    return not Fenced(TensorMeta((1,), (1,), "uint8"))._touched(0, GUARD)


@contextlib.contextmanager
def poisoned_heap(is_wanted: bool) -> Iterator[None]:
    """Has glibc fill what it allocates, so that a read of fresh memory does not depend on luck."""
    mallopt = getattr(_libc, "mallopt", None) if is_wanted else None
    if mallopt:
        mallopt(_M_PERTURB, ~POISON & 0xFF)
    try:
        yield
    finally:
        if mallopt:
            mallopt(_M_PERTURB, 0)
