"""Registers every entry with torch."""

import contextlib
import hashlib
import importlib
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any, cast

from . import _guards, _torch
from ._entry import RuntimeEntry
from ._errors import ADVICE

#: The registered entries that say how to decompose their ops.
ENTRIES: list[RuntimeEntry] = []


def register(
    imports: Sequence[str],
    shards: Sequence[ModuleType],
    shims: Sequence[tuple[Callable[[str], None], str]] = (),
) -> None:
    """Registers all that it can, and names the rest in one warning."""
    problems = []

    @contextlib.contextmanager
    def feature(name: str) -> Iterator[None]:
        try:
            yield
        except _torch.Unsupported as error:
            problems.append(f"{name} do not work: {error}")

    for module in imports:
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            if not f"{module}.".startswith(f"{error.name}."):
                raise
            problems.append(f"there is no module {module}")
    members = (value for shard in shards for value in vars(shard).values())
    entries = [value for value in members if isinstance(value, RuntimeEntry)]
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
            if entry.reference or entry.wrapper:
                ENTRIES.append(entry)
            if entry.library:
                problems += _upgrades(entry.library)
            with feature("wrapper ops" if entry.wrapper else "fakes"):
                problems += _register_fake(entry)
                with feature("ordered effects"):
                    if entry.effect:
                        entry.effect.register(entry)
                with feature("guards"):
                    if entry.guard:
                        entry.guard.register(entry)
                with feature("the checks of inferred rules"):
                    if entry.self_check or entry.write_check:
                        _guards.add_self_check(entry)
    for shim, name in shims:
        with feature(f"`{shim.__name__}` entries"):
            shim(name)
    with feature("torch.compile's caches, after a change of a rule,"):
        if defined:
            _torch.add_to_cache_key(_digest())
    if problems:
        text = "; ".join(dict.fromkeys(problems))
        warnings.warn(f"{__package__}: {text}", stacklevel=2)


def _register_fake(entry: RuntimeEntry) -> Iterator[str]:
    """Registers the entry's fake or wrapper op, and yields what is wrong with the entry."""
    if entry.correction:
        entry.correction.register(entry)
    if entry.wrapper:
        entry.wrapper.register(entry)
        return _guards.follow(entry)
    is_composite = _torch.has_kernel(entry.name, "CompositeImplicitAutograd")
    if entry.reference and entry.stub and is_composite and not entry.effect:
        return  # it traces as it is, and the entry only names its reference
    if is_composite and (entry.fake or entry.effect):
        yield f"{entry.name} is a composite op: its entry needs `wrap`"
    if entry.stub and _torch.has_fake(entry.name):
        return
    if entry.fake:
        fake = entry.run
        if entry.sizes:
            fake = entry.sizes.traceable(entry.name, fake)
        _torch.register_fake(entry.name, fake)
        _guards.follow(entry)


def _upgrades(library: str) -> Iterator[str]:
    """Yields a line if the library is not at the version that its rules came from."""
    name, _, version = library.partition(" ")
    found = str(getattr(sys.modules.get(name), "__version__", version))
    if version and found.partition("+")[0] != version.partition("+")[0]:
        yield (
            f"rules were inferred from {library}, but {name} is at {found}. "
            "Run `fakegen fix` or `fakegen record` again"
        )


def _digest() -> str:
    """Returns a hash of this package's code. torch.compile's caches ignore fakes."""
    digest = hashlib.sha256()
    for name, module in sorted(sys.modules.copy().items()):
        if name.startswith(f"{__package__}._") and module.__file__:
            digest.update(cast(Any, module.__loader__).get_data(module.__file__))
    return f"+fakegen-{digest.hexdigest()[:16]}"


def _is_defined(entry: RuntimeEntry) -> bool:
    """Whether the entry's op exists. Raises if its schema is not the spec's."""
    if entry.wrapper and entry.wrapper.function:
        return bool(entry.wrapper.finds_function())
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
    """Returns the schema's text without its alias sets, which print in no fixed order."""
    return re.sub(r"\w+(\|\w+)+", "|", str(schema))
