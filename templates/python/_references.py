"""Putting one function in another's place, wherever it was imported or stored."""

import functools
import gc
import types
from typing import Any


def replace_references(old: Any, new: Any) -> None:
    """Covers modules, classes, instances, dicts, lists, closures and partials.

    `new` keeps its own references to `old`.
    """
    olds = [old]
    if isinstance(old, types.MethodType):
        # Each `Function.apply` that was saved under a name is a method object of its own.
        methods = (
            m for m in gc.get_referrers(old.__self__) if type(m) is types.MethodType
        )
        olds = [method for method in methods if method == old]
    olds += [s for s in gc.get_referrers(*olds) if type(s) is staticmethod]
    identities = set(map(id, olds))
    cells = getattr(new, "__closure__", None) or ()
    own = {id(olds), id(getattr(new, "__dict__", None)), *map(id, cells)}

    def swapped(value: Any) -> Any:
        return staticmethod(new) if type(value) is staticmethod else new

    holders = [holder for holder in gc.get_referrers(*olds) if id(holder) not in own]
    namespaces = [h for h in holders if type(h) is dict and "__module__" in h]
    for owner in gc.get_referrers(*namespaces) if namespaces else ():
        if issubclass(type(owner), type):
            for name, value in list(vars(owner).items()):
                if id(value) in identities:
                    # A pybind function does not bind to an instance, and `new` would.
                    binds = type(value) is types.FunctionType
                    setattr(owner, name, new if binds else staticmethod(new))
    for holder in holders:
        kind = type(holder)
        if kind is types.CellType:
            holder.cell_contents = swapped(holder.cell_contents)
        elif kind is functools.partial:
            holder.__setstate__((new, holder.args, holder.keywords, vars(holder)))
        elif kind is list:
            holder[:] = [swapped(v) if id(v) in identities else v for v in holder]
        elif issubclass(kind, dict) or (
            kind.__dictoffset__ and kind is not staticmethod
        ):
            items: Any = holder if issubclass(kind, dict) else vars(holder)
            for key in [key for key, value in items.items() if id(value) in identities]:
                if key != "__wrapped__":
                    items[key] = swapped(items[key])
