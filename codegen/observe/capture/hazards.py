"""Calls that must not be repeated or varied: addresses, handles and collectives."""

import contextlib
import gc
import re

import torch

from codegen.evidence import probes
from codegen.evidence.probes import Arguments, Opaque
from codegen.spec.schema import Schema

_HANDLE = re.compile(
    r"(^|_)(handle|ptrs?|pointers?|addr|address|stream|comm|communicator|fd|ipc)($|_)"
)
_GROUP = re.compile(r"(^|_)(group_name|process_group|pg)($|_)")
_COLLECTIVE = re.compile(
    r"(?<![a-z])(all_?(reduce|gather|to_?all|2all)|reduce_?scatter|(send|recv)(?![a-z]))"
)
#: No smaller int is an address: a program is loaded at 4 MiB or above.
_LOWEST_ADDRESS = 2**22
#: A smaller int may be a size, so it counts as an address only if a tensor starts there.
_ABOVE_SIZES = 2**32
#: Where a 64-bit process usually has its memory, for a system without /proc.
_USUAL_ADDRESSES = range(2**40, 2**48)


def addresses(arguments: Arguments) -> tuple[int, ...]:
    """Returns the positions of int arguments that point into this process's memory."""
    large = [
        (at, v) for at, _, v in probes.leaves(arguments) if type(v) is int and v >= _LOWEST_ADDRESS
    ]
    if not large:
        return ()
    spans = [_USUAL_ADDRESSES]
    with contextlib.suppress(OSError), open("/proc/self/maps") as file:
        bounds = (line.split()[0].split("-") for line in file)
        spans = [range(int(start, 16), int(end, 16)) for start, end in bounds]
    mapped = [(at, value) for at, value in large if any(value in span for span in spans)]
    # A Python that is not position-independent, as on Debian, has its heap where sizes are too.
    starts = _tensor_addresses() if any(value < _ABOVE_SIZES for _, value in mapped) else set()
    return tuple(
        dict.fromkeys(at for at, value in mapped if value >= _ABOVE_SIZES or value in starts)
    )


def _tensor_addresses() -> set[int]:
    found = set()
    for each in gc.get_objects():
        if type(each) in (torch.Tensor, torch.nn.Parameter):
            with contextlib.suppress(RuntimeError):  # it has no storage
                found.add(each.data_ptr())
    return found


def hazard(schema: Schema, arguments: Arguments, found: tuple[int, ...]) -> str:
    """Returns why a call must not be repeated or varied; empty if it may be.

    `found` are the `addresses` among `arguments`.
    """
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", schema.name).lower()
    # A barrier that has a result is a function of optimisation.
    is_barrier = "barrier" in words and not schema.returns
    if _COLLECTIVE.search(words) or is_barrier or "c10d" in schema.namespace:
        return "it looks like a collective"
    for position, (argument, value) in enumerate(zip(schema.arguments, arguments)):
        name, is_int = argument.name.lower(), argument.type.base in ("int", "SymInt")
        if position in found or (is_int and _HANDLE.search(name)):
            return f"`{argument.name}` looks like an address or a handle"
        if _GROUP.search(name) or (
            isinstance(value, Opaque) and value.kind in ("ProcessGroup", "ScriptObject")
        ):
            return f"`{argument.name}` holds state outside its tensors"
    return ""
