"""Registers every entry with torch."""

import hashlib
import importlib
import re
import sys
import warnings
from collections.abc import Sequence
from types import ModuleType
from typing import Any, cast

from . import _guards, _torch, _twins
from ._entry import Entry, Twin
from ._messages import ADVICE
from ._names import find_function
from ._shims import SHIMS
from ._symbolic import traceable


def register(
    imports: Sequence[str],
    shards: Sequence[ModuleType],
    shims: Sequence[tuple[str, str]],
) -> None:
    problems = []
    for module in imports:
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            if not f"{module}.".startswith(f"{error.name}."):
                raise
            problems.append(f"there is no module {module}")
    entries = [
        e for shard in shards for e in vars(shard).values() if isinstance(e, Entry)
    ]
    for entry in entries:
        if entry.define and _torch.find_op(entry.name) is None:
            _torch.define(entry.name, entry.schema[len(entry.name) :])
    defined = [entry for entry in entries if _is_defined(entry)]
    if len(defined) < len(entries):
        absent = sorted({e.name for e in entries} - {e.name for e in defined})
        problems.append(
            f"no fake was registered for {', '.join(absent)}: not defined. Import the "
            f"library before {__package__}, or name it in the spec's `imports`"
        )
    with _torch.replacing():
        for entry in defined:
            if entry.twin:
                _twins.register(entry, entry.twin)
                _replace_fake_of_original(entry, entry.twin)
            elif entry.fake and not (entry.stub and _torch.has_fake(entry.name)):
                if _torch.has_kernel(entry.name, "CompositeImplicitAutograd"):
                    problems.append(
                        f"{entry.name} is a catch-all op: its entry needs `wrap`"
                    )
                _torch.register_fake(entry.name, traceable(entry.name, entry.run))
                _guards.follow(entry)
            if entry.effect:
                _torch.keep_in_order(entry.traced)
            if entry.guard:
                _guards.register(entry, entry.guard)
    for key, name in shims:
        SHIMS[key](name)
    if defined:
        _torch.add_to_cache_key(_digest())
    if problems:
        warnings.warn(f"{__package__}: {'; '.join(problems)}", stacklevel=2)


def _replace_fake_of_original(entry: Entry, twin: Twin) -> None:
    """C++ and `torch.func` pass a twin by. Where they would meet a fake, it is the rule."""
    if not (twin.function or twin.autocast or entry.stub) and _torch.has_own_fake(
        entry.name
    ):
        _torch.register_fake(entry.name, traceable(entry.name, entry.run))


def _digest() -> str:
    """Of this package's code. torch.compile's caches know nothing of fakes."""
    digest = hashlib.sha256()
    for name, module in sorted(sys.modules.copy().items()):
        if name.startswith(f"{__package__}._") and module.__file__:
            digest.update(cast(Any, module.__loader__).get_data(module.__file__))
    return f"+fakegen-{digest.hexdigest()[:16]}"


def _is_defined(entry: Entry) -> bool:
    """Raises before anything is registered if the op is not the one that the spec describes."""
    if entry.twin and entry.twin.function:
        return find_function(entry.twin.function) is not None
    op = _torch.find_op(entry.name)
    if op is None:
        return False
    live = _torch.schema_of(op)
    # `==` takes int for SymInt, so the printed forms are compared too.
    if str(live) != entry.schema and (
        live != entry.parsed or _printed(live) != _printed(entry.parsed)
    ):
        raise ImportError(
            f"{entry.name} is defined as {live}, but the spec has {entry.schema}. "
            + ADVICE["drift"]
        )
    return True


def _printed(schema: object) -> str:
    """Without the members of alias sets, which torch prints in no fixed order."""
    return re.sub(r"\w+(\|\w+)+", "|", str(schema))
