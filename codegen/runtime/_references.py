"""Putting a function in the place of a native one, wherever that was imported or stored."""

import contextlib
import functools
import gc
import types
from collections.abc import Iterator, Sequence
from typing import Any


@contextlib.contextmanager
def replaced(pairs: Sequence[tuple[Any, Any]]) -> Iterator[None]:
    """Replaces the references to each `old` with its `new`, for the length of the block.

    A tuple's references are left alone, so each `new` must keep its `old` in one.
    """
    replace_references(pairs)
    try:
        yield
    finally:
        replace_references([(new, old) for old, new in pairs])


def replace_references(pairs: Sequence[tuple[Any, Any]]) -> None:
    """Makes whatever refers to each `old` refer to its `new`.

    It covers modules, classes, instances, slots, dicts, lists, closures and partials.

    Each pair is (old, new), and `new` keeps its own references to `old`. A search of the
    heap is slow, so all pairs share one.
    """
    if not pairs:
        return
    news = {id(old): new for old, new in pairs}
    olds = [old for old, _ in pairs]
    holders = holders_of(*olds)
    statics = [h for h in holders if type(h) is staticmethod and id(h.__func__) in news]
    news |= {id(static): staticmethod(news[id(static.__func__)]) for static in statics}
    holders += holders_of(*statics)
    own = {id(olds), id(statics), id(holders), id(news)}
    for _, new in pairs:
        cells = getattr(new, "__closure__", None) or ()
        own |= {id(getattr(new, "__dict__", None)), *map(id, cells)}
    holders = [holder for holder in holders if id(holder) not in own]
    _replace_in_classes(holders, news)
    for holder in holders:
        _replace_in(holder, news)


def holders_of(*objects: Any) -> list[Any]:
    """Returns whatever refers to one of `objects`."""
    if not objects:
        return []
    with unfrozen():
        return gc.get_referrers(*objects)


@contextlib.contextmanager
def unfrozen() -> Iterator[None]:
    """Lets a search of the heap see the objects that `gc.freeze` has set aside."""
    is_frozen = gc.get_freeze_count() > 0
    gc.unfreeze()
    try:
        yield
    finally:
        if is_frozen:
            gc.freeze()


def _replace_in_classes(holders: list[Any], news: dict[int, Any]) -> None:
    """Replaces class attributes by `setattr`, because a class caches what its dict holds."""
    namespaces = [h for h in holders if type(h) is dict and "__module__" in h]
    for owner in holders_of(*namespaces):
        if issubclass(type(owner), type):
            for name, value in list(vars(owner).items()):
                if id(value) in news:
                    # A pybind function does not bind to an instance, and `new` would.
                    as_is = type(value) in (types.FunctionType, staticmethod)
                    new = news[id(value)]
                    setattr(owner, name, new if as_is else staticmethod(new))


def _replace_in(holder: Any, news: dict[int, Any]) -> None:
    kind = type(holder)
    for base in kind.__mro__:
        for slot in vars(base).values() if "__slots__" in vars(base) else ():
            if type(slot) is types.MemberDescriptorType:
                with contextlib.suppress(AttributeError, KeyError):
                    slot.__set__(holder, news[id(slot.__get__(holder))])
    if kind is types.CellType:
        holder.cell_contents = news.get(id(holder.cell_contents), holder.cell_contents)
    elif kind is functools.partial:
        function = news.get(id(holder.func), holder.func)
        holder.__setstate__((function, holder.args, holder.keywords, vars(holder)))
    elif kind is list:
        holder[:] = [news.get(id(value), value) for value in holder]
    elif issubclass(kind, dict) or (kind.__dictoffset__ and kind is not staticmethod):
        items: Any = holder if issubclass(kind, dict) else vars(holder)
        for key in [key for key, value in items.items() if id(value) in news]:
            if key != "__wrapped__":
                items[key] = news[id(items[key])]
